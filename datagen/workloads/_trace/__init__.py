"""Reads a PyTorch profiler trace that was recorded with `record_shapes=True`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from tilepick.datagen.workloads._left_out import LeftOut
from tilepick.datagen.workloads._trace._events import events, recognises
from tilepick.datagen.workloads._trace._operators import OPERATORS, UNREAD
from tilepick.datagen.workloads.workload import Fields, Workload
from tilepick.errors import InputError

__all__ = ["read", "recognises"]

_GRAPH_LAUNCH = re.compile("(?:cuda|cu|hip)GraphLaunch")
_MOST_NAMED = 8


class _Call(NamedTuple):
    start: float
    end: float
    depth: int
    number: int
    found: Fields | str  # or why there are none


def read(workload: Workload) -> None:
    op, left_out = workload.op.name, LeftOut("event")
    if op not in OPERATORS:
        raise InputError(f"{workload.path}: a trace gives {' and '.join(OPERATORS)} problems only")
    threads: dict[str, list[_Call]] = defaultdict(list)
    names: Counter[str] = Counter()
    # A trace repeats a few calls very often, and they can share their fields.
    shared: dict[str, Fields | str] = {}
    for number, event in enumerate(events(workload.path, workload.notes), 1):
        name = str(event.get("name"))
        if operator := OPERATORS[op].get(name):
            try:
                found: Fields | str = operator.fields(event.get("args"))
            except InputError as error:
                found = f"{name} {error}"
            call = _Call(*_span(event), operator.depth, number, shared.setdefault(str(found), found))
            threads[f"{event.get('pid')} {event.get('tid')}"].append(call)
        elif event.get("cat") != "kernel" and "(" not in name:
            names[name] += 1
    calls = (call for thread in threads.values() for call in _once_each(thread))
    for call in sorted(calls, key=lambda call: call.number):
        try:
            if isinstance(call.found, str):
                raise InputError(call.found)
            workload.add(call.found)
        except InputError as error:
            left_out.add(call.number, str(error))
    workload.notes += [*left_out.notes(), *_unread(op, names)]
    for field in workload.op.problem.stated(workload.op.default_variant):
        workload.note_unstated(field)
    if not workload.entries and not workload.notes:
        workload.notes.append("it holds no such operator; profile with ProfilerActivity.CPU too")


def _span(event: dict[str, Any]) -> tuple[float, float]:
    try:
        return float(event["ts"]), float(event["ts"]) + float(event["dur"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return 0, 0


def _once_each(calls: list[_Call]) -> Iterator[_Call]:
    """Yield each call once, though it is recorded at each level that it passes through.

    Autocast and tensor subclasses enter the same operator again with the operands that really run, so the
    inner record wins. A backend's operator may see padded or repeated heads, so there the outer one does.
    """
    chosen = None
    for call in sorted(calls, key=lambda call: (call.start, -call.end)):
        if chosen and call.start < chosen.end and call.end <= chosen.end and call[:3] != chosen[:3]:
            chosen = call if call.depth == chosen.depth else chosen
            continue
        if chosen:
            yield chosen
        chosen = call
    if chosen:
        yield chosen


def _unread(op: str, names: Counter[str]) -> Iterator[str]:
    if unread := [f"{name[:60]} ({count})" for name, count in names.most_common() if UNREAD[op].match(name)]:
        yield f"left out the calls of operators that are not understood: {', '.join(unread[:_MOST_NAMED])}"
    if replays := sum(count for name, count in names.items() if _GRAPH_LAUNCH.match(name)):
        yield f"left out {replays} graph replays, which record no shapes; profile without CUDA graphs"
