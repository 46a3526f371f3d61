"""What verifies and times a Python op file's launches, inside a timing worker."""

import math
import random
import time
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

import torch

from tilepick.devices.discovery import host_cpu, host_gpu
from tilepick.errors import DeviceError
from tilepick.kernel import Kernel
from tilepick.kernels.measuring.torch_timer import TorchTimer
from tilepick.kernels.op_files.tensors import Inputs
from tilepick.kernels.op_files.trial import Launch, Trial
from tilepick.kernels.op_files.triton_jit import Compilation, Interceptor, NotCompiled
from tilepick.kernels.op_files.version import libraries
from tilepick.kernels.runner import CHAIN, NETWORK, Measurement, Timing
from tilepick.ops.problem import Problem
from tilepick.ops.torch_op import TorchOp

UNREFERENCED = "checked against other configurations, as the op has no reference"
_ALONE = "there was no reference, and no other configuration to check it against"
_WITNESSES = 4


class TorchWorker:
    launcher = None

    def __init__(self, op: TorchOp, on_cpu: bool, capture: bool) -> None:
        gpu = None if on_cpu else host_gpu()
        if gpu and not torch.cuda.is_available():
            raise DeviceError("this PyTorch cannot use the GPU; install one that can, or give --backend cpu")
        self.op, self.device, self.toolchain = op, gpu or host_cpu(), libraries(op)
        runtime = f"HIP {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
        self.driver_version = runtime if gpu else "cpu"
        self.timing_method = NETWORK if gpu else CHAIN
        self._place = torch.device("cuda" if gpu else "cpu")
        self._timer = TorchTimer(self._place, self.device.cache_bytes, capture)
        self._interceptor = Interceptor()
        self._compiled: set[str] = set()
        self._current: tuple[Problem, Trial] | None = None
        self._witnesses: list[Kernel] = []  # those that passed last, for an op with no reference
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")

    def rehearse(self, problem: Problem, timing: Timing) -> None:
        """Makes the inputs and the reference's answer. No configuration is to blame if this fails."""
        with self._device_errors():
            self._trial(problem)

    def uncompiled(
        self, problem: Problem, kernels: Sequence[Kernel], compiled: Sequence[str]
    ) -> dict[str, Compilation]:
        """By name, what each configuration needs next, now that those keys are `compiled` too."""
        self._compiled.update(compiled)
        needs = {}
        with self._device_errors():
            trial = self._trial(problem)
            for kernel in kernels:
                try:
                    with self._interceptor.allowing(self._compiled):
                        outputs = trial.run(kernel.name, self._launch(kernel))
                except NotCompiled as stop:
                    needs[kernel.name] = stop.compilation
                else:
                    trial.inputs.poison(outputs if isinstance(outputs, list) else [])
            if self._place.type == "cuda":
                torch.cuda.synchronize()
        return needs

    def foreseen(self, problem: Problem, kernels: Sequence[Kernel]) -> list[Compilation]:
        """All that these configurations need, found by skipping each kernel that is not loaded."""
        with self._device_errors(), self._interceptor.noting(self._compiled) as needs:
            inputs = self._inputs(problem)
            for kernel in kernels:
                # `measure` gives the verdict.
                with suppress(Exception):
                    self._launch(kernel)(*inputs.arguments)
            if self._place.type == "cuda":
                torch.cuda.synchronize()
        return list(needs.values())

    def measure(
        self, problem: Problem, kernels: Sequence[Kernel], timing: Timing, deadline: float | None = None
    ) -> list[Measurement]:
        shuffled = random.Random(timing.seed).sample(list(kernels), len(kernels))
        launches = {kernel.name: self._launch(kernel) for kernel in shuffled}
        with self._device_errors():
            trial = self._trial(problem)
            if self.op.reference:
                results, notes = _verified(trial, launches, deadline), dict[str, Any]()
            else:
                others = {k.name: self._launch(k) for k in self._witnesses if k.supports(problem)}
                results, votes = _verified_by_vote(trial, launches, others, deadline)
                notes = {"reason": UNREFERENCED, "suspect": _ALONE if votes < 2 else None}
            trial.raise_common_mistake(list(launches))
            verdicts = [results[kernel.name] for kernel in kernels if kernel.name in results]
            timed = trial.race(verdicts, launches, self._timer, timing)
        passed = {result.kernel for result in timed if result.status == "ok"}
        if len(passed) > 1:
            self._witnesses = [kernel for kernel in shuffled if kernel.name in passed][:_WITNESSES]
        return [replace(result, **notes) if result.kernel in passed else result for result in timed]

    def _launch(self, kernel: Kernel) -> Launch:
        return partial(_with_own_config, self.op, dict(self.op.config_of(kernel)))

    def _trial(self, problem: Problem) -> Trial:
        if self._current is None or self._current[0] != problem:
            self._current = None
            self._timer.release_memory()
            self._current = problem, Trial(self.op, self._inputs(problem))
        return self._current[1]

    def _inputs(self, problem: Problem) -> Inputs:
        return Inputs(self.op, problem, self._place, self.device.arch, zlib.crc32(str(problem).encode()))

    @contextmanager
    def _device_errors(self) -> Iterator[None]:
        try:
            with torch.no_grad():
                yield
        except torch.OutOfMemoryError:
            self._current = None
            raise MemoryError("PyTorch ran out of memory") from None
        except RuntimeError as error:
            raise DeviceError(str(error).partition("\n")[0]) from None


def _until(deadline: float | None, launches: Mapping[str, Launch]) -> Iterator[tuple[str, Launch]]:
    return takewhile(lambda _: deadline is None or time.monotonic() <= deadline, launches.items())


def _verified(trial: Trial, launches: Mapping[str, Launch], deadline: float | None) -> dict[str, Measurement]:
    return {name: trial.verify(name, launch) for name, launch in _until(deadline, launches)}


def _verified_by_vote(
    trial: Trial, launches: Mapping[str, Launch], witnesses: Mapping[str, Launch], deadline: float | None
) -> tuple[dict[str, Measurement], int]:
    """With the votes for the answer. The first few to agree may prove a minority, and then all are asked."""
    voters = {**launches, **witnesses}
    votes = trial.vote(_until(deadline, voters))
    results = _verified(trial, launches, deadline)
    counts = Counter(result.status for result in results.values())
    if votes and counts["wrong"] >= max(counts["ok"], 1):
        votes = trial.vote(_until(deadline, voters), quorum=math.inf)
        results = _verified(trial, launches, deadline)
    return results, votes


def _with_own_config(op: TorchOp, config: dict[str, Any], *arguments: Any) -> Any:
    """A launch may pop settings from its configuration."""
    return op.launch(dict(config), *arguments)
