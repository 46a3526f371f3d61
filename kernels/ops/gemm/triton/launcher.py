"""Builds and launches the Triton GEMM."""

from typing import Any

from tilepick.devices.capabilities import Capability
from tilepick.devices.description import Device
from tilepick.dtypes import ITEM_BYTES, SCALE_BLOCK, element_dtype
from tilepick.formula import cdiv
from tilepick.kernel import Kernel
from tilepick.kernels.drivers import Call, Placement
from tilepick.kernels.harness.launcher import Launcher, Workspace
from tilepick.kernels.harness.operands import Buffers
from tilepick.kernels.harness.program import Program
from tilepick.kernels.ops.gemm.operands import (
    Epilogue,
    Strides,
    accepts,
    dense_strides,
    measured_epilogue,
    placements,
    scale_arguments,
)
from tilepick.kernels.toolchains.triton import TritonRecipe, triton_dtype
from tilepick.ops.amd_tuning import amd_options
from tilepick.ops.gemm.problem import Gemm, contiguous_sizes, output_columns, output_dtype

_STORE_ELEMENTS = 8192
_REFERENCE_TILE = 64
_SCALING = {"fp8_row": 1, "fp8_block": SCALE_BLOCK}
_SCALE_POINTERS = ("scale_a", "scale_b")
_SCALE_STRIDES = ("scale_a_row", "scale_a_depth", "scale_b_column", "scale_b_depth")


