"""Times launches with events as a network runs them, on a Driver's stream or on PyTorch's."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from typing import Any, NamedTuple, Protocol

_CALIBRATION_SAMPLES = 31
# A sample holds enough launches to last this long, which drowns the timer's jitter.
_SAMPLE_US = 100


class Stream(Protocol):
    """Runs launches in order. What a launch, a graph and an event are is the stream's own affair."""

    def launch(self, call: Any) -> None: ...

    def capture(self, calls: Sequence[Any]) -> Any:
        """A graph of launches. Nothing runs until it is replayed."""

    def replay(self, graph: Any) -> None: ...

    def discard(self, graph: Any) -> None: ...

    def event(self) -> Any: ...

    def record(self, event: Any) -> None: ...

    def elapsed_us(self, start: Any, end: Any) -> float:
        """The time between two recorded events; call `synchronize` first."""

    def synchronize(self) -> None: ...


class Sample(NamedTuple):
    """A graph of one kernel's launches, and the untimed launches that go before each replay of it."""

    graph: Any
    launches: int
    before: Sequence[Any]


def launches_in_a_sample(rough_us: float, most: int) -> int:
    return min(math.ceil(_SAMPLE_US / max(rough_us, 1)), most)


class Stopwatch:
    """Intervals are queued without waiting and read together, so the device never waits for the host.

    `flush` empties the caches, and keeps the device busy while the host queues an interval behind it. `idle`
    is a launch that does nothing. `spacer` is a small ordinary kernel that runs on both sides of each launch,
    as a norm would, so that none overlaps another or borders on an event. Its time is taken off.
    """

    def __init__(self, stream: Stream, flush: Sequence[Any], idle: Any, spacer: Any = None) -> None:
        self._stream, self._lead, self.spacer = stream, [*flush, idle], spacer
        self._events: list[tuple[Any, Any]] = []
        self._queued = 0
        # What an interval costs however many launches it holds: the intercept of a line.
        few, many = (self._median_us([idle] * count) for count in (2, 10))
        self._interval_cost_us = max(0.0, few - 2 * (many - few) / 8)
        self._overheads: dict[int, float] = {}

    def prepare(self, calls: Sequence[Any], before: Sequence[Any]) -> Sample:
        spaced = [self.spacer, *(each for call in calls for each in (call, self.spacer))]
        return Sample(self._stream.capture(calls if self.spacer is None else spaced), len(calls), before)

    def time(self, samples: Sequence[Sample]) -> list[float]:
        """The microseconds of one launch, in each sample."""
        overheads = [self._overhead_us(sample.launches) for sample in samples]
        times = zip(self._replayed_us(samples), overheads, samples, strict=True)
        return [_less(time, overhead) / sample.launches for time, overhead, sample in times]

    @contextmanager
    def interval(self) -> Iterator[None]:
        """Times what is launched meanwhile, for `read`."""
        if self._queued == len(self._events):
            self._events.append((self._stream.event(), self._stream.event()))
        start, end = self._events[self._queued]
        self._stream.record(start)
        yield
        self._stream.record(end)
        self._queued += 1

    def read(self) -> list[float]:
        """The microseconds of each interval since the last reading."""
        return [_less(time, self._interval_cost_us) for time in self._elapsed_us()]

    def _elapsed_us(self) -> list[float]:
        events, self._queued = self._events[: self._queued], 0
        self._stream.synchronize()
        return [self._stream.elapsed_us(start, end) for start, end in events]

    def _replayed_us(self, samples: Sequence[Sample]) -> list[float]:
        self._queued = 0  # a launch that raised has left its round's intervals behind
        for sample in samples:
            for call in sample.before:
                self._stream.launch(call)
            with self.interval():
                self._stream.replay(sample.graph)
        return self._elapsed_us()

    def _overhead_us(self, launches: int) -> float:
        if self.spacer is None:
            return self._interval_cost_us
        if launches not in self._overheads:
            self._overheads[launches] = self._median_us([self.spacer] * (launches + 1))
        return self._overheads[launches]

    def _median_us(self, calls: Sequence[Any]) -> float:
        sample = Sample(self._stream.capture(calls), len(calls), self._lead)
        times = self._replayed_us([sample] * _CALIBRATION_SAMPLES)
        self._stream.discard(sample.graph)
        return median(times)


def _less(time_us: float, overhead_us: float) -> float:
    # The floor keeps a tiny time positive when noise exceeds what was calibrated.
    return max(time_us - overhead_us, time_us / 10)
