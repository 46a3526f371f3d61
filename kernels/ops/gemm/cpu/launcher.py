"""Builds and launches the C GEMM."""

from pathlib import Path

from tilepick.devices.description import Device
from tilepick.kernel import Kernel
from tilepick.kernels.drivers import Call
from tilepick.kernels.harness.launcher import Launcher, Workspace
from tilepick.kernels.harness.operands import Buffers
from tilepick.kernels.harness.program import Program
from tilepick.kernels.ops.gemm.operands import Epilogue, Strides, dense_strides, measured_epilogue
from tilepick.kernels.toolchains.c import CRecipe
from tilepick.ops.gemm.problem import ACTIVATIONS, Gemm

_UP_SIDE = 1024  # SwiGLU keeps this many rows and columns of the up projection at a time
_HERE = Path(__file__).parent
_SIZE_TRAITS = ("tile_m", "tile_n", "tile_k", "block_m", "block_n", "vector_width")


def _variant_defines(layout: str, epilogue: str) -> dict[str, int]:
    """One binary serves with and without a bias."""
    flags = {"A_ROW_MAJOR": layout[0] == "r", "B_ROW_MAJOR": layout[1] == "r"}
    flags |= {activation.upper(): epilogue == activation for activation in ACTIVATIONS}
    return {name: int(flag) for name, flag in flags.items()}


class CpuGemmLauncher:
    def recipe(self, kernel: Kernel, device: Device) -> CRecipe:
        t = kernel.traits
        defines = {name.upper(): t[name] for name in _SIZE_TRAITS} | {
            t["pipeline"].upper(): 1,
            "UP_SIDE": _UP_SIDE,
        }
        defines |= _variant_defines(t["layout"], t.get("epilogue", "none"))
        return CRecipe(_HERE / "kernel.c", "gemm", "QQQQqqqqffQqqq", defines)

    def workspace(self, kernel: Kernel, problem: Gemm) -> Workspace:
        """Panels of A and B. The last panel of a block is whole, even if the block is not."""
        t = kernel.traits
        sides = t["block_m"] + t["tile_m"] + t["block_n"] + t["tile_n"]
        if problem.epilogue == "swiglu":
            return Workspace(4 * (t["tile_k"] * sides + _UP_SIDE**2))
        return Workspace(0 if t["pipeline"] == "dot" else 4 * t["tile_k"] * sides)

    def accepts(self, kernel: Kernel, problem: Gemm, strides: Strides) -> bool:
        return strides == dense_strides(problem)

    def bind(
        self,
        program: Program,
        kernel: Kernel,
        problem: Gemm,
        buffers: Buffers,
        epilogue: Epilogue | None = None,
        strides: Strides | None = None,
    ) -> Call:
        epilogue = epilogue or measured_epilogue(problem, buffers)
        return program.bind(1, *buffers.of("a", "b", "c"), buffers.scratch, *problem.sizes, *epilogue)

    def reference_recipe(self, problem: Gemm, device: Device) -> CRecipe:
        defines = _variant_defines(problem.layout, problem.epilogue)
        return CRecipe(_HERE / "reference.c", "reference", "QQQqqqqfQ", defines)

    def bind_reference(self, program: Program, problem: Gemm, buffers: Buffers) -> Call:
        epilogue = measured_epilogue(problem, buffers)
        return program.bind(1, *buffers.of("a", "b", "c"), *problem.sizes, epilogue.alpha, epilogue.bias)


LAUNCHER: Launcher = CpuGemmLauncher()
