"""Holds the timing that Triton would not have done to a share of the run, heaviest work first."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

SHARE = 0.05
# A run starts with the first, and never saves up more than the second.
_FIRST_SECONDS, _MOST_SECONDS = 0.5, 4.0
# A short race may be paid for afterwards, so that light work cannot keep taking the credit before heavy work.
_LOAN_SECONDS = 0.1
# Work gives way to work that is this much heavier, unless that has not asked for a while or credit is ample.
_HEAVIER, _FORGOTTEN_SECONDS, _AMPLE_SECONDS = 3.0, 3.0, 1.0


class Budget:
    """One serves a whole process. Threads may race on it, which at worst lets a little more through."""

    def __init__(self) -> None:
        # When the credit was, or will be, zero.
        self.empty_at = time.monotonic() - _FIRST_SECONDS / SHARE
        self._waiting: dict[int, tuple[float, float]] = {}  # each one's time on the GPU, and when it asked

    def wait_for(self, seconds: float) -> float:
        """Returns the time at which there will be credit for so many seconds."""
        return self.empty_at + min(max(seconds - _LOAN_SECONDS, 0), _MOST_SECONDS) / SHARE

    def allows(self, asker: int, seconds: float, gpu_seconds: float) -> bool:
        """Returns whether work that has taken `gpu_seconds` so far may now spend `seconds`.

        If not, it waits.
        """
        now = time.monotonic()
        waiting = {
            x: asked for x, asked in self._waiting.copy().items() if asked[1] > now - _FORGOTTEN_SECONDS
        }
        waiting.pop(asker, None)
        is_outweighed = any(heavy > _HEAVIER * gpu_seconds for heavy, _ in waiting.values())
        is_allowed = now >= self.wait_for(max(seconds, _AMPLE_SECONDS * is_outweighed))
        self._waiting = waiting if is_allowed else waiting | {asker: (gpu_seconds, now)}
        return is_allowed

    @contextmanager
    def spending(self) -> Iterator[None]:
        started = time.monotonic()
        self.empty_at = max(self.empty_at, started - _MOST_SECONDS / SHARE)
        try:
            yield
        finally:
            self.empty_at += (time.monotonic() - started) / SHARE
