"""The counters through which the blocks of a split kernel find out which of them is last."""

from contextlib import suppress
from threading import Lock

from tilepick.formula import cdiv
from tilepick.kernels.drivers import Driver
from tilepick.kernels.harness.launcher import COUNTER_BYTES

_RESERVED_BYTES = 16 << 20
_CACHE_LINE = 128


class Counters:
    """Counters tell the blocks of a split kernel which of them is last.

    Kernels find them zero and leave them zero, so launches may share them only if they cannot overlap.

    Launches on one stream share. A launch that a graph captures gets its own for good, since the graph may be
    replayed on any stream. The memory is the driver's: a lasting allocation of PyTorch's could fall in a
    graph's pool, which `torch.compile` reports as a leak.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver, self._lock = driver, Lock()
        self._by_stream: dict[int, int] = {}
        self._next = self._end = 0

    def reserve(self) -> None:
        """Allocate the counters.

        This must not be called during a capture, which forbids allocating and waiting.
        """
        # PyTorch's cache may hold all of the device's memory, and launches can do without these.
        with self._lock, suppress(MemoryError):
            if not self._end:
                start = self._driver.allocate(_RESERVED_BYTES)
                self._driver.fill(start, 0, _RESERVED_BYTES)
                self._driver.synchronize()
                self._next, self._end = start, start + _RESERVED_BYTES

    def address(self, size: int, stream: int, capturing: bool) -> int:
        """Return the address of counters for a launch, or 0 if there are none left or none yet."""
        if capturing:
            return self._take(size)
        if stream not in self._by_stream:
            self.reserve()
            self._by_stream.setdefault(stream, self._take(COUNTER_BYTES))
        return self._by_stream[stream]

    def _take(self, size: int) -> int:
        with self._lock:
            start, end = self._next, self._next + cdiv(size, _CACHE_LINE) * _CACHE_LINE
            if end > self._end:
                return 0
            self._next = end
            return start
