"""Runs the tile engine's executables, each of which verifies and times its own kernel."""

import os
import re
import signal
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import IO, NamedTuple

from tilepick.errors import DeviceError, InputError, last_words
from tilepick.features.split_k import without_split_k
from tilepick.kernels.ck import processes
from tilepick.kernels.ck.options import VERIFIERS, CkOptions
from tilepick.kernels.ck.output import printed_time_us, stated_failure
from tilepick.kernels.ck.tree import BuildTree
from tilepick.kernels.runner import Measurement, Timing
from tilepick.ops.gemm.problem import Gemm
from tilepick.ops.problem import Problem

_POLL_SECONDS = 0.1
_MOST_OUTPUT = 1 << 20
_UNKNOWN_FLAG = re.compile(r"no such arg:\s*(\w+)")
# These would fail every kernel alike, so they say nothing about any one.
_HOST_FAULT = re.compile(r".*(?:no ROCm-capable device|hipErrorNoDevice|error while loading shared lib).*")


class _Outcome(NamedTuple):
    code: int | None  # None if it was killed
    stdout: str
    stderr: str


class Executables:
    def __init__(self, tree: BuildTree, options: CkOptions, environment: Mapping[str, str]) -> None:
        self._tree, self._verify, self._seconds = tree, VERIFIERS[options.verify], options.run_seconds
        self._jobs, self._environment = options.benchmark_jobs, {**os.environ, **environment}
        self._asks_for_json = True

    def measure(
        self, problem: Problem, names: Sequence[str], timing: Timing, stopped: Callable[[], bool]
    ) -> list[Measurement]:
        assert isinstance(problem, Gemm)
        abandoned = Event()

        def measure_one(name: str) -> Measurement | None:
            return self._measure(name, problem, timing, lambda: abandoned.is_set() or stopped())

        with ThreadPoolExecutor(self._jobs) as threads:
            try:
                return [result for result in threads.map(measure_one, names) if result]
            finally:
                abandoned.set()

    def close(self) -> None:
        """Do nothing, since no process outlives the call that started it."""

    def _measure(
        self, name: str, problem: Gemm, timing: Timing, stopped: Callable[[], bool]
    ) -> Measurement | None:
        """Run one executable, or return None if `stopped` became true first."""
        if stopped():
            return None
        own_name, split_k = without_split_k(name)
        flags = self._flags(problem, timing, split_k)
        try:
            outcome = self._run(own_name, flags, stopped)
        except OSError as error:
            return Measurement(name, "build_failed", f"its executable does not start: {error.strerror}")
        if outcome.code is None and stopped():
            return None
        printed = f"{outcome.stdout}\n{outcome.stderr}"
        if unknown := _UNKNOWN_FLAG.search(printed):
            if unknown[1] == "json_output" and "json_output" in flags:
                self._asks_for_json = False
                return self._measure(name, problem, timing, stopped)
            raise InputError(f"the executables in {self._tree.folder} refuse -{unknown[1]}; use a newer CK")
        if fault := _HOST_FAULT.match(outcome.stderr[-2000:].strip().rpartition("\n")[2]):
            raise DeviceError(f"CK's executables cannot run here ({fault[0][-200:]}); check ROCm and the GPU")
        return self._judge(name, problem, outcome, printed)

    def _flags(self, problem: Gemm, timing: Timing, split_k: int) -> dict[str, object]:
        flags: dict[str, object] = {"m": problem.m, "n": problem.n, "k": problem.k}
        flags |= {"warmup": timing.warmup, "repeat": timing.repeat, "verify": self._verify}
        if split_k > 1:
            flags["split_k"] = split_k
        if self._asks_for_json:
            flags["json_output"] = "true"  # CK reads "True" as false
        return flags

    def _run(self, name: str, flags: dict[str, object], stopped: Callable[[], bool]) -> _Outcome:
        command = [str(self._tree.executable(name)), *(f"-{key}={value}" for key, value in flags.items())]
        limit = time.monotonic() + self._seconds
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            with processes.supervised(
                command, self._tree.folder, stdout, stderr, self._environment
            ) as process:
                while not processes.finishes_within(process, _POLL_SECONDS):
                    if stopped() or time.monotonic() > limit:
                        break
                code = process.returncode
            return _Outcome(code, _tail(stdout), _tail(stderr))

    def _judge(self, name: str, problem: Gemm, outcome: _Outcome, printed: str) -> Measurement:
        if failure := stated_failure(printed):
            return Measurement(name, *failure)
        if outcome.code is None:
            return Measurement(name, "timeout", f"it was killed after {self._seconds:g} s", fatal=True)
        if not outcome.code and (time_us := printed_time_us(outcome.stdout, problem)):
            return Measurement(name, samples_us=(time_us,))
        if outcome.code < 0:
            cause = f"it died of signal {-outcome.code} ({signal.strsignal(-outcome.code)})"
        else:
            cause = f"it exited with {outcome.code}" if outcome.code else "it printed no time"
        said = last_words(outcome.stderr.strip() or outcome.stdout, 300)
        reason = f"{cause}: {said}" if said else cause
        return Measurement(name, "crashed", reason, fatal=outcome.code < 0)


def _tail(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, 2) - _MOST_OUTPUT))
    return file.read(_MOST_OUTPUT).decode(errors="replace")
