"""Holds the timing that Triton would not have done to a share of the run, heaviest work first."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

SHARE = 0.05
# A run starts with the first, and never saves up more than the second.
_FIRST_SECONDS, _MOST_SECONDS = 0.5, 4.0
# Work that is asked for no more must not stand in the way of other work for long.
_FADING, _FAIR = 0.97, 0.3


class Budget:
    """One serves a whole process. Threads may race on it, which at worst lets a little more through."""

    def __init__(self) -> None:
        # When the credit was, or will be, zero.
        self.empty_at = time.monotonic() - _FIRST_SECONDS / SHARE
        self._heaviest = 0.0

    def wait_for(self, seconds: float) -> float:
        """Returns the time at which there will be credit for so many seconds."""
        return self.empty_at + min(seconds, _MOST_SECONDS) / SHARE

    def favours(self, gpu_seconds: float) -> bool:
        """Returns whether work that has taken so long on the GPU is among the heaviest that waits."""
        self._heaviest = max(self._heaviest * _FADING, gpu_seconds)
        # While there is credit to spare, nothing has to give way.
        return gpu_seconds >= _FAIR * self._heaviest or time.monotonic() >= self.wait_for(_FIRST_SECONDS / 2)

    @contextmanager
    def spending(self) -> Iterator[None]:
        started = time.monotonic()
        self.empty_at = max(self.empty_at, started - _MOST_SECONDS / SHARE)
        try:
            yield
        finally:
            self.empty_at += (time.monotonic() - started) / SHARE
