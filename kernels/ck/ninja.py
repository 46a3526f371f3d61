"""Builds executables with one ninja at a time, and says why each failure failed."""

import fcntl
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tilepick.errors import DeviceError, InputError
from tilepick.kernels.ck import processes
from tilepick.kernels.ck.tree import BuildTree, target

# About half of what Linux allows a command line.
_MOST_TARGETS = 8000
_POLL_SECONDS = 0.5
_STATUS_FORMAT = "[%f/%t] "
_STATUS = re.compile(rb"^\[(\d+)/(\d+)\] ", re.MULTILINE)
_FAILURE = re.compile(
    r"^FAILED: (.*\n.*)\n?((?:(?!\[\d+/\d+\] |FAILED: |ninja: ).*\n)*)",
    re.MULTILINE,
)
# A name from its dtype on. The generated header's name has this part, but not the op before it.
_STEM = re.compile(r"(?<=_)[a-z]+\d[a-z\d]*_[rc]{3,4}_\w+")


def build(
    tree: BuildTree, names: Sequence[str], jobs: int, step_seconds: float, report: Callable[[float], None]
) -> dict[str, str]:
    """Build kernels, and return the compiler's output for each that failed.

    A step that takes longer than `step_seconds` is killed and the build goes on. `report` is called often
    with the share that is done, and stops the build if it raises.
    """
    if not (tree.folder / "build.ninja").is_file():
        raise InputError(f"{tree.folder} has no build.ninja; run cmake with -G Ninja, or pass --skip-build")
    if not shutil.which("ninja"):
        raise DeviceError("ninja is not on the PATH; install it, or pass --skip-build")
    failures: dict[str, str] = {}
    with _locked(tree.folder) as lock:
        for start in range(0, len(names), _MOST_TARGETS):
            batch = names[start : start + _MOST_TARGETS]

            def report_batch(share: float, start: int = start, count: int = len(batch)) -> None:
                report((start + share * count) / len(names))

            failures |= _Ninja(tree, jobs, step_seconds, lock, report_batch).build(batch)
    return failures


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    """Lock a build folder.

    Two ninjas in one folder corrupt its dependency log. ninja inherits the lock, as it may outlive us.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is building in {folder}; wait, or pass --skip-build") from None
        except OSError:
            pass  # Some network file systems cannot lock a folder, which is no reason not to build.
        if running := _ninjas_in(folder):
            raise InputError(
                f"ninja is running in {folder}, as process {running[0]}; wait, or pass --skip-build"
            )
        yield descriptor
    finally:
        os.close(descriptor)


def _ninjas_in(folder: Path) -> list[str]:
    """Find the ninjas that were started by hand, and so hold no lock. Each works from its build folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "comm").read_bytes() == b"ninja\n" and (process / "cwd").samefile(folder):
                found.append(process.name)
    return found


class _Ninja:
    def __init__(
        self, tree: BuildTree, jobs: int, step_seconds: float, lock: int, report: Callable[[float], None]
    ) -> None:
        self._tree, self._jobs, self._step_seconds = tree, jobs, step_seconds
        self._lock, self._report = lock, report
        self._started: dict[int, float] = {}  # by the process of each running step
        self._killed: set[str] = set()  # the stems of the kernels whose step ran too long

    def build(self, names: Sequence[str]) -> dict[str, str]:
        failures: dict[str, str] = {}
        succeeded, output = self._run(names)
        if not succeeded and "ninja: error: unknown target" in output:
            # One unknown target stops ninja before it builds anything.
            known = self._targets()
            failures = {name: f"ninja has no target {target(name)}" for name in names if name not in known}
            if len(failures) < len(names):
                names = [name for name in names if name in known]
                succeeded, output = self._run(names)
        if not succeeded:
            failures |= self._failures(names, output)
        unbuilt = (name for name in names if name not in failures and not self._tree.is_built(name))
        return failures | {name: f"ninja made no bin/{target(name)}" for name in unbuilt}

    def _run(self, names: Sequence[str]) -> tuple[bool, str]:
        command = ["ninja", "-j", str(self._jobs), "-k", "0", *map(target, names)]
        environment = {**os.environ, "NINJA_STATUS": _STATUS_FORMAT, "CLICOLOR_FORCE": "0"}
        with tempfile.TemporaryFile() as log:
            with processes.supervised(
                command, self._tree.folder, log, log, environment, [self._lock]
            ) as ninja:
                read, share = 0, 0.0
                while not processes.finishes_within(ninja, min(_POLL_SECONDS, self._step_seconds / 4)):
                    self._kill_slow_steps(ninja.pid)
                    news = os.pread(log.fileno(), 1 << 24, read)
                    read += len(news)
                    for finished, total in _STATUS.findall(news)[-1:]:
                        share = min(1, int(finished) / max(1, int(total)))
                    self._report(share)
            log.seek(0)
            return ninja.returncode == 0, log.read().decode(errors="replace")

    def _kill_slow_steps(self, ninja: int) -> None:
        now = time.monotonic()
        self._started = {pid: self._started.get(pid, now) for pid in processes.children(ninja)}
        for pid, started in self._started.items():
            if now - started > self._step_seconds:
                self._killed.update(_STEM.findall(processes.command_line(pid)))
                processes.kill_with_offspring(pid)

    def _targets(self) -> set[str]:
        """Return the kernels that ninja has a target for."""
        listing = subprocess.run(
            ["ninja", "-t", "targets", "all"], cwd=self._tree.folder, capture_output=True, errors="replace"
        )
        return set(re.findall(rf"^{target('')}(\w+):", listing.stdout, re.MULTILINE))

    def _failures(self, names: Sequence[str], output: str) -> dict[str, str]:
        """Return the output of each kernel that failed.

        A failure that is no one kernel's is an error, so that it is not stored against them all.
        """
        by_stem = {_STEM.findall(name)[0]: name for name in names}
        failures: dict[str, str] = {}
        for step, said in _FAILURE.findall(output + "\n"):
            stem = next((stem for stem in _STEM.findall(step) if stem in by_stem), None)
            if stem is None:
                raise self._error(f"{step.splitlines()[0]}: {said}")
            too_long = f"the build took longer than {self._step_seconds:g} s\n" * (stem in self._killed)
            failures.setdefault(by_stem[stem], (too_long + said).strip() or "the build failed silently")
        if not failures or "ninja: build stopped: interrupted" in output:
            raise self._error(output.strip().rpartition("\n")[2])
        return failures

    def _error(self, cause: str) -> InputError:
        return InputError(f"the build in {self._tree.folder} failed ({cause.strip()[:300]}); run ninja there")
