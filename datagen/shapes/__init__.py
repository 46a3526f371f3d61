"""Turns named sets and workload files into problems. An op's `shape_sets` has its own sets."""

import hashlib
import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tilepick.datagen.shapes._files import completed
from tilepick.datagen.workloads import WorkloadSettings, read_workload
from tilepick.devices.description import Device
from tilepick.errors import InputError, unknown
from tilepick.home import is_file
from tilepick.ops.estimate import roofline_us
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant

_SAMPLED, _MOST_SAMPLED = 1000, 1_000_000
# The default sets leave out problems that take longer than this even at the device's peak.
_DEFAULT_LIMIT_US = 2500


@dataclass(frozen=True)
class ShapeRequest:
    op: Op
    variant: Variant
    device: Device
    seed: int = 0

    def problem(self, **fields: object) -> Problem:
        variant = dict(zip(self.op.problem.variant_fields, self.op.whole(self.variant), strict=True))
        return self.op.problem(**variant | fields)

    def generator(self) -> random.Random:
        """Return a random generator for this variant alone, so that the variants together cover more."""
        return random.Random(f"{self.seed} {tuple(self.op.problem.stated(self.variant).values())}")

    def affordable(self, problem: Problem, rng: random.Random) -> bool:
        """Tell a sampler whether to keep a problem. Long ones cost most and teach least, so few are kept."""
        rare = rng.random() < 0.15 or self.device.vendor == "cpu"
        return roofline_us(self.op, self.device, problem) <= (_DEFAULT_LIMIT_US if rare else 250)


# A list is a fixed set. An endless iterator is a sampler.
ShapeSet = Callable[[ShapeRequest], Iterable[Problem]]


def problems_in(
    shapes: str | None, requests: Sequence[ShapeRequest], settings: WorkloadSettings | None = None
) -> list[Problem]:
    """Return the distinct problems in files, or in sets such as "classic,wide:200".

    None is the op's default.
    """
    return list(calls_in(shapes, requests, settings))


def calls_in(
    shapes: str | None, requests: Sequence[ShapeRequest], settings: WorkloadSettings | None = None
) -> dict[Problem, int]:
    """Return each problem with how often the files call it, which is 0 for one that is only in a set.

    The requests differ only in their variants. What a file leaves unread is reported as a warning.
    """
    settings, op, device = settings or WorkloadSettings(), requests[0].op, requests[0].device
    known = op.shape_sets
    text = op.default_shapes if shapes is None else shapes
    if not known and (shapes is None or shapes.partition(":")[0] == "wide"):
        columns = ", ".join(op.problem.size_fields)
        raise InputError(f"{op.name} has no sampler of problems; give --shapes a table of {columns}")
    items = [text] if shapes and is_file(Path(text)) else text.split(",")
    sets = [item for item in items if item.strip().partition(":")[0] in known]
    workloads = [read_workload(_file(item, known), op, settings) for item in items if item not in sets]
    if (settings.tp or settings.tokens or settings.context) and not any(w.is_model for w in workloads):
        raise InputError("--tp, --tokens and --context apply only to a model's config.json; leave them out")
    problems = [p for request in requests for item in sets for p in _drawn(item, known, request)]
    if shapes is None:
        problems = [p for p in problems if roofline_us(op, device, p) <= _DEFAULT_LIMIT_US]
    variants = [request.variant for request in requests]
    calls: Counter[Problem] = Counter()
    for workload in workloads:
        calls.update(completed(workload, variants, settings))
    problems += calls
    if len(variants) > 1:
        problems.sort(key=lambda p: variants.index(p.variant) if p.variant in variants else len(variants))
    return {problem: calls[problem] for problem in problems}


def time_shares(op: Op, device: Device, calls: Mapping[Problem, int]) -> dict[Problem, float]:
    """Return each called problem's share of the workload's roofline time, the largest first."""
    times = {p: count * roofline_us(op, device, p) for p, count in calls.items() if count}
    total = sum(times.values())
    return {problem: times[problem] / total for problem in sorted(times, key=lambda p: -times[p])}


def in_useful_order(problems: Iterable[Problem]) -> list[Problem]:
    """Shuffle problems the same way on every run, so that wherever a sweep stops, it has a fair sample."""
    return sorted(problems, key=lambda problem: hashlib.sha256(str(problem).encode()).digest())


def _drawn(item: str, sets: Mapping[str, ShapeSet], request: ShapeRequest) -> Iterator[Problem]:
    name, _, count = item.strip().partition(":")
    if count and not (re.fullmatch("[0-9]{1,7}", count) and 0 < int(count) <= _MOST_SAMPLED):
        raise InputError(f"the count in {item!r} must be from 1 to {_MOST_SAMPLED}, as in {name}:200")
    problems = sets[name](request)
    return islice(problems, int(count) if count else None if isinstance(problems, list) else _SAMPLED)


def _file(item: str, sets: Iterable[str]) -> Path:
    """Return the file that an item names. A downloaded model's folder stands for its config."""
    for path in (Path(item), Path(item, "config.json")):
        if item and is_file(path):
            return path
    raise unknown("shape set", item, [*sets, "or the path of a file"])