class TritonGemmLauncher:
    accepts = staticmethod(accepts)

    def recipe(self, kernel: Kernel, device: Device) -> TritonRecipe:
        t, epilogue = kernel.traits, kernel.traits.get("epilogue", "none")
        tile_m, tile_n, tile_k = t["tile_m"], t["tile_n"], t["tile_k"]
        store_n = min(output_columns(tile_n, epilogue), _STORE_ELEMENTS // tile_m)
        a_along_k, b_along_k = (size == "k" for size in contiguous_sizes(t["layout"])[:2])
        element, result = triton_dtype(element_dtype(t["dtype"]), device), output_dtype(t["dtype"])
        tensors = {"a": f"*{element}", "b": f"*{element}", "c": f"*{result}"}
        if t["pipeline"] == "tma":
            tensors["a"] = _descriptor(element, *(tile_m, tile_k)[:: 1 if a_along_k else -1])
            tensors["b"] = _descriptor(element, *(tile_n, tile_k)[:: 1 if b_along_k else -1])
            if epilogue == "swiglu":
                tensors["b"] = _descriptor(element, 2, tile_n // 2, tile_k)
            if t["persistent"]:
                tensors["c"] = _descriptor(result, tile_m, store_n)
        index = f"i{t['index_bits']}"
        scale_signature, scale_constants = _scale_parameters(t["dtype"])
        signature = {
            **tensors,
            **{"partials": "*fp32", "arrivals": "*i32"},
            **dict.fromkeys(("m", "n", "k", "batch", "a_stride", "b_stride", "c_stride"), index),
            **dict.fromkeys(("a_batch", "b_batch", "c_batch"), "i64"),
            **{"alpha": "fp32", "beta": "fp32", "bias": f"*{result}"},
            **{"bias_m": index, "bias_n": index, "bias_batch": "i64"},
            **scale_signature,
        }
        multiples = {size: t[f"align_{size}"] for size in "mnk"} | {"bias": 1}
        for tensor, size in zip("abc", contiguous_sizes(t["layout"]), strict=True):
            multiples[f"{tensor}_stride"] = multiples[f"{tensor}_batch"] = multiples[size]
        constants = {
            "TILE_M": tile_m,
            "TILE_N": tile_n,
            "TILE_K": tile_k,
            "STORE_N": store_n,
            "SPLIT_K": t["split_k"],
            "A_ALONG_K": a_along_k,
            "B_ALONG_K": b_along_k,
            "TMA": t["pipeline"] == "tma",
            "PERSISTENT": t["persistent"],
            "SWAP": t["swap"],
            # Hopper sums 8-bit products in about 14 bits; this moves the sum to fp32 before it drifts.
            "PRECISE_EVERY": min(tile_k, 128) if ITEM_BYTES[t["dtype"]] == 1 else 0,
            "EPILOGUE": epilogue,
            **scale_constants,
            "OVERLAP": device.has(Capability.DEPENDENT_LAUNCH),
        }
        options = {"num_warps": t["num_warps"], "num_stages": t["num_stages"], **amd_options(t)}
        options |= {"launch_pdl": True} if constants["OVERLAP"] else {}
        return TritonRecipe(f"{__package__}.kernel", "gemm", signature, constants, multiples, options)

    def workspace(self, kernel: Kernel, problem: Gemm) -> Workspace:
        t = kernel.traits
        if t["split_k"] == 1:
            return Workspace()
        tiles = cdiv(problem.m, t["tile_m"]) * cdiv(problem.n, t["tile_n"]) * problem.batch
        return Workspace(4 * tiles * t["split_k"] * t["tile_m"] * t["tile_n"], 4 * tiles)

    def bind(
        self,
        program: Program,
        kernel: Kernel,
        problem: Gemm,
        buffers: Buffers,
        epilogue: Epilogue | None = None,
        strides: Strides | None = None,
    ) -> Call:
        t, m, n, k, batch = kernel.traits, problem.m, problem.n, problem.k, problem.batch
        epilogue, strides = epilogue or measured_epilogue(problem, buffers), strides or dense_strides(problem)
        tensors: list[Any] = buffers.of("a", "b", "c")
        if t["pipeline"] == "tma":
            a, b, c = placements(problem, buffers, strides)
            if problem.epilogue == "swiglu":
                b = Placement(
                    b.address, (batch, 2, n // 2, k), (strides.b_batch, n // 2 * strides.b, strides.b, 1)
                )
            output = program.descriptor(2, c) if t["persistent"] else (buffers["c"],)
            tensors = [*program.descriptor(0, a), *program.descriptor(1, b), *output]
        blocks = cdiv(m, t["tile_m"]) * cdiv(n, t["tile_n"]) * batch * t["split_k"]
        if t["persistent"]:
            blocks = min(blocks, program.resident_blocks)
        workspace = (buffers.scratch, buffers.counters)
        sizes = (m, output_columns(n, problem.epilogue), k, batch, *strides.of_matrices)
        return program.bind(
            blocks, *tensors, *workspace, *sizes, *epilogue, *scale_arguments(buffers, strides)
        )

    def reference_recipe(self, problem: Gemm, device: Device) -> TritonRecipe:
        element = f"*{triton_dtype(element_dtype(problem.dtype), device)}"
        integers = dict.fromkeys(("m", "n", "k", "a_row", "a_depth", "b_depth", "b_column"), "i64")
        epilogue = {"alpha": "fp32", "bias": f"*{output_dtype(problem.dtype)}"}
        scale_signature, scale_constants = _scale_parameters(problem.dtype)
        return TritonRecipe(
            f"{__package__}.reference",
            "reference",
            signature={"a": element, "b": element, "c": "*fp32", **integers, **epilogue, **scale_signature},
            constants={"EPILOGUE": problem.epilogue, "TILE": _REFERENCE_TILE, "DEPTH": 32, **scale_constants},
            options={"num_warps": 8, "num_stages": 1},
        )

    def bind_reference(self, program: Program, problem: Gemm, buffers: Buffers) -> Call:
        m, n, k, batch = problem.sizes
        a_steps = (k, 1) if problem.layout[0] == "r" else (1, m)
        b_steps = (n, 1) if problem.layout[1] == "r" else (1, k)
        width, epilogue = output_columns(n, problem.epilogue), measured_epilogue(problem, buffers)
        blocks = cdiv(m, _REFERENCE_TILE) * cdiv(width, _REFERENCE_TILE) * batch
        scales = scale_arguments(buffers, dense_strides(problem))
        arguments = (m, width, k, *a_steps, *b_steps, epilogue.alpha, epilogue.bias, *scales)
        return program.bind(blocks, *buffers.of("a", "b", "c"), *arguments)


def _scale_parameters(dtype: str) -> tuple[dict[str, str], dict[str, int]]:
    """Arguments and constants. A kernel with no scales takes no arguments for them."""
    if dtype not in _SCALING:
        return {}, dict.fromkeys((*_SCALE_POINTERS, *_SCALE_STRIDES, "SCALING"), 0)
    signature = dict.fromkeys(_SCALE_POINTERS, "*fp32") | dict.fromkeys(_SCALE_STRIDES, "i32")
    return signature, {"SCALING": _SCALING[dtype]}


def _descriptor(dtype: str, *sides: int) -> str:
    return f"tensordesc<{dtype}{[1, *sides]}>"


LAUNCHER: Launcher = TritonGemmLauncher()
