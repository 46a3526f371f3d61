"""The CUDA GEMM's grid, which schedule.cuh shares the tiles out over."""

from math import isqrt

from tilepick.dtypes import ITEM_BYTES
from tilepick.formula import cdiv
from tilepick.kernels.harness.launcher import Workspace
from tilepick.kernels.harness.program import Program
from tilepick.ops.estimate import block_slots
from tilepick.ops.gemm.cuda import CudaGemm
from tilepick.ops.gemm.problem import Gemm

# One for each multiprocessor of a whole Hopper chip.
_MOST_STREAM_K_BLOCKS = 144


def grid_blocks(g: CudaGemm, p: Gemm, program: Program) -> int:
    if not g.persistent:
        return _tiles(g, p) * g.cluster_blocks
    device = program.driver.device
    resident = 1 if g.stream_k else program.resident_blocks // device.compute_units
    clusters = int(block_slots(device, resident, g.cluster_blocks)) // g.cluster_blocks
    return min(max(clusters, 1), _stream_k_workers(g, p) if g.stream_k else _tiles(g, p)) * g.cluster_blocks


def stream_k_workspace(g: CudaGemm, p: Gemm) -> Workspace:
    """A tile of fp32 sums, and a flag, for each block."""
    most = _stream_k_workers(g, p) * g.cluster_blocks
    return Workspace(4 * g.tile_m * g.tile_n * most, 4 * most)


def _tiles(g: CudaGemm, p: Gemm) -> int:
    """Those of a cluster count as one."""
    return cdiv(p.m, g.tile_m * g.cluster_m) * cdiv(p.n, g.tile_n * g.cluster_n) * p.batch


def _stream_k_workers(g: CudaGemm, p: Gemm) -> int:
    """The most clusters worth having: more of them load less each, but leave a tile's owner more to add."""
    loaded, added = (g.tile_m + g.tile_n) * p.k * ITEM_BYTES[g.dtype], 4 * g.tile_m * g.tile_n
    sharers = min(max(isqrt(loaded // added), 1), cdiv(p.k, g.tile_k))
    return min(_tiles(g, p) * sharers, _MOST_STREAM_K_BLOCKS // g.cluster_blocks)
