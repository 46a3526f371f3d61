"""Which configurations of the Triton GEMM are worth building for NVIDIA's chips up to Hopper."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tilepick.devices.capabilities import Capability
from tilepick.devices.description import Device
from tilepick.dtypes import ITEM_BYTES, SCALE_BLOCK
from tilepick.kernel import Kernel
from tilepick.ops.gemm import cuda_pool
from tilepick.ops.gemm.cuda import MOST_CLUSTER_BLOCKS
from tilepick.ops.gemm.problem import contiguous_sizes, output_dtype
from tilepick.ops.gemm.triton import TritonGemm


class Tile(NamedTuple):
    m: int
    n: int
    k_bytes: int  # depth in bytes, so that 8-bit and 16-bit kernels use the same shared memory
    warps: int
    stages: int
    splits: tuple[int, ...] = (1,)
    swap: bool = False
    persistent: bool = False


class Tiles(NamedTuple):
    """The tiles for each degree of alignment."""

    aligned: tuple[Tile, ...]
    ragged_output: tuple[Tile, ...]
    narrow_loads: tuple[Tile, ...]
    tma: tuple[Tile, ...] = ()


# Short tiles stream the weights, so they are deep and come with split-K. Large ones feed the matrix units.
_POINTER = (
    Tile(16, 16, 128, 2, 3),
    Tile(16, 16, 512, 2, 5, (1, 2, 4, 8, 16)),
    Tile(16, 32, 128, 2, 4),
    Tile(16, 32, 256, 2, 6, (1, 2, 4, 8, 16, 32)),
    Tile(16, 32, 512, 4, 5, (1, 2, 3, 4, 8)),
    Tile(16, 64, 128, 4, 4),
    Tile(16, 64, 256, 4, 5, (1, 2, 3, 4, 8, 16)),
    Tile(16, 64, 512, 4, 4, (1, 2)),
    Tile(16, 128, 256, 4, 4, (1, 2, 4)),
    Tile(32, 16, 512, 2, 5, (1, 4)),
    Tile(32, 32, 128, 4, 3),
    Tile(32, 32, 256, 4, 6, (1, 2, 4, 8, 16)),
    Tile(32, 32, 512, 4, 5, (1, 2, 4)),
    Tile(32, 64, 128, 4, 4),
    Tile(32, 64, 256, 4, 5, (1, 2, 4, 8)),
    Tile(64, 16, 256, 4, 6, (1, 4)),
    Tile(64, 32, 128, 4, 4),
    Tile(64, 32, 256, 4, 6, (1, 2, 4, 8)),
    Tile(64, 64, 64, 4, 3),
    Tile(64, 64, 128, 4, 4),
    Tile(64, 64, 256, 4, 5, (1, 2, 4)),
    Tile(64, 128, 64, 4, 3),
    Tile(64, 128, 128, 4, 4, (1, 2)),
    Tile(128, 64, 128, 4, 4),
    Tile(128, 128, 64, 4, 4),
    Tile(128, 128, 64, 8, 3),
    Tile(128, 128, 128, 8, 3),
    Tile(128, 128, 128, 8, 5, (1, 2)),
    Tile(128, 256, 128, 8, 3),
    Tile(128, 256, 128, 8, 4),
    Tile(256, 128, 128, 8, 3),
)
_TMA = (
    Tile(16, 64, 256, 4, 5, (1, 2, 3, 4, 6, 8, 16), swap=True),
    Tile(16, 64, 512, 4, 5, (1, 2, 4), swap=True),
    Tile(16, 128, 256, 4, 5, (1, 2, 4), swap=True),
    Tile(32, 64, 256, 4, 4, (1, 2, 3, 4, 8), swap=True),
    Tile(32, 64, 256, 4, 8, (1, 2, 4), swap=True),
    Tile(32, 128, 256, 4, 5, (1, 2, 4), swap=True),
    Tile(64, 16, 512, 4, 5, (1, 2, 4, 8)),
    Tile(64, 32, 256, 4, 8, (1, 2, 3, 4, 8, 16)),
    Tile(64, 64, 128, 4, 4),
    Tile(64, 64, 128, 4, 6, (1, 2, 4)),
    Tile(64, 64, 256, 4, 6, (1, 2, 3, 4, 6, 8, 16)),
    Tile(64, 128, 128, 4, 4, (1, 2)),
    Tile(64, 128, 128, 4, 8, (1, 2, 3, 4, 8)),
    Tile(64, 128, 256, 4, 4),
    Tile(64, 256, 128, 4, 5),
    Tile(128, 32, 256, 4, 5, (1, 2)),
    Tile(128, 64, 128, 4, 4, (1, 2)),
    Tile(128, 64, 128, 4, 8, (1, 2, 4)),
    Tile(128, 64, 256, 8, 4),
    Tile(128, 128, 128, 4, 3),
    Tile(128, 128, 128, 8, 3),
    Tile(128, 128, 128, 4, 6),
    Tile(128, 128, 128, 8, 6, (1, 2, 3, 4, 8)),
    Tile(128, 256, 128, 8, 4, (1, 2)),
    Tile(256, 64, 128, 8, 5),
    Tile(256, 128, 128, 8, 4),
    Tile(64, 64, 128, 4, 4, persistent=True),
    Tile(64, 128, 128, 4, 4, persistent=True),
    Tile(64, 256, 128, 4, 4, persistent=True),
    Tile(128, 64, 128, 4, 4, persistent=True),
    Tile(128, 128, 64, 4, 5, persistent=True),
    Tile(128, 128, 128, 4, 5, persistent=True),
    Tile(128, 128, 128, 8, 6, persistent=True),
    Tile(128, 256, 128, 8, 3, persistent=True),
    Tile(128, 256, 128, 8, 4, persistent=True),
    Tile(256, 128, 128, 8, 4, persistent=True),
)
# Inputs are aligned but rows of C are not, as with an odd vocabulary size.
_RAGGED_OUTPUT = (
    Tile(16, 16, 512, 2, 5, (1, 8)),
    Tile(16, 32, 256, 2, 6, (1, 4)),
    Tile(16, 64, 256, 4, 5, (1, 2)),
    Tile(32, 32, 256, 4, 6, (1, 4)),
    Tile(64, 32, 256, 4, 6, (1, 4)),
    Tile(64, 64, 128, 4, 6),
    Tile(64, 128, 128, 4, 4),
    Tile(128, 128, 128, 8, 3),
    Tile(128, 256, 128, 8, 4),
)
# Narrow loads pass through registers, which favours smaller and shallower tiles.
_NARROW_LOADS = (
    Tile(16, 16, 256, 4, 3, (1, 8, 32)),
    Tile(16, 64, 128, 4, 3, (1, 4, 16)),
    Tile(32, 32, 128, 4, 3, (1, 4)),
    Tile(32, 64, 128, 4, 3, (8,)),
    Tile(64, 64, 64, 4, 3, (1, 4, 16)),
    Tile(64, 64, 128, 8, 3, (1, 4)),
    Tile(64, 128, 64, 4, 3),
    Tile(128, 128, 64, 8, 3, (1, 4)),
)
# With 64-bit sizes and a fixed grid, this one runs every problem.
_ANY_SIZE = Tile(64, 64, 64, 4, 2, persistent=True)
POINTER_TILES = Tiles(_POINTER, _RAGGED_OUTPUT, _NARROW_LOADS)


def pool(device: Device, dtype: str, layout: str, epilogue: str) -> list[Kernel]:
    table = POINTER_TILES._replace(tma=_TMA) if device.has(Capability.TMA) else POINTER_TILES
    configs = [
        config for config in configurations(table, dtype, layout, epilogue) if _plausible(config, device)
    ]
    if cuda_pool.covers(device, dtype, layout):
        configs = [config for config in configs if not _outclassed(config)]
    return [config.kernel() for config in configs]


def configurations(table: Tiles, dtype: str, layout: str, epilogue: str) -> list[TritonGemm]:
    if ITEM_BYTES[dtype] > 2 or dtype == "int8":
        return []
    return [replace(config, epilogue=epilogue) for config in dict.fromkeys(_configs(table, dtype, layout))]


def _configs(table: Tiles, dtype: str, layout: str) -> Iterator[TritonGemm]:
    item = ITEM_BYTES[dtype]

    def expand(tiles: tuple[Tile, ...], pipeline: str, alignment: dict[str, int]) -> Iterator[TritonGemm]:
        m, n, k = (alignment.get(size, 1) for size in "mnk")
        for t in tiles:
            for split in t.splits:
                # A step along k is one block of scales.
                depth = SCALE_BLOCK if dtype == "fp8_block" else t.k_bytes // item
                shape = (t.m, t.n, depth, t.warps, t.stages, split)
                yield TritonGemm(dtype, layout, pipeline, *shape, m, n, k, t.persistent, t.swap)

    a, b, c = contiguous_sizes(layout)
    inputs = dict.fromkeys((a, b), 16 // item)
    aligned = {c: 16 // ITEM_BYTES[output_dtype(dtype)]} | inputs
    yield from expand(table.aligned, "ptr", aligned)
    yield from expand(table.tma, "tma", aligned)
    if c not in inputs:
        yield from expand(table.ragged_output, "ptr", inputs)
    if a != b:
        for size in inputs:
            yield from expand(table.narrow_loads, "ptr", {size: inputs[size]})
    # Four bytes is the narrowest asynchronous copy.
    yield from expand(table.narrow_loads, "ptr", dict.fromkeys(inputs, 4 // item))
    yield from expand(table.narrow_loads, "ptr", {})
    yield from (replace(config, index_bits=64) for config in expand((_ANY_SIZE,), "ptr", {}))


def _plausible(config: TritonGemm, device: Device) -> bool:
    item = ITEM_BYTES[config.dtype]
    buffers = (config.tile_m + config.tile_n) * config.tile_k * item * config.num_stages
    # 8-bit products are summed in a second, more precise accumulator, which needs registers too.
    accumulators = config.tile_m * config.tile_n * (2 if item == 1 else 1)
    return buffers <= device.shared_bytes and accumulators <= 128 * config.num_warps * device.warp_size


def _outclassed(config: TritonGemm) -> bool:
    """Say whether the CUDA GEMM outclasses a kernel. It needs aligned inputs and splits k only a few ways.

    Plain and persistent kernels stay, since they teach a model to rank other people's Triton kernels.
    """
    alignments = (getattr(config, f"align_{size}") for size in contiguous_sizes(config.layout)[:2])
    if min(alignments) * ITEM_BYTES[config.dtype] < 16 or config.split_k > MOST_CLUSTER_BLOCKS:
        return False
    return config.split_k > 1 or (config.pipeline == "tma" and not config.persistent)
