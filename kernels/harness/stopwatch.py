"""Times device work with events."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import median

from tilepick.kernels.drivers import Call, Driver, Handle

_CALIBRATION_LAPS = 31


class Stopwatch:
    """Laps are queued without waiting and read together, so the device never waits for the host."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._events: list[tuple[Handle, Handle]] = []
        self._laps = 0

    @contextmanager
    def lap(self) -> Iterator[None]:
        if self._laps == len(self._events):
            self._events.append((self._driver.event(), self._driver.event()))
        start, end = self._events[self._laps]
        self._driver.record(start)
        yield
        self._driver.record(end)
        self._laps += 1

    def read(self) -> list[float]:
        """The microseconds of each lap since the last reading."""
        laps, self._laps = self._events[: self._laps], 0
        self._driver.synchronize()
        return [self._driver.elapsed_us(start, end) for start, end in laps]

    def median_us(self, calls: Sequence[Call], before: Callable[[], None]) -> float:
        """Of laps around a graph of `calls`."""
        graph = self._driver.capture(calls)
        for _ in range(_CALIBRATION_LAPS):
            before()
            with self.lap():
                self._driver.replay(graph)
        laps = self.read()
        self._driver.discard(graph)
        return median(laps)
