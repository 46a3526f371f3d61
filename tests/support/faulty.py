"""The real harness on the CPU, given kernels that really are faulty."""

from dataclasses import replace
from functools import partial

from support import SUPPORT
from support.gemm import GEMM
from tilepick import Kernel
from tilepick.kernels.backends import open_runner
from tilepick.kernels.backends.cpu import CpuTools
from tilepick.kernels.drivers.host import HostDriver
from tilepick.kernels.harness.driver_runner import DriverRunner
from tilepick.kernels.ops.fmha.cpu.launcher import CpuAttentionLauncher
from tilepick.kernels.ops.gemm.cpu.launcher import CpuGemmLauncher
from tilepick.kernels.toolchains.c import CRecipe
from tilepick.kernels.workers.supervised import Limits, SupervisedRunner

# In the order of the enum in faulty_gemm.c.
FAULTS = [
    "correct",
    "half",
    "past_the_end",
    "slightly_wrong",
    "last_term_lost",
    "adds_to_output",
    "uncompilable",
]
# These go on from there. Most would take the tests' own process down, and run in a worker only.
KERNELS = [
    *FAULTS,
    "segfault",
    "aborts",
    "endless",
    "killed",
    "faults_when_timed",
    "poisons",
    "sensitive",
    "talks",
    "slows_down",
    "flaky",
]


class FaultyLauncher(CpuGemmLauncher):
    def __init__(self, reference):
        self._reference = reference

    def recipe(self, kernel, device):
        return CRecipe(
            SUPPORT / "faulty_gemm.c", "gemm", "QQQQqqqqffQqqq", {"FAULT": KERNELS.index(kernel.name)}
        )

    def reference_recipe(self, problem, device):
        recipe = super().reference_recipe(problem, device)
        if self._reference is None:
            return recipe
        defines = {"FAULT": FAULTS.index(self._reference)}
        return replace(recipe, file=SUPPORT / "faulty_gemm.c", defines=defines)


class FaultyRunner(DriverRunner):
    def __init__(self, names=FAULTS, reference=None, driver=None):
        super().__init__(GEMM, FaultyLauncher(reference), driver or HostDriver(), CpuTools, "cc")
        self._names = names

    def pool(self, variant):
        return [Kernel(name) for name in self._names]


class SupervisedFaultyRunner(SupervisedRunner):
    def __init__(self, names, reference=None, **limits):
        super().__init__(partial(FaultyRunner, names, reference), Limits(**limits))
        self._names = names

    pool = FaultyRunner.pool


class UnmaskedLauncher(CpuAttentionLauncher):
    def bind(self, program, kernel, problem, buffers):
        return super().bind(program, kernel, replace(problem, mask="none"), buffers)


def open_without_the_mask(op, backend):
    runner = open_runner(op, backend)
    runner.launcher = UnmaskedLauncher()
    return runner
