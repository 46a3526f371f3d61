"""Compiles configurations side by side into Triton's disk cache, where the next launch finds them.

The compilers are forks of the user's process. Threads would share the GIL, which Triton's front end holds,
and a fresh process would have to import the program to get at its kernels. A fork never touches the GPU, and
lasts only as long as its batch. One that fails in any way costs time and nothing else.
"""

import atexit
import gc
import hashlib
import inspect
import json
import os
import select
import signal
import struct
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from triton import knobs
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import driver
from triton.runtime._async_compile import active_mode
from triton.runtime.cache import get_cache_manager

from tilepick.errors import last_words

_TASK = struct.Struct("H")
_LONGEST_COMPLAINT = 200
# A fork inherits locks that other threads held, and might wait for one for ever.
_PATIENCE_SECONDS = 180
_BACKGROUND_NICENESS, _MOST_COMPILERS = 10, 32

# By Triton's key for a binary, the compiler's complaint. A binary that failed is not compiled again.
_complaints: dict[str, str] = {}
_unreaped: set[int] = set()


class Compilation(NamedTuple):
    key: str
    run: Callable[[], Any]

    @property
    def complaint(self) -> str | None:
        return _complaints.get(self.key)

    def refuse(self, complaint: str) -> None:
        _complaints[self.key] = complaint

    def build_launcher(self) -> None:
        """Up to Triton 3.6, each kernel also needs a C launcher, which can be built before its binary is.

        Triton caches the launcher, and only then finds that it was given no metadata.
        """
        with suppress(Exception):
            driver.active.launcher_cls(inspect.getclosurevars(self.run).nonlocals["src"], None)


class _Interception:
    """Takes the place of `triton.AsyncCompileMode`.

    Given no kernel, Triton launches nothing and asks again.
    """

    compilation: Compilation | None = None

    def submit(self, key: str, compile_it: Callable[[], Any], *_: object) -> None:
        self.compilation = Compilation(key, compile_it)


def needed_by(warm_up: Callable[[], Any], name: str) -> Compilation | None:
    """Returns what a warm-up of the kernel called `name` would compile, unless Triton's caches have it."""
    token = active_mode.set(interception := _Interception())
    try:
        warm_up()
    finally:
        active_mode.reset(token)
    if (compilation := interception.compilation) is None:
        return None
    cache = get_cache_manager(hashlib.sha256(compilation.key.encode()).hexdigest())
    return None if cache.get_group(f"{name[:150]}.json") else compilation


def complaint_about(error: BaseException) -> str:
    return f"{type(error).__name__}: {last_words(str(error), _LONGEST_COMPLAINT)}"


class ForkedCompilers:
    """Takes the compilations in order. In the `background` it leaves half of the cores alone, and yields."""

    def __init__(self, compilations: Mapping[str, Compilation], background: bool = False) -> None:
        self._tasks, self.pending = list(compilations.items()), dict(compilations)
        self._owner, self._unread = os.getpid(), b""
        count = min(len(compilations), max(_cores() // (1 + background), 1))
        _reap()
        target = driver.active.get_current_target()
        tasks, feed = os.pipe()
        self._results, report = os.pipe()
        try:
            os.write(feed, b"".join(map(_TASK.pack, range(min(len(compilations), select.PIPE_BUF // 2)))))
            _flush_streams()
            # A fork drops the other threads' own objects, and freeing a CUDA event there would abort it.
            everything = gc.get_objects()
            if (leader := os.fork()) == 0:
                # A kernel may ask for it while it is compiled, and a fork cannot ask the GPU.
                driver.active.get_current_target = lambda: target
                self._work(count, tasks, report, background)
            del everything
            with suppress(OSError):
                os.setpgid(leader, leader)
        except OSError:
            leader = 0
        finally:
            for descriptor in (tasks, feed, report):
                os.close(descriptor)
        self._leader, self.running, self._heard = leader, True, time.monotonic()
        atexit.register(self.close)

    def finished(self, seconds: float) -> list[str]:
        """Waits so long at most for more to be done. What is `pending` once it is not `running` was lost."""
        poller = select.poll()
        poller.register(self._results)
        if not (self.running and os.getpid() == self._owner and poller.poll(1e3 * seconds)):
            if time.monotonic() - self._heard > _PATIENCE_SECONDS:
                self.close()
            return []
        received, self._heard = os.read(self._results, 1 << 16), time.monotonic()
        *lines, self._unread = (self._unread + received).split(b"\n")
        names = []
        for index, complaint in map(json.loads, lines):
            names.append(self._tasks[index][0])
            if complaint:
                self.pending[names[-1]].refuse(complaint)
            del self.pending[names[-1]]
        if not (received and self.pending):
            self.close()
        return names

    def close(self) -> None:
        if self.running and os.getpid() == self._owner:
            self.running = False
            atexit.unregister(self.close)
            os.close(self._results)
            if self._leader:
                _unreaped.add(self._leader)
                with suppress(OSError):
                    if self.pending:
                        os.killpg(self._leader, signal.SIGKILL)

    def _work(self, count: int, tasks: int, report: int, background: bool) -> NoReturn:
        try:
            _detach((tasks, report))
            os.nice(_BACKGROUND_NICENESS * background)
            # Each process forks the next, doubling their number, since a large one is slow to fork.
            rank, step = 0, 1
            while step < count:
                if rank + step < count and os.fork() == 0:
                    rank += step
                step *= 2
            while task := os.read(tasks, _TASK.size):
                (index,) = _TASK.unpack(task)
                try:
                    self._tasks[index][1].run()
                    complaint = None
                except CompileTimeAssertionFailure as error:
                    complaint = complaint_about(error)
                except Exception:
                    continue  # it may be the fork that is at fault
                _flush_streams()
                os.write(report, json.dumps([index, complaint]).encode() + b"\n")
            os.close(report)
            while True:  # until there is no child left
                os.wait()
        finally:
            os._exit(0)


def _cores() -> int:
    """A container may see many more cores than it is granted, and each compiler takes memory too."""
    cores = min(len(os.sched_getaffinity(0)), _MOST_COMPILERS)
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    return cores


def _detach(kept: tuple[int, ...]) -> None:
    """Lets go of the program's signals, files and sockets.

    Nothing is collected, as that may free GPU memory.
    """
    gc.disable()
    os.setpgid(0, 0)
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)) or number == signal.SIGCHLD:
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    knobs.compilation.listener = None
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in [int(path.name) for path in Path("/proc/self/fd").iterdir()]:
        if descriptor not in (1, 2, nothing, *kept):
            os.dup2(nothing, descriptor, inheritable=False)


def _reap() -> None:
    """Collects the forks of earlier batches.

    A large process is slow to end, so no batch waits for its own.
    """
    for process in list(_unreaped):
        with suppress(ChildProcessError):
            if os.waitpid(process, os.WNOHANG)[0] == 0:
                continue
        _unreaped.discard(process)


def _flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
