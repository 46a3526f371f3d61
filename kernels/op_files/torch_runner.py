"""The Runner of a Python op file. It compiles in many processes, and measures in one that may be lost."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tilepick.errors import CaptureError, DeviceError, InputError, TilepickWarning
from tilepick.kernel import Kernel
from tilepick.kernels.op_files.backlog import Backlog
from tilepick.kernels.op_files.triton_jit import Compilation, compile_elsewhere
from tilepick.kernels.op_files.version import source_version
from tilepick.kernels.runner import Build, Measurement, Progress, Timing
from tilepick.kernels.toolchains.compilers import BUILD_SECONDS, Compilers, Task
from tilepick.kernels.workers import worker
from tilepick.kernels.workers.gpus import Gpu, visible_gpus
from tilepick.kernels.workers.supervised import Limits, SupervisedRunner
from tilepick.ops.problem import Problem, Variant
from tilepick.ops.torch_op import TorchOp

# Each compiler process imports PyTorch, which takes seconds and half a gigabyte.
_MOST_COMPILERS = 32
_SPARE_CORE_FROM = 8
# A context of theirs would take memory, and be taken for another user of the GPU.
_NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}


class TorchRunner(SupervisedRunner):
    # Nothing says how long a user's launch should take.
    least_launch_seconds = 0.05
    builds_on_demand = True

    def __init__(self, op: TorchOp, on_cpu: bool, limits: Limits, gpu: Gpu | None) -> None:
        self._op, self._open = op, partial(_open, op, source_version(op), on_cpu)
        super().__init__(partial(self._open, True), limits, gpu.environment if gpu else None)
        self._compilers = Compilers(limits.build_seconds or BUILD_SECONDS, _NO_GPU, lasting=True)
        self._backlog = Backlog(self._compilers)
        self._sharing = max(1, len(visible_gpus())) if gpu else 1
        self._jobs = 1
        self._complaints: dict[str, str] = {}  # by key, for each compilation that was tried
        self._unannounced: list[str] = []  # keys that are compiled, of which the worker has yet to hear

    def pool(self, variant: Variant) -> list[Kernel]:
        return self._op.pool(self.device, variant)

    def source_version(self, kernel: Kernel) -> str:
        return source_version(self._op)

    def build(self, kernels: Sequence[Kernel], jobs: int, progress: Progress | None = None) -> list[Build]:
        """Runs the file's `build`. Triton's kernels wait for `measure`, as they depend on the arguments."""
        self._jobs = min(jobs, max(4, jobs // self._sharing), _MOST_COMPILERS)
        tasks = {k.name: partial(_build, self._op, k) for k in kernels if self._op.build}
        complaints = {}
        for name, complaint in self._compilers.run(tasks, self._jobs):
            complaints[name] = str(complaint)
            if progress:
                progress()
        version = source_version(self._op)
        return [
            Build(kernel, "build_failed" if why else "ok", why or None, source=version)
            for kernel in kernels
            for why in [complaints.get(kernel.name)]
        ]

    def compile_ahead(self, problem: Problem, kernels: Sequence[Kernel]) -> None:
        """Begins what `measure` would compile, on the cores that `build` was given, and does not wait.

        It skips some of a launch's kernels and runs others, so none may depend on another's results.
        """
        if self.device.vendor == "cpu" or not kernels:
            return
        self._ensure_started()
        seconds = self._seconds_for(problem, len(kernels), Timing())
        # `measure` meets the same error, and finds what is to blame.
        with suppress(DeviceError, MemoryError):
            needs = self._call(seconds, worker.ask, "foreseen", problem, kernels)
            # The worker's launches must not wait for a core.
            self._backlog.add(self._tasks(needs), self._jobs - (self._jobs >= _SPARE_CORE_FROM))

    def stop_compiling_ahead(self) -> None:
        self._backlog.drop()

    def close(self) -> None:
        self._backlog.drop()
        super().close()

    def _together(
        self, problem: Problem, kernels: Sequence[Kernel], timing: Timing, deadline: float | None
    ) -> list[Measurement]:
        self._rehearse(problem, timing)
        failed = {
            k.name: Measurement(k.name, "unsupported", why) for k in kernels if (why := k.refusal(problem))
        }
        if self.device.vendor != "cpu":
            failed |= self._compile(problem, [k for k in kernels if k.name not in failed], timing)
        try:
            ready = [kernel for kernel in kernels if kernel.name not in failed]
            return [*failed.values(), *super()._together(problem, ready, timing, deadline)]
        except CaptureError as error:
            message = (
                f"{self._op.file}, launch: it is timed with its host time, as it cannot be captured: {error}"
            )
            warnings.warn(message, TilepickWarning, stacklevel=1)
            self._opener = partial(self._open, False)
            return self._together(problem, kernels, timing, deadline)

    def _compile(self, problem: Problem, kernels: Sequence[Kernel], timing: Timing) -> dict[str, Measurement]:
        """The failures. A launch of several kernels takes a round for each."""
        failed: dict[str, Measurement] = {}
        while kernels:
            self._collect(())
            compiled, self._unannounced = self._unannounced, []
            seconds = self._seconds_for(problem, len(kernels), timing)
            needs: dict[str, Compilation] = self._call(
                seconds, worker.ask, "uncompiled", problem, kernels, compiled
            )
            self._collect(need.key for need in needs.values())
            tasks = self._tasks(needs.values())
            self._complaints |= {key: str(why) for key, why in self._compilers.run(tasks, self._jobs)}
            for name, need in needs.items():
                if why := self._complaints[need.key]:
                    failed[name] = Measurement(name, "build_failed", why)
            self._unannounced += [need.key for name, need in needs.items() if name not in failed]
            kernels = [kernel for kernel in kernels if kernel.name in needs and kernel.name not in failed]
        return failed

    def _tasks(self, needs: Iterable[Compilation]) -> dict[str, Task]:
        """For those that have not been tried."""
        file = str(self._op.file)
        return {n.key: partial(compile_elsewhere, file, n) for n in needs if n.key not in self._complaints}

    def _collect(self, awaited: Iterable[str]) -> None:
        """Takes in what has been compiled ahead."""
        complaints = self._backlog.take(awaited)
        self._complaints |= complaints
        self._unannounced += [key for key, why in complaints.items() if not why]


def _open(op: TorchOp, version: str, on_cpu: bool, capture: bool) -> Any:
    # Each worker reads the file anew, and its timings would be stored under the old version.
    if source_version(op) != version:
        raise InputError(f"{op.file} has changed during the run; start it again")
    try:
        from tilepick.kernels.op_files.torch_worker import TorchWorker
    except ImportError as error:
        raise DeviceError(f"{op.file} is measured through PyTorch; install it ({error})") from None
    return TorchWorker(op, on_cpu, capture)


def _build(op: TorchOp, kernel: Kernel) -> str:
    try:
        assert op.build
        op.build(dict(op.config_of(kernel)))
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""
