"""A Runner that marks the timings that were taken while its device was disturbed."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilepick.kernel import Kernel
from tilepick.kernels.runner import Build, Measurement, Progress, Runner, Timing
from tilepick.ops.problem import Problem, Variant

NEIGHBOUR = "another process was on the GPU"
SLOWER = "drift: the device ran slower than earlier in the run"
FASTER = "drift: the device ran faster than earlier in the run"

# A GPU's timings repeat within a percent or so. A core's halve when its sibling thread is busy.
_GPU_RATIO, _CPU_RATIO = 1.15, 3.0
# A reference should be long enough to time well, and short enough to time often.
_SHORTEST_US, _LONG_US = 20.0, 500.0
_READINGS = 3
# Clocks that a large problem has pulled down need a moment to recover.
_REST_SECONDS = 0.1
_SHARE_OF_THE_RUN = 0.02


class _Reference(NamedTuple):
    problem: Problem
    kernel: Kernel
    time_us: float


class MonitoredRunner(Runner):
    """This runner marks disturbed timings.

    A problem is suspect if the check before it or the one after it found something.
    """

    def __init__(self, runner: Runner, processes: Callable[[], int] | None = None) -> None:
        self.op, self.device = runner.op, runner.device
        self.toolchain, self.driver_version = runner.toolchain, runner.driver_version
        self.timing_method, self.builds_on_demand = runner.timing_method, runner.builds_on_demand
        self._runner, self._processes = runner, processes
        self._ratio = _CPU_RATIO if self.device.vendor == "cpu" else _GPU_RATIO
        self._reference: _Reference | None = None
        self._drift: str | None = None
        self._neighbour: str | None = None
        self._next_check = 0.0

    def pool(self, variant: Variant) -> list[Kernel]:
        return self._runner.pool(variant)

    def source_version(self, kernel: Kernel) -> str:
        return self._runner.source_version(kernel)

    def build(self, kernels: Sequence[Kernel], jobs: int, progress: Progress | None = None) -> list[Build]:
        return self._runner.build(kernels, jobs, progress)

    def measure(
        self, problem: Problem, kernels: Sequence[Kernel], timing: Timing, deadline: float | None = None
    ) -> list[Measurement]:
        before = self._neighbour or self._drift
        results = self._runner.measure(problem, kernels, timing, deadline)
        if time.monotonic() >= self._next_check:
            self._check()
        if doubt := self._neighbour or self._drift or before:
            return [replace(result, suspect=doubt) if result.time_us else result for result in results]
        self._consider(problem, kernels, results)
        return results

    def close(self) -> None:
        self._runner.close()

    def _check(self) -> None:
        started = time.monotonic()
        self._neighbour = NEIGHBOUR if self._processes and self._processes() > 1 else None
        self._drift = self._retime(self._reference) if self._reference else None
        now = time.monotonic()
        self._next_check = now if self._drift == FASTER else now + (now - started) / _SHARE_OF_THE_RUN

    def _retime(self, reference: _Reference) -> str | None:
        """Time the reference again, and report drift only if every reading shows it."""
        readings: list[float] = []
        while len(readings) < _READINGS:
            if readings:
                time.sleep(_REST_SECONDS)
            if (reading := self._time(reference.problem, reference.kernel)) is None:
                self._reference = None
                return None
            if 1 / self._ratio <= reading / reference.time_us <= self._ratio:
                return None
            readings.append(reading)
        if max(readings) < reference.time_us:
            # It was the start that was disturbed, so the rest of the run is not held to it.
            self._reference = reference._replace(time_us=max(readings))
            return FASTER
        return SLOWER if min(readings) > reference.time_us else None

    def _consider(self, problem: Problem, kernels: Sequence[Kernel], results: Sequence[Measurement]) -> None:
        """Consider a problem's winner as the reference, so that any op and any pool has one."""
        time_us, name = min(((r.time_us, r.kernel) for r in results if r.time_us), default=(0.0, ""))
        known = self._reference
        if time_us < _SHORTEST_US or (known and known.time_us < max(_LONG_US, 2 * time_us)):
            return
        kernel, readings = next(kernel for kernel in kernels if kernel.name == name), []
        for _ in range(_READINGS):
            if (reading := self._time(problem, kernel)) is None:
                return
            readings.append(reading)
        self._reference = _Reference(problem, kernel, sorted(readings)[_READINGS // 2])

    def _time(self, problem: Problem, kernel: Kernel) -> float | None:
        try:
            (result,) = self._runner.measure(problem, [kernel], Timing())
        except MemoryError:
            return None
        return result.time_us
