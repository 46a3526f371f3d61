"""Equal turns for PyTorch functions in tilepick's race, which times them as a network runs them."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

import torch

from tilepick.devices.discovery import local_device
from tilepick.kernels.measuring.race import Clock, race
from tilepick.kernels.measuring.torch_timer import TorchTimer, Work
from tilepick.kernels.runner import Measurement

_TURNS = 8
_READ_BYTES = 1 << 30


@cache
def timer(device: str) -> TorchTimer:
    return TorchTimer(device, local_device().cache_bytes)


def times_us(clock: Clock, names: Iterable[str], turns: int = _TURNS) -> dict[str, float]:
    """Each contender's time for one launch."""
    results = race([Measurement(name) for name in names], clock, (math.inf,) * turns)
    return {result.kernel: result.time_us for result in results if result.time_us}


def read_bandwidth() -> float:
    """Return the bytes that the GPU reads in a microsecond, when PyTorch sums a large tensor."""
    values = torch.randn(_READ_BYTES // 4, device="cuda")
    values.sum()  # a kernel cannot be loaded during a capture
    return _READ_BYTES / times_us(timer("cuda").clock({"sum": [values.sum]}), ["sum"])["sum"]


def launches_of(function: Callable[..., object], operands: Iterable[Sequence[object]]) -> list[Work]:
    """A launch for each set of operands, as for a network's successive layers."""
    return [partial(function, *each) for each in operands]


def wall_time_us(work: Work, synchronize: Work, restore: Work, turns: int) -> float:
    """The time until the device has finished, with the host's part included."""
    clock = TorchTimer("cpu", 0).clock(
        {"work": [lambda: (work(), synchronize())]}, restore=lambda: (restore(), synchronize())
    )
    return times_us(clock, ["work"], turns)["work"]
