"""The Runner of tilepick's own kernels: any op and backend, run through a Driver."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from tilepick.devices.description import Device
from tilepick.kernel import Kernel
from tilepick.kernels.drivers import Driver
from tilepick.kernels.harness.launcher import Launcher, Oracle, Tools
from tilepick.kernels.harness.launcher_lookup import source_version
from tilepick.kernels.harness.program import Program
from tilepick.kernels.harness.trial import Bind, Trial
from tilepick.kernels.harness.workbench import Workbench
from tilepick.kernels.measuring.race import ROUNDS, THRIFTY_ROUNDS
from tilepick.kernels.runner import CHAIN, NETWORK, Build, Measurement, Progress, Runner, Timing
from tilepick.kernels.toolchains.binary import Binary
from tilepick.kernels.toolchains.cache import build_all, build_one
from tilepick.kernels.toolchains.compilers import Compilers
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant


def pool_with(launcher: Launcher, op: Op, device: Device, variant: Variant) -> list[Kernel]:
    """The op's own kernels, and any that the launcher adds to them."""
    own = op.pool(device, variant)
    return own + launcher.extra_kernels(variant) if own and hasattr(launcher, "extra_kernels") else own


def build_kernels(
    launcher: Launcher,
    device: Device,
    kernels: Sequence[Kernel],
    jobs: int,
    progress: Progress | None = None,
    compilers: Compilers | None = None,
) -> list[tuple[Build, Binary | None]]:
    """Builds for a device that need not be present."""
    recipes = [launcher.recipe(kernel, device) for kernel in kernels]
    built: list[tuple[Build, Binary | None]] = []
    for kernel, binary in zip(kernels, build_all(recipes, device, jobs, progress, compilers), strict=True):
        source = source_version(launcher, kernel, device)
        if isinstance(binary, str):
            built.append((Build(kernel, "build_failed", binary, source=source), None))
        elif binary.shared_bytes > device.shared_bytes:
            # The compiler does not check this; the launch would fail.
            reason = f"it needs {binary.shared_bytes} bytes of shared memory, of {device.shared_bytes}"
            built.append((Build(kernel, "unsupported", reason, binary.resources, source), None))
        else:
            built.append((Build(kernel, resources=binary.resources, source=source), binary))
    return built


class DriverRunner(Runner):
    def __init__(
        self, op: Op, launcher: Launcher, driver: Driver, tools: Callable[[Driver], Tools], toolchain: str
    ) -> None:
        self.op, self.launcher, self.driver, self.toolchain = op, launcher, driver, toolchain
        self.device, self.driver_version = driver.device, driver.version
        self._oracle: Oracle = op.oracle
        self._bench = Workbench(driver, tools(driver))
        self.timing_method: str | None = NETWORK if self._bench.stopwatch.spacer else CHAIN
        self._programs: dict[str, Program] = {}

    def pool(self, variant: Variant) -> list[Kernel]:
        return pool_with(self.launcher, self.op, self.device, variant)

    def source_version(self, kernel: Kernel) -> str:
        return source_version(self.launcher, kernel, self.device)

    def build(self, kernels: Sequence[Kernel], jobs: int, progress: Progress | None = None) -> list[Build]:
        built = build_kernels(self.launcher, self.device, kernels, jobs, progress)
        for build, binary in built:
            if binary:
                self.load(build.kernel, binary)
        return [build for build, _ in built]

    def load(self, kernel: Kernel, binary: Binary) -> None:
        if kernel.name not in self._programs:
            self._programs[kernel.name] = Program(self.driver, binary)

    def program(self, kernel: Kernel) -> Program:
        """A kernel that has been built, here or by another process."""
        if kernel.name not in self._programs:
            self.load(kernel, build_one(self.launcher.recipe(kernel, self.device), self.device))
        return self._programs[kernel.name]

    def measure(
        self, problem: Problem, kernels: Sequence[Kernel], timing: Timing, deadline: float | None = None
    ) -> list[Measurement]:
        refusals = {kernel.name: kernel.refusal(problem) for kernel in kernels}
        refused = [Measurement(name, "unsupported", why) for name, why in refusals.items() if why]
        binds: dict[str, Bind] = {
            kernel.name: partial(self.launcher.bind, self.program(kernel), kernel, problem)
            for kernel in kernels
            if not refusals[kernel.name]
        }
        if not binds:
            return refused
        trial = self._trial(problem, timing)
        # Under a budget more problems are worth more than exact losers. A CPU is too noisy for that.
        rounds = THRIFTY_ROUNDS if deadline is not None and self.device.vendor != "cpu" else ROUNDS
        try:
            return refused + trial.measure(binds, deadline, self._baselines(kernels), rounds)
        finally:
            trial.close()

    def _baselines(self, kernels: Sequence[Kernel]) -> dict[str, float]:
        """The kernels that others are compared with, and by what factor each may exceed the tolerance."""
        return {}

    def rehearse(self, problem: Problem, timing: Timing) -> None:
        """All that `measure` does before it runs the first kernel. No kernel is to blame if this fails."""
        with closing(self._trial(problem, timing)) as trial:
            trial.comparisons(0)  # not launched: binding them is what builds them

    def _trial(self, problem: Problem, timing: Timing) -> Trial:
        """Raises MemoryError for a problem that the device cannot hold."""
        try:
            trial = Trial(self._bench, self._oracle, problem, timing)
        except MemoryError:
            self._bench.release_problem_memory()
            trial = Trial(self._bench, self._oracle, problem, timing)
        recipe = self.launcher.reference_recipe(problem, self.device)
        if repr(recipe) not in self._programs:
            self._programs[repr(recipe)] = Program(self.driver, build_one(recipe, self.device))
        trial.compute_reference(partial(self.launcher.bind_reference, self._programs[repr(recipe)], problem))
        return trial

    def close(self) -> None:
        try:
            self._bench.close()
        finally:
            self.driver.close()
