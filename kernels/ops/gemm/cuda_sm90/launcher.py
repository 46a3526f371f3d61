"""Builds and launches the CUDA GEMM."""

from pathlib import Path
from typing import Any

from tilepick.devices.capabilities import Capability
from tilepick.devices.description import Device
from tilepick.dtypes import ITEM_BYTES, SCALED, element_dtype
from tilepick.formula import cdiv
from tilepick.kernel import Kernel
from tilepick.kernels.drivers import Call
from tilepick.kernels.harness.launcher import Workspace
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
from tilepick.kernels.toolchains.nvrtc import NvrtcRecipe
from tilepick.ops.gemm.cuda import MOST_SPLITS, CudaGemm
from tilepick.ops.gemm.problem import Gemm, contiguous_sizes, output_dtype

_SOURCE = Path(__file__).with_name("gemm.cu")
_TRAIT_MACROS = ("tile_m", "tile_n", "tile_k", "split_k", "cluster_m", "cluster_n", "persistent")
_PTX_TYPES = {"fp16": "f16", "bf16": "bf16", "fp8": "e4m3", "bf8": "e5m2"}
_SWIZZLES = {32: 1, 64: 2, 128: 3}  # CUtensorMapSwizzle, by the bytes in a line of the box


class CudaGemmLauncher:
    accepts = staticmethod(accepts)

    def recipe(self, kernel: Kernel, device: Device) -> NvrtcRecipe:
        g = CudaGemm.of(kernel.traits)
        item, (a, b, _) = ITEM_BYTES[g.dtype], contiguous_sizes(g.layout)
        producer_registers, consumer_registers = g.register_shares
        defines = {
            **{name.upper(): kernel.traits[name] for name in _TRAIT_MACROS},
            "SWAP_AB": g.swap,
            "CLUSTER_SIZE": g.cluster_m * g.cluster_n * g.split_k,
            "STAGES": g.num_stages,
            "CONSUMERS": g.consumers,
            "PING_PONG": g.pipeline == "pingpong",
            "ITEM_BYTES": item,
            "A_K_MAJOR": a == "k",
            "B_K_MAJOR": b == "k",
            "INPUTS_ALIGNED": all(kernel.traits[f"align_{size}"] * item % 16 == 0 for size in (a, b)),
            "OUTPUT_ALIGNED": g.align_n % 8 == 0,
            "BOX_WIDTH": g.box_width,
            "BOXES": g.boxes,
            "PRODUCER_REGISTERS": producer_registers,
            "CONSUMER_REGISTERS": consumer_registers,
            # Registers change hands only between whole warpgroups.
            "THREADS": 128 * g.consumers + (128 if producer_registers else 32),
            "SHARED_BYTES": g.shared_bytes,
            "BIAS": g.epilogue == "bias",
            "ROW_SCALES": g.dtype == "fp8_row",
            "BLOCK_SCALES": g.dtype == "fp8_block",
        }
        maps = [
            _tma_box(item, g.tile_m if a == "k" else 64, g.cluster_n),
            _tma_box(item, g.tile_n if b == "k" else 64, g.cluster_m),
        ]
        if g.persistent:
            maps.append(_tma_box(2, g.box_width) if g.swap else _tma_box(2, 64, line_bytes=2 * g.box_width))
        scales = "QQiiii" if g.dtype in SCALED else ""
        return NvrtcRecipe(
            _SOURCE,
            "gemm",
            parameters=("128s", "128s", "128s" if g.persistent else "Q", *"iiiiqqffQiiq", *scales),
            defines={name: int(value) for name, value in defines.items()}
            | {"OUTPUT_TYPE": f'"{_PTX_TYPES[output_dtype(g.dtype)]}"'},
            generated={"wgmma.generated.cuh": _wgmma(g, (b, a) if g.swap else (a, b))},
            tensor_maps=maps,
            overlaps=True,
            refusal=_refusal(g, device, maps),
        )

    def workspace(self, kernel: Kernel, problem: Gemm) -> Workspace:
        return Workspace()

    def bind(
        self,
        program: Program,
        kernel: Kernel,
        problem: Gemm,
        buffers: Buffers,
        epilogue: Epilogue | None = None,
        strides: Strides | None = None,
    ) -> Call:
        t, m, n, batch = kernel.traits, problem.m, problem.n, problem.batch
        epilogue, strides = epilogue or measured_epilogue(problem, buffers), strides or dense_strides(problem)
        a, b, c = placements(problem, buffers, strides)
        down, across = t["cluster_m"], t["cluster_n"]
        blocks = cdiv(m, t["tile_m"] * down) * cdiv(n, t["tile_n"] * across) * batch * down * across
        output: int | bytes = buffers["c"]
        if t["persistent"]:
            blocks = min(blocks, program.resident_blocks // (down * across) * down * across)
            output = program.tensor_map(2, c)
        inputs = program.tensor_map(0, a), program.tensor_map(1, b)
        sizes = m, n, problem.k, batch, strides.c, strides.c_batch
        return program.bind(
            blocks * t["split_k"], *inputs, output, *sizes, *epilogue, *scale_arguments(buffers, strides)
        )


def _refusal(g: CudaGemm, device: Device, maps: list[dict[str, Any]]) -> str | None:
    """The limits that the source does not assert, since they are the launch's."""
    limits = {
        "it needs an sm_90 GPU, for WGMMA": device.has(Capability.WGMMA),
        "warps multiply in groups of 4": g.num_warps % 4 == 0,
        f"a cluster holds at most {MOST_SPLITS} splits": g.split_k <= MOST_SPLITS,
        "TMA moves at most 256 lines at a time": all(m["block_size"][1] <= 256 for m in maps),
    }
    return next((why for why, holds in limits.items() if not holds), None)


def _tma_box(item: int, lines: int, receivers: int = 1, line_bytes: int = 128) -> dict[str, Any]:
    size = [1, lines // receivers, line_bytes // item]
    return {"elem_size": item, "block_size": size, "swizzle": _SWIZZLES[line_bytes]}


def _wgmma(g: CudaGemm, contiguous: tuple[str, str]) -> str:
    """The instruction as a function. C++ cannot write an operand list of any length."""
    count, kind, item = g.mma_n // 2, _PTX_TYPES[element_dtype(g.dtype)], ITEM_BYTES[g.dtype]
    registers = ", ".join(f"%{index}" for index in range(count))
    accum = ", ".join(f'"+f"(accum[{index}])' for index in range(count))
    transposes = "".join(f", {int(size != 'k')}" for size in contiguous) if item == 2 else ""
    return f"""
inline void wgmma(float (&accum)[{count}], unsigned long long a, unsigned long long b, int scale_d) {{
    asm volatile(
        "{{ .reg .pred add; setp.ne.b32 add, %{count + 2}, 0;"
        "wgmma.mma_async.sync.aligned.m64n{g.mma_n}k{32 // item}.f32.{kind}.{kind}"
        " {{{registers}}}, %{count}, %{count + 1}, add, 1, 1{transposes}; }}"
        : {accum} : "l"(a), "l"(b), "r"(scale_d));
}}
"""


LAUNCHER = CudaGemmLauncher()
