"""The line that shows on a terminal while a kernel is being tuned."""

import shutil
import sys
import time
from contextlib import suppress

_QUIET_SECONDS = 0.3


class ProgressLine:
    """It is written over itself, and is gone when it is closed. Tuning that is quick shows nothing."""

    def __init__(self, kernel: str) -> None:
        self._kernel, self._started, self._shown = kernel, time.monotonic(), False

    def show(self, done: int, total: int) -> None:
        if (seconds := time.monotonic() - self._started) > _QUIET_SECONDS:
            text = f"tilepick: tuning {self._kernel}, {done} of {total} configurations, {seconds:.0f} s"
            self._write(text[: shutil.get_terminal_size().columns - 1])

    def close(self) -> None:
        if self._shown:
            self._write("")

    def _write(self, text: str) -> None:
        with suppress(AttributeError, OSError, ValueError):
            if sys.stderr.isatty():
                print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)
                self._shown = True
