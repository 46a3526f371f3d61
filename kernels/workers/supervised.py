"""A Runner whose kernels run in another process, so that one that faults or hangs costs only its own pair."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tilepick.errors import DeviceError, InputError
from tilepick.kernel import Kernel
from tilepick.kernels.harness.driver_runner import DriverRunner, build_kernels, pool_with
from tilepick.kernels.harness.launcher_lookup import source_version
from tilepick.kernels.runner import Build, Measurement, Progress, Runner, Timing
from tilepick.kernels.toolchains.compilers import BUILD_SECONDS, Compilers
from tilepick.kernels.workers import worker
from tilepick.kernels.workers.child import Child, ChildLostError
from tilepick.ops.estimate import roofline_us
from tilepick.ops.problem import Problem, Variant

T = TypeVar("T")

# A pair may take a fixed time, and this many times the problem's roofline for each of its launches.
_PAIR_SECONDS, _ROOFLINES_A_LAUNCH, _SAMPLES = 20.0, 100, 10
# Opening a device, and laying out a problem, may each have to compile a helper kernel.
_SETUP_SECONDS = 600.0
_LONGEST_LIMIT = 1e6


@dataclass(frozen=True)
class Limits:
    """Seconds after which a kernel or a compiler is taken to hang. None leaves the default."""

    pair_seconds: float | None = None
    build_seconds: float | None = None

    def __post_init__(self) -> None:
        if not all(seconds is None or 0 < seconds <= _LONGEST_LIMIT for seconds in vars(self).values()):
            raise InputError(
                f"--timeout and --build-timeout must be over 0, and at most {_LONGEST_LIMIT:.0f}"
            )


class SupervisedRunner(Runner):
    """Wraps the runner that `opener` opens in a worker process. This process never opens the device.

    Building needs no device and is done from here, so one thread may build while another measures.
    """

    least_launch_seconds = 0.0

    def __init__(
        self,
        opener: Callable[[], DriverRunner],
        limits: Limits | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._opener, self._limits, self._environment = opener, limits or Limits(), environment
        self._compilers = Compilers(self._limits.build_seconds or BUILD_SECONDS, lasting=True)
        self._child: Child | None = None
        self._sent: dict[str, Kernel] = {}  # what that child knows
        self._closed = False
        self._offenders: set[str] = set()
        self.op, self.device, self.toolchain, self.driver_version, self.timing_method, self.launcher = (
            self._start()
        )

    def pool(self, variant: Variant) -> list[Kernel]:
        return pool_with(self.launcher, self.op, self.device, variant)

    def source_version(self, kernel: Kernel) -> str:
        return source_version(self.launcher, kernel, self.device)

    def build(self, kernels: Sequence[Kernel], jobs: int, progress: Progress | None = None) -> list[Build]:
        """Build in this process. The worker finds the binaries in the cache."""
        built = build_kernels(self.launcher, self.device, kernels, jobs, progress, self._compilers)
        return [build for build, _ in built]

    def measure(
        self, problem: Problem, kernels: Sequence[Kernel], timing: Timing, deadline: float | None = None
    ) -> list[Measurement]:
        self._ensure_started()
        try:
            return self._together(problem, kernels, timing, deadline)
        except DeviceError:
            # Launches are queued, so the error does not say whose fault it was.
            return self._one_by_one(problem, kernels, timing, deadline)

    def close(self) -> None:
        self._closed = True
        self._compilers.close()
        if child := self._child:
            child.close()

    def _together(
        self, problem: Problem, kernels: Sequence[Kernel], timing: Timing, deadline: float | None
    ) -> list[Measurement]:
        seconds = self._seconds_for(problem, len(kernels), timing)
        new = {kernel.name: kernel for kernel in kernels if self._sent.get(kernel.name) != kernel}
        self._sent |= new
        return self._call(seconds, worker.measure, problem, [k.name for k in kernels], new, timing, deadline)

    def _seconds_for(self, problem: Problem, kernels: int, timing: Timing) -> float:
        launch_seconds = _ROOFLINES_A_LAUNCH * roofline_us(self.op, self.device, problem) / 1e6
        launch_seconds = max(launch_seconds, self.least_launch_seconds)
        pair = self._limits.pair_seconds or _PAIR_SECONDS + launch_seconds * _SAMPLES * (1 + timing.warmup)
        # Most kernels need far less. If these need more, they are run one by one, and none is blamed.
        return min(pair + launch_seconds * max(kernels - 1, 0) * (1 + timing.warmup), _LONGEST_LIMIT)

    def _one_by_one(
        self, problem: Problem, kernels: Sequence[Kernel], timing: Timing, deadline: float | None
    ) -> list[Measurement]:
        """Measure kernels singly to find which one failed.

        Only a kernel that fails as the first in its worker is blamed: an earlier one may do the damage.
        """
        waiting = sorted(kernels, key=lambda kernel: kernel.name in self._offenders)
        results = []
        while waiting and (deadline is None or time.monotonic() < deadline):
            kernel = waiting.pop()
            if first := self._child is None:
                self._rehearse(problem, timing)
            try:
                results += self._together(problem, [kernel], timing, deadline)
            except DeviceError as error:
                if first and not self._closed:
                    self._offenders.add(kernel.name)
                    results.append(_blamed(kernel, error))
                else:
                    waiting.append(kernel)
        return results

    def _rehearse(self, problem: Problem, timing: Timing) -> None:
        self._ensure_started()
        reference_seconds = _SAMPLES * _ROOFLINES_A_LAUNCH * roofline_us(self.op, self.device, problem) / 1e6
        try:
            self._call(
                min(_SETUP_SECONDS + reference_seconds, _LONGEST_LIMIT), worker.rehearse, problem, timing
            )
        except ChildLostError as lost:
            if lost.killed and not self._closed:
                raise MemoryError(f"the worker {lost}") from None
            raise DeviceError(
                f"the worker {lost} on the reference for {problem}; run `tilepick doctor`"
            ) from None

    def _ensure_started(self) -> None:
        if self._child is None:
            self._start()

    def _start(self) -> Any:
        if self._closed:
            raise DeviceError("the worker was stopped")
        self._child, self._sent = Child(self._environment), {}
        try:
            return self._call(_SETUP_SECONDS, worker.start, self._opener)
        except MemoryError as error:
            raise DeviceError(f"the device is short of memory ({error}); see what else uses it") from None
        except ChildLostError as lost:
            raise DeviceError(
                f"the worker {lost} while it opened the device; run `tilepick doctor`"
            ) from None

    def _call(self, seconds: float, function: Callable[..., T], *arguments: Any) -> T:
        """Call the worker.

        After an error it is not used again: a GPU context stays broken until its process ends.
        """
        assert self._child
        try:
            return self._child.call(seconds, function, *arguments)
        except BaseException as error:
            if function is worker.start or not isinstance(error, MemoryError):
                self._child.kill()
                self._child = None
            raise


def _blamed(kernel: Kernel, error: DeviceError) -> Measurement:
    if isinstance(error, ChildLostError):
        return Measurement(kernel.name, "timeout" if error.hung else "crashed", f"it {error}", fatal=True)
    return Measurement(kernel.name, "crashed", str(error), fatal=True)
