"""The opt-in log of the problems that a process is asked about, which `--shapes` reads."""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from tilepick.errors import TilepickWarning
from tilepick.kernel import Pick
from tilepick.ops.problem import Sizes
from tilepick.selection.selector import Selector

LOG_VARIABLE = "TILEPICK_LOG"
PREFIX = "tilepick-problem"
_MOST_BYTES, _MOST_REMEMBERED = 1 << 24, 1 << 16
# Without O_NONBLOCK, a pipe that nobody reads would hang the pick.
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_NONBLOCK", 0)


def log_picks(selector: Selector) -> None:
    """Wraps this selector's `pick` if $TILEPICK_LOG is set, so that otherwise a pick has nothing to check."""
    if not (path := os.environ.get(LOG_VARIABLE)):
        return
    log, problem = _log_at(path), selector.op.problem
    words = [PREFIX, problem.op, *(f"{name}=%d" for name in problem.size_fields)]
    pairs = problem.stated(selector.variant).items()
    words += (f"{name}={value}".replace("%", "%%") for name, value in pairs)
    template = " ".join(words) + "\n"
    pick: Callable[[Sizes], Pick] = selector.pick

    def logged_pick(sizes: Sizes) -> Pick:
        # First, because a problem that no kernel can run is traffic too.
        log.add(template % sizes)
        return pick(sizes)

    selector.pick = logged_pick  # type: ignore[method-assign]
    selector.answer = selector.plain_answer


class _ProblemLog:
    """A problem log needs no lock, so a fork cannot inherit a held one.

    A line is one append, and repeats do no harm.
    """

    def __init__(self, path: str) -> None:
        self._path, self._warned = path, False
        # A server may change its working directory later.
        with suppress(OSError):
            self._path = os.path.realpath(path)
        self._written: set[str] = set()

    def add(self, line: str) -> None:
        if line in self._written:
            return
        if len(self._written) >= _MOST_REMEMBERED:
            self._written.clear()
        try:
            # Opened each time, so that the file can be moved away while the process runs.
            descriptor = os.open(self._path, _FLAGS, 0o666)
            try:
                if os.fstat(descriptor).st_size + len(line) > _MOST_BYTES:
                    self._warn(f"it has reached {_MOST_BYTES >> 20} MiB; move it away to start another")
                    return
                os.write(descriptor, line.encode())
            finally:
                os.close(descriptor)
        except OSError as error:
            self._warn(f"{error.strerror}; set ${LOG_VARIABLE} to a file that can be written")
        else:
            self._written.add(line)

    def _warn(self, why: str) -> None:
        if not self._warned:
            self._warned = True
            # Under `-W error` a warning is raised, and even that must not cost the caller its pick.
            with suppress(TilepickWarning):
                warnings.warn(f"problems are not being logged to {self._path}: {why}", TilepickWarning, 1)


@cache
def _log_at(path: str) -> _ProblemLog:
    return _ProblemLog(path)
