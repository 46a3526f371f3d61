"""Verifies the contenders on one layer, and times them in turns as a network runs them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from math import nan
from typing import Any

import torch

from benchmarks._graphs import Work, captured, median_us
from tilepick.errors import DeviceError

# From a weight to the layer's output.
Launch = Callable[[Any], Any]
_SCREENING_TURNS, _FINALISTS, _TURNS = 2, 2, 8
_NORM_TOLERANCE, _ELEMENT_TOLERANCE = 0.01, 0.1
_IDLE, _EVICTING_BYTES = "idle", 128 << 20


def verify(launch: Launch, weight: Any, expected: Any) -> None:
    """Leaves NaNs in the output, as the next contender may be given the same memory."""
    output = launch(weight)
    if output.shape != expected.shape:
        raise DeviceError(f"the result is {tuple(output.shape)}, not {tuple(expected.shape)}")
    errors, norm = (expected - output).abs_(), expected.norm()
    output.fill_(nan)
    overall = errors.norm() / norm
    worst = errors.div_(expected.abs().add_(norm / expected.numel() ** 0.5)).max()
    if not ((overall <= _NORM_TOLERANCE) & (worst <= _ELEMENT_TOLERANCE)):
        raise DeviceError(f"the result is wrong, by {overall:.2g} of its norm and {worst:.2g} at worst")


def replay_of(launch: Launch, weights: Sequence[Any]) -> Work:
    """A launch for each weight. A small ordinary kernel runs before each, as a norm would."""

    def network() -> None:
        for weight in weights:
            _small().add_(1)
            launch(weight)

    _small()
    return captured(network, _pool())


def network_us(replays: Mapping[str, Sequence[Work]], launches: int) -> dict[str, float]:
    """Each contender's time for a launch, less that of the small kernel.

    One that has several ways gets its best. They are screened first, so that the time that counts is not
    the luckiest of many.
    """
    ways = {(name, place): way for name, own in replays.items() for place, way in enumerate(own)}
    for name in (name for name, own in replays.items() if len(own) > _FINALISTS):
        times = median_us({key: ways[key] for key in ways if key[0] == name}, _SCREENING_TURNS, evict=_evict)
        for key in sorted(times, key=times.__getitem__)[_FINALISTS:]:
            del ways[key]
    times = median_us({**ways, (_IDLE, 0): _idle(launches)}, _TURNS, evict=_evict)
    idle = times.pop((_IDLE, 0))
    return {
        name: (min(us for key, us in times.items() if key[0] == name) - idle) / launches for name in replays
    }


@cache
def _idle(launches: int) -> Work:
    return replay_of(lambda _: None, range(launches))


@cache
def _small() -> Any:
    return torch.zeros(1024, device="cuda").add_(1)


@cache
def _pool() -> Any:
    """For all graphs' outputs, which nothing reads. It lasts as long as one graph that uses it."""
    pool, small = torch.cuda.graph_pool_handle(), _small()
    _keepers.append(captured(partial(small.add_, 1), pool))
    return pool


_keepers: list[Work] = []


@cache
def _evicting() -> Any:
    return torch.zeros(_EVICTING_BYTES // 4, device="cuda")


def _evict() -> None:
    """By reading. Lines that were written would have to go back to memory while a contender is timed."""
    _evicting().sum()
