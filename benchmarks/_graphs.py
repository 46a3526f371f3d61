"""Times contenders as CUDA graphs, in turns."""

from collections.abc import Callable, Mapping
from functools import cache
from statistics import median
from typing import Any, TypeVar

import torch

Work = Callable[[], object]
_Name = TypeVar("_Name")
_FLUSHED_BYTES = 256 << 20


@cache
def _stream() -> Any:
    return torch.cuda.Stream()


@cache
def _flushed() -> Any:
    return torch.empty(_FLUSHED_BYTES, dtype=torch.uint8, device="cuda")


def captured(work: Work, pool: Any = None) -> Work:
    """Its replay. `work` must have run before. Unlike `torch.cuda.graph`, this collects no garbage first."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(_stream()):
        graph.capture_begin(pool=pool)
        try:
            work()
        finally:
            graph.capture_end()
    return graph.replay


def median_us(
    replays: Mapping[_Name, Work],
    turns: int,
    before: Work = lambda: None,
    evict: Work = lambda: _flushed().zero_(),
) -> dict[_Name, float]:
    """From a cold L2. `before` is untimed. A large step pulls the clocks down, so the order rotates."""
    names, laps = list(replays), []
    for turn in range(turns):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            before()
            evict()
            start.record()
            replays[name]()
            end.record()
            laps.append((name, start, end))
    torch.cuda.synchronize()
    return {name: 1e3 * median(a.elapsed_time(b) for own, a, b in laps if own == name) for name in names}
