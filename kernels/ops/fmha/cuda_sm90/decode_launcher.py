"""Builds and launches the CUDA decode kernel."""

from collections.abc import Sequence
from pathlib import Path

from tilepick.devices.capabilities import Capability
from tilepick.devices.description import Device
from tilepick.dtypes import ITEM_BYTES
from tilepick.kernel import Kernel
from tilepick.kernels.drivers import Call
from tilepick.kernels.harness.launcher import Workspace
from tilepick.kernels.harness.operands import Buffers
from tilepick.kernels.harness.program import Program
from tilepick.kernels.ops.fmha.cuda_sm90.scales import softmax_scales
from tilepick.kernels.ops.fmha.operands import (
    OPERANDS,
    Strides,
    are_aligned,
    dense_strides,
    key_ranges,
    measuring_scale,
    rows_fit,
    split_workspace,
)
from tilepick.kernels.ops.hopper.arguments import NO_L2_POLICY, divisor, l2_policy
from tilepick.kernels.ops.hopper.wgmma import PTX_TYPES
from tilepick.kernels.toolchains.nvrtc import NvrtcRecipe
from tilepick.ops.fmha.cuda import ALIGN
from tilepick.ops.fmha.decode import PADDING, TILE_ROWS, DecodeAttention
from tilepick.ops.fmha.geometry import split_count, tile_count
from tilepick.ops.fmha.problem import Attention

_SOURCE = Path(__file__).with_name("decode.cu")
_SIZES = ("tile_m", "tile_n", "tile_d", "tile_v", "num_warps", "num_stages")


class DecodeLauncher:
    def recipe(self, kernel: Kernel, device: Device, ranges: bool = False) -> NvrtcRecipe:
        """Kernels that differ only in `split_blocks` share a binary. Key ranges take another."""
        a = DecodeAttention(str(kernel.traits["dtype"]), *(int(kernel.traits[name]) for name in _SIZES))
        return NvrtcRecipe(
            _SOURCE,
            "decode",
            parameters=(*["12s"] * 5, *"iiiiiQQQQ", *"q" * 12, *"QqqQQQffff"),
            defines={
                "OUTPUT_TYPE": f'"{PTX_TYPES[a.dtype]}"',
                "RANGES": int(ranges),
                "TILE_N": a.tile_n // a.num_warps,
                "TILE_D": a.tile_d,
                "TILE_V": a.tile_v,
                "STAGES": a.num_stages,
                "THREADS": 32 * a.num_warps,
                "SHARED_BYTES": a.shared_bytes,
            },
            overlaps=True,
            refusal=_refusal(a, device),
        )

    def workspace(self, kernel: Kernel, problem: Attention) -> Workspace:
        return split_workspace(kernel, problem, PADDING)

    def accepts(self, kernel: Kernel, problem: Attention, strides: Sequence[Strides]) -> bool:
        return are_aligned(strides, ALIGN) and rows_fit(strides)

    def bind(
        self,
        program: Program,
        kernel: Kernel,
        problem: Attention,
        buffers: Buffers,
        scale: float | None = None,
        strides: Sequence[Strides] | None = None,
    ) -> Call:
        """`scale` must be positive. It defaults to the oracle's. The strides of key ranges come last."""
        p, strides = problem, strides or dense_strides(problem)
        tiles, splits = tile_count(p, kernel.traits), split_count(p, kernel.traits)
        streams = p.batch * p.kv_heads
        size = streams * p.seqlen_k * (p.head_dim + p.v_dim) * ITEM_BYTES[p.dtype]
        # A stream's further tiles would read K and V again.
        policy = l2_policy(size) if tiles == streams else NO_L2_POLICY
        return program.bind(
            tiles * splits,
            *map(divisor, (tiles, tiles // streams, p.kv_heads, p.heads // p.kv_heads, splits)),
            *(p.seqlen_q, p.seqlen_k, p.head_dim, p.v_dim, p.diagonal, *buffers.of(*OPERANDS)),
            *(stride for tensor in strides[:4] for stride in tensor),
            *(*key_ranges(buffers, strides), policy, buffers.scratch, buffers.counters),
            *softmax_scales(scale or measuring_scale(p)),
        )


def _refusal(a: DecodeAttention, device: Device) -> str | None:
    """The limits that the source does not assert, since they are the launch's."""
    limits = {
        "it needs an sm_90 GPU": device.has(Capability.WGMMA),
        f"a tile has {TILE_ROWS} rows": a.tile_m == TILE_ROWS,
        "each warp takes 16, 32 or 64 of a step's keys": a.tile_n / a.num_warps in (16, 32, 64),
    }
    return next((why for why, holds in limits.items() if not holds), None)


LAUNCHER = DecodeLauncher()
