"""Verifies and times tilepick and its peers on each layer of the `layers` suite."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from benchmarks._layer_peers import PEERS, Launch, Layer, random_values
from benchmarks._layer_speedups import OURS, Row
from benchmarks._pytorch import always_serving
from benchmarks._timing import launches_of, timer, times_us
from tilepick.devices.discovery import local_device
from tilepick.errors import DeviceError
from tilepick.integrations import torch as tp
from tilepick.kernels.measuring.race import Clock
from tilepick.kernels.measuring.torch_answer import Answer, bound_for, poison
from tilepick.kernels.measuring.verifier import verdict
from tilepick.ops.estimate import roofline_us
from tilepick.ops.gemm import OP
from tilepick.ops.gemm.problem import Gemm
from tilepick.selection.select import select_for

_GRAPH_US, _MOST_LAUNCHES = 600, 48
_SCREENING_TURNS, _FINALISTS = 2, 2


def race_layers(problems: Sequence[Gemm], peers: Sequence[str], per_tensor: bool) -> list[Row]:
    rows: list[Row] = [
        {"m": p.m, "n": p.n, "k": p.k, "bytes": OP.bytes_moved(p), "left": None, "us": {}, "failed": {}}
        for p in problems
    ]
    if not problems:
        return rows
    try:
        values = random_values(problems[0].dtype)
        with always_serving(False):
            for p, row in zip(problems, rows, strict=True):
                layer = Layer(p, values, 1, per_tensor)
                with _noting_failure(row, OURS):
                    row["left"] = _why_left(layer)
        with always_serving(True):
            for p, row in zip(problems, rows, strict=True):
                launches = min(max(round(_GRAPH_US / roofline_us(OP, local_device(), p)), 2), _MOST_LAUNCHES)
                layer, ways = Layer(p, values, launches, per_tensor), {}
                for name in (OURS, *peers):
                    with _noting_failure(row, name):
                        ways[name] = _our_way(layer, row) if name == OURS else PEERS[name](layer)
                race_ways(ways, layer.weights, layer.expected(), row)
    except RuntimeError as error:  # a fault on the GPU lasts, so what has been timed is all there will be
        for row in rows:
            row["failed"] |= {} if row["us"] else {"the run": _first_line(error)}
    return rows


def race_ways(ways: Mapping[str, Sequence[Launch]], weights: Sequence[Any], expected: Any, row: Row) -> None:
    """Fills in the row's times and failures. A contender with several ways gets the time of its best."""
    answer, passed = Answer([expected]), {name: list[str]() for name in ways}
    launches = {
        f"{name} {place}": launches_of(way, zip(weights, strict=True))
        for name, own in ways.items()
        for place, way in enumerate(own)
    }
    clock = timer(expected.device.type).clock(launches)
    for name, own in ways.items():
        for place, way in enumerate(own):
            with _noting_failure(row, name):
                output = way(weights[0])
                _verify(output, answer)
                clock({f"{name} {place}": 0.0})  # this captures it, which may fail
                poison(output)  # the next way may be given the same memory
                passed[name].append(f"{name} {place}")
    finalists = {name: _screened(keys, clock) for name, keys in passed.items() if keys}
    times = times_us(clock, [key for keys in finalists.values() for key in keys])
    row["us"] = {name: min(times[key] for key in keys) for name, keys in finalists.items()}


def _screened(keys: list[str], clock: Clock) -> list[str]:
    """Keeps the fastest few, so that the time that counts is not the luckiest of many."""
    if len(keys) <= _FINALISTS:
        return keys
    times = times_us(clock, keys, _SCREENING_TURNS)
    return sorted(times, key=times.__getitem__)[:_FINALISTS]


def _verify(output: Any, answer: Answer) -> None:
    result = verdict("", answer.error([output]), bound_for([], [output]), "the result")
    if result.status != "ok":
        raise DeviceError(str(result.reason))


def _our_way(layer: Layer, row: Row) -> list[Launch]:
    row["pick"] = select_for(OP, layer.p, None, None).name
    if why := _why_left(layer):
        raise DeviceError(f"it was left to PyTorch: {why}")
    return [layer.ours]


def _why_left(layer: Layer) -> str | None:
    tp.stats(reset=True)
    layer.ours(layer.weights[0])
    return next((why for whys in tp.stats()["left_to_pytorch"].values() for why in whys), None)


@contextmanager
def _noting_failure(row: Row, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # another library may raise anything
        row["failed"][name] = _first_line(error)


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
