"""A Python process that runs functions for this one, and that may crash or hang without harming it."""

import os
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, TypeVar

from tilepick.errors import DeviceError

T = TypeVar("T")

# The guard leads the child's process group, and kills all of it when its input closes, as it does however
# this process ends. A thread in the child would need the GIL, and PR_SET_PDEATHSIG spares grandchildren.
_GUARD = ("/bin/sh", "-c", "trap '' INT TERM HUP; read line; kill -s KILL 0")
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
# A process that is stuck inside a GPU driver cannot be killed, and must not stall the run.
_EXIT_SECONDS = 10.0
_LAST_WORDS_BYTES = 300


class ChildLostError(DeviceError):
    """The child is gone. The message continues a sentence, as in "was killed by SIGSEGV"."""

    def __init__(self, message: str, hung: bool = False, killed: bool = False) -> None:
        super().__init__(message)
        self.hung = hung
        self.killed = killed  # by SIGKILL from elsewhere, which is what Linux does when memory runs out


class Child:
    """A child is a process that runs one call at a time.

    It is started afresh rather than forked, so it shares no GPU state.
    """

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._relayed, self._busy = 0, False
        guard = subprocess.Popen(
            _GUARD, stdin=subprocess.PIPE, stdout=self._output, stderr=self._output, process_group=0
        )
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **(environment or {})},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                process_group=guard.pid,
            )
        self._guard = guard
        # Files are closed last, since another thread may be reading them when the child is killed.
        weakref.finalize(self, _release, guard, self._process, self._output)

    def call(self, seconds: float, function: Callable[..., T], *arguments: Any) -> T:
        """Return what the function returns or raises in the child, or else ChildLostError."""
        self.send(function, *arguments)
        if not self._connection.poll(seconds):
            raise self.give_up(seconds)
        return self.receive()

    def send(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._busy = True
        with suppress(OSError):  # `receive` says what became of it
            self._connection.send((function, arguments))

    def fileno(self) -> int:
        """Return a descriptor that is readable once `receive` would not wait."""
        return self._connection.fileno()

    def receive(self) -> Any:
        try:
            error, result = self._connection.recv()
        except (EOFError, OSError):
            _wait(self._process)
            code = self._process.returncode
            self.kill()
            raise ChildLostError(ending(code) + self._last_words(), killed=code == -signal.SIGKILL) from None
        self._busy = False
        if isinstance(error, DeviceError):
            raise DeviceError(f"{error}{self._last_words()}")
        if error:
            raise error
        # What kernels and compilers print must not get into a command's result.
        sys.stderr.write(self._unread())
        return result

    def give_up(self, seconds: float) -> ChildLostError:
        self.kill()
        return ChildLostError(f"did not finish in {seconds:.0f} s", hung=True)

    def close(self) -> None:
        """End the child.

        An idle child exits by itself, which lets a profiler that is attached write its results.
        """
        if not self._busy:
            with suppress(OSError):
                self._connection.send(None)
            _wait(self._process)
        self.kill()

    def kill(self) -> None:
        """Ends the child and all that it started. Any thread may call it."""
        _kill(self._guard, self._process)

    def _unread(self) -> str:
        descriptor = self._output.fileno()
        content = os.pread(descriptor, os.fstat(descriptor).st_size - self._relayed, self._relayed)
        self._relayed += len(content)
        return content.decode(errors="replace")

    def _last_words(self) -> str:
        line = self._unread().strip().rpartition("\n")[2][-_LAST_WORDS_BYTES:]
        return f" ({line})" if line else ""


def ending(code: int | None) -> str:
    """Return how a process ended, from its return code."""
    if code is None:
        return "stopped answering"
    if code >= 0:
        return f"exited with status {code}"
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"was killed by {name}" + (", as when memory runs out" if code == -signal.SIGKILL else "")


def serve(descriptor: int) -> None:
    """Answer the parent's calls. This is the child's main function."""
    os.set_inheritable(descriptor, False)
    # A scheduler signals every process of a job. The parent decides what stops, and blames no kernel for it.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # Crashes are expected, and a GPU process's core file takes gigabytes.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection = Connection(descriptor)
    while request := connection.recv():
        function, arguments = request
        try:
            answer: tuple[Exception | None, Any] = None, function(*arguments)
        except Exception as error:
            error.add_note(f"In the child process:\n{traceback.format_exc()}")
            answer = error, None
        sys.stdout.flush()
        connection.send(answer)


def _wait(process: "subprocess.Popen[bytes]") -> None:
    with suppress(subprocess.TimeoutExpired):
        process.wait(_EXIT_SECONDS)


def _kill(guard: "subprocess.Popen[bytes]", process: "subprocess.Popen[bytes]") -> None:
    assert guard.stdin
    guard.stdin.close()
    process.kill()
    _wait(guard)
    _wait(process)


def _release(guard: "subprocess.Popen[bytes]", process: "subprocess.Popen[bytes]", output: IO[bytes]) -> None:
    _kill(guard, process)
    output.close()
