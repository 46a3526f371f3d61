"""Runs a program so that nothing it starts outlives it."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

_GRACE_SECONDS = 1.0


class _Process(NamedTuple):
    pid: int
    parent: int
    session: int


@contextmanager
def supervised(
    command: Sequence[str],
    folder: Path,
    stdout: IO[bytes],
    stderr: IO[bytes],
    environment: dict[str, str] | None = None,
    inherited: Sequence[int] = (),
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a command, and end its offspring afterwards.

    Output goes to files, because a pipe stays open for as long as any stray child holds it.
    """
    process = subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
        pass_fds=inherited,
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            offspring = _offspring(process.pid)
            # Asked first, so that ninja can delete its half-written outputs.
            process.terminate()
            finishes_within(process, _GRACE_SECONDS)
            _kill(offspring | _offspring(process.pid))
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        # A process that is stuck inside the GPU driver cannot be killed, and must not stall the sweep.
        finishes_within(process, _GRACE_SECONDS)


def finishes_within(process: "subprocess.Popen[bytes]", seconds: float) -> bool:
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


def children(pid: int) -> list[int]:
    return [process.pid for process in _processes() if process.parent == pid]


def command_line(pid: int) -> str:
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ").decode(errors="replace")
    except OSError:
        return ""


def kill_with_offspring(pid: int) -> None:
    _kill({pid} | _offspring(pid))


def _kill(pids: set[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)


def _offspring(pid: int) -> set[int]:
    """Return a process and all its descendants.

    A process group is not enough: ninja gives each compiler one of its own.
    """
    processes = list(_processes())
    found = {pid} | {process.pid for process in processes if process.session == pid}
    while more := {process.pid for process in processes if process.parent in found} - found:
        found |= more
    return found - {pid}


def _processes() -> Iterator[_Process]:
    for path in Path("/proc").iterdir():
        if path.name.isdigit():
            with suppress(OSError, ValueError):
                _, parent, _, session, *_ = (path / "stat").read_bytes().rpartition(b")")[2].split()
                yield _Process(int(path.name), int(parent), int(session))
