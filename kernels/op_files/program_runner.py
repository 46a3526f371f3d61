"""The Runner of a TOML op file: the user's own commands build and time each configuration."""

import hashlib
import math
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from tilepick.devices.discovery import host_cpu, local_device
from tilepick.errors import last_words
from tilepick.home import home
from tilepick.kernel import Kernel
from tilepick.kernels.measuring.race import COSTLY_CHECKS, race
from tilepick.kernels.op_files.version import source_version
from tilepick.kernels.runner import Build, Measurement, Progress, Runner, Timing
from tilepick.kernels.toolchains.compilers import BUILD_SECONDS, Compilers
from tilepick.kernels.workers.child import Child, ChildLostError, ending
from tilepick.kernels.workers.gpus import Gpu
from tilepick.kernels.workers.supervised import Limits
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant
from tilepick.ops.program_op import ProgramOp, filled

_RUN_SECONDS = 60.0
# A sample takes a whole process, so there are few.
_ROUNDS = (math.inf, 1.5, 1.2)
_MOST_OUTPUT, _QUOTED = 64 << 20, 300
_UNCHECKED = "the program is trusted to check its own result"
_SILENT = "it printed no positive time that time_us matches"


class ProgramRunner(Runner):
    """Commands run under child processes, so that a time limit, or this process's end, stops all of one."""

    toolchain, driver_version = "the op file's commands", "unknown"
    timing_method: str | None = None
    builds_on_demand = True

    def __init__(self, op: ProgramOp, on_cpu: bool, limits: Limits, gpu: Gpu | None) -> None:
        self.op: Op = op
        self._op, self.device = op, host_cpu() if on_cpu or op.on_cpu else local_device()
        self._environment = gpu.environment if gpu else {}
        self._seconds = limits.pair_seconds or op.run_seconds or _RUN_SECONDS
        self._compilers = Compilers(limits.build_seconds or op.build_seconds or BUILD_SECONDS)
        self._child: Child | None = None
        self._has_timed = self._closed = False

    def pool(self, variant: Variant) -> list[Kernel]:
        return self._op.pool(self.device, variant)

    def source_version(self, kernel: Kernel) -> str:
        return source_version(self._op)

    def build(self, kernels: Sequence[Kernel], jobs: int, progress: Progress | None = None) -> list[Build]:
        """Configurations that differ only in what `run` takes share a binary."""
        binaries = [self._binary(kernel) for kernel in kernels]
        tasks = {
            binary: partial(_build, self._op, kernel.traits, binary)
            for kernel, binary in zip(kernels, binaries, strict=True)
            if self._op.build_words and not binary.exists()
        }
        complaints: dict[Path, str] = {}
        for binary, complaint in self._compilers.run(tasks, jobs):
            complaints[binary] = str(complaint)
            for _ in range(binaries.count(binary)):
                if progress:
                    progress()
        return [
            Build(kernel, "build_failed" if why else "ok", why or None, source=source_version(self._op))
            for kernel, why in zip(kernels, map(complaints.get, binaries), strict=True)
        ]

    def measure(
        self, problem: Problem, kernels: Sequence[Kernel], timing: Timing, deadline: float | None = None
    ) -> list[Measurement]:
        self._op.require_told(problem)
        named = {kernel.name: kernel for kernel in kernels}

        def clock(names: Iterable[str]) -> Iterator[Measurement]:
            for name in names:
                if deadline is None or time.monotonic() < deadline:
                    yield self._run(problem, named[name], timing)

        entrants = [Measurement(name, reason=_UNCHECKED) for name in named]
        results = race(entrants, clock, _ROUNDS, verify=clock, seed=timing.seed, checks=COSTLY_CHECKS)
        self._has_timed |= any(result.time_us for result in results)
        reasons = [str(result.reason) for result in results]
        if reasons and not self._has_timed and all(reason.startswith(_SILENT) for reason in reasons):
            raise self._op.mistake("time_us", f"{reasons[0]}; make the pattern fit that")
        return results

    def close(self) -> None:
        self._closed = True
        self._compilers.close()
        if child := self._child:
            child.close()

    def _binary(self, kernel: Kernel) -> Path:
        key = repr(
            (
                self._op.file,
                source_version(self._op),
                self.device.arch,
                filled(self._op.build_words, kernel.traits),
            )
        )
        return home().resolve() / "programs" / hashlib.sha256(key.encode()).hexdigest()[:32]

    def _run(self, problem: Problem, kernel: Kernel, timing: Timing) -> Measurement:
        if why := kernel.refusal(problem):
            return Measurement(kernel.name, "unsupported", why)
        fields = problem.as_dict() | self._op.variant_values(problem.variant)
        values = {**kernel.traits, **fields, "binary": self._binary(kernel), "cache": timing.cache}
        self._child = self._child or Child(self._environment)
        try:
            code, output, whole = self._child.call(
                self._seconds, _execute, self._op, "run", filled(self._op.run_words, values)
            )
        except ChildLostError as lost:
            self._child = None
            if self._closed:
                raise
            return Measurement(kernel.name, "timeout" if lost.hung else "crashed", f"it {lost}", fatal=True)
        for status, pattern in self._op.failures.items():
            if found := pattern.search(output):
                return Measurement(kernel.name, status, f"it printed {found[0][:_QUOTED]!r}")
        if code:
            return Measurement(kernel.name, "crashed", f"it {ending(code)}{_tail(output)}")
        if not whole:
            return Measurement(kernel.name, "crashed", f"it printed over {_MOST_OUTPUT >> 20} MiB")
        samples = self._op.times_in(output)
        if not (samples and all(0 < sample < math.inf for sample in samples)):
            return Measurement(kernel.name, "crashed", _SILENT + _tail(output))
        return Measurement(kernel.name, samples_us=samples)


def _build(op: ProgramOp, traits: Mapping[str, object], binary: Path) -> str:
    """The complaint, if any. A build that is cut short leaves nothing under the binary's name."""
    binary.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=binary.parent) as folder:
        made = Path(folder, "program")
        code, output, _ = _execute(op, "build", filled(op.build_words, {**traits, "binary": made}))
        if code:
            errors = [line for line in output.splitlines() if "error" in line.lower()]
            return f"the build {ending(code)}{_tail(errors[0] if errors else output)}"
        if made.is_file():
            made.replace(binary)
        elif any("{binary}" in word for word in op.build_words):
            return "the build wrote no file at {binary}"
    return ""


def _execute(op: ProgramOp, key: str, words: list[str]) -> tuple[int, str, bool]:
    """The exit status, the output, and whether that is all of it."""
    assert op.file
    # A pipe would stay open for as long as any stray child holds it.
    with tempfile.TemporaryFile() as output:
        try:
            code = subprocess.call(words, cwd=op.file.parent, stdout=output, stderr=output)
        except (OSError, ValueError) as error:
            raise op.mistake(
                key, f"it cannot be started ({error}); paths are relative to this file"
            ) from None
        output.seek(0)
        return code, output.read(_MOST_OUTPUT).decode(errors="replace"), not output.read(1)


def _tail(output: str) -> str:
    return f" ({last_words(output, _QUOTED)})" if output.strip() else ""
