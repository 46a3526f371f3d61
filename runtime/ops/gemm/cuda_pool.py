"""Which configurations of the CUDA GEMM are worth building."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from tilepick.devices.capabilities import Capability
from tilepick.devices.description import Device
from tilepick.dtypes import ITEM_BYTES, SCALE_BLOCK, SCALED, element_dtype
from tilepick.kernel import Kernel
from tilepick.ops.gemm.cuda import CudaGemm
from tilepick.ops.gemm.problem import contiguous_sizes

# The registers that accumulators may take before others spill, by the number of consumer warpgroups.
_MOST_ACCUMULATORS = {1: 192, 2: 192, 3: 128}


class OneTile(NamedTuple):
    """One block, or one cluster of splits, for each tile."""

    m: int
    n: int
    k_bytes: int
    warps: int
    stages: int
    splits: tuple[int, ...] = (1,)
    swap: bool = False


class Persistent(NamedTuple):
    """Blocks that loop over tiles, with each of some heights and widths."""

    m: tuple[int, ...]
    n: tuple[int, ...]
    warps: int
    cluster: tuple[int, int] = (1, 1)
    swap: bool = False
    pipeline: str = "cooperative"
    stages: int = 8


# Each of these earned its place in a dense sweep on an H100.
# A short m streams the weights: deep stages, and as many splits as it takes to occupy the device.
_ONE_TILE = (
    OneTile(8, 64, 128, 4, 6, swap=True),
    OneTile(8, 64, 256, 4, 5, (1, 4, 6), swap=True),
    OneTile(8, 64, 512, 4, 6, (1, 8), swap=True),
    OneTile(16, 64, 128, 4, 6, swap=True),
    OneTile(16, 64, 256, 4, 5, (1, 2, 3, 4, 8), swap=True),
    OneTile(16, 64, 512, 4, 5, (1, 8), swap=True),
    OneTile(16, 128, 256, 8, 6, swap=True),
    OneTile(32, 64, 128, 4, 6, swap=True),
    OneTile(32, 64, 256, 4, 4, (1, 8), swap=True),
    OneTile(32, 64, 256, 4, 8, (1, 2, 3, 4), swap=True),
    OneTile(48, 64, 256, 4, 7, (1, 4), swap=True),
    OneTile(64, 128, 256, 8, 4, (1, 2), swap=True),
    OneTile(80, 128, 128, 8, 8, (3, 4, 6), swap=True),
    OneTile(96, 128, 128, 8, 8, (3, 4), swap=True),
    OneTile(144, 128, 128, 8, 6, (2,), swap=True),
    OneTile(64, 16, 256, 4, 5, (1, 8)),
    OneTile(64, 32, 256, 4, 4),
    OneTile(64, 32, 256, 4, 8),
    OneTile(64, 48, 256, 4, 8),
    OneTile(64, 64, 128, 4, 6, (8,)),
    OneTile(64, 64, 256, 4, 7, (1, 2, 3, 4)),
    OneTile(128, 128, 128, 8, 7, (4, 8)),
)
# Many sizes of tile, so that one of them fills the last wave of most problems.
_PERSISTENT = (
    Persistent((64,), (64, 96, 128), 4, stages=12),
    Persistent((64,), (64, 128), 4, (1, 2), stages=12),
    Persistent((64,), (128,), 4, stages=4),
    Persistent((80, 96), (64,), 4, (1, 2), swap=True, stages=12),
    Persistent((48, 80, 96, 144, 160), (128,), 8, swap=True),
    Persistent((80, 112, 224, 256), (128,), 8, (1, 2), swap=True),
    Persistent((96, 112, 144, 160), (192,), 12, swap=True),
    Persistent((96, 144), (256,), 8, swap=True),
    Persistent((128,), (160, 224, 256), 8),
    Persistent((128,), (128, 192, 208, 256), 8, (2, 1)),
    Persistent((192,), (96, 128, 192), 12),
    Persistent((192,), (192,), 12, (2, 1)),
    Persistent((256,), (160,), 8, (1, 2)),
    Persistent((64,), (64, 96, 128, 192), 8, pipeline="pingpong"),
    Persistent((64,), (128,), 8, (2, 1), pipeline="pingpong"),
    Persistent((128,), (64, 128, 192), 8, pipeline="pingpong"),
    Persistent((128,), (128,), 8, (1, 2), pipeline="pingpong"),
    Persistent((128,), (96, 128, 160, 192), 8, (2, 1), pipeline="pingpong"),
    Persistent((144, 160, 176), (128,), 8, (1, 2), swap=True, pipeline="pingpong"),
)
# The second set of accumulators leaves room for few of those, and block scales take tiles 128 wide.
_SCALED = (
    Persistent((128,), (64, 128), 8),
    Persistent((192,), (128,), 12),
    Persistent((256,), (64, 128), 8),
    Persistent((256,), (128,), 8, (1, 2)),
    Persistent((256,), (128,), 8, (2, 1)),
    Persistent((16, 32, 64), (128,), 8, swap=True),
)
# Inputs are aligned but rows of C are not, as with an odd vocabulary size.
_RAGGED_OUTPUT = (
    OneTile(16, 64, 256, 4, 5, (1, 2, 4, 8), swap=True),
    OneTile(32, 64, 256, 4, 4, (1, 4), swap=True),
    OneTile(64, 128, 128, 8, 4, (2,), swap=True),
    OneTile(64, 16, 256, 4, 5, (1, 8)),
    OneTile(64, 64, 128, 4, 6, (4,)),
)


def covers(device: Device, dtype: str, layout: str) -> bool:
    """WGMMA transposes only 16-bit operands."""
    layouts = {"fp16": layout, "bf16": layout, "fp8": "rcr", "bf8": "rcr"}
    return device.has(Capability.WGMMA) and layouts.get(element_dtype(dtype)) == layout


def pool(device: Device, dtype: str, layout: str, epilogue: str = "none") -> list[Kernel]:
    if not covers(device, dtype, layout) or epilogue not in ("none", "bias"):
        return []
    configs = dict.fromkeys(_fitted(replace(c, epilogue=epilogue), device) for c in _configs(dtype, layout))
    return [config.kernel() for config in configs if _buildable(config)]


def _buildable(config: CudaGemm) -> bool:
    straddles = config.dtype == "fp8_block" and SCALE_BLOCK % config.tile_n and config.tile_n % SCALE_BLOCK
    return config.accumulators <= _MOST_ACCUMULATORS[config.consumers] and not straddles


def _configs(dtype: str, layout: str) -> Iterator[CudaGemm]:
    item, (a, b, c) = ITEM_BYTES[dtype], contiguous_sizes(layout)
    inputs: dict[str, Any] = {f"align_{size}": 16 // item for size in (a, b)}
    aligned: dict[str, Any] = {"align_n": 8} | inputs
    for tiles, alignment in ((_ONE_TILE, aligned), (() if c in (a, b) else _RAGGED_OUTPUT, inputs)):
        for t in tiles:
            for split in t.splits:
                shape = (t.m, t.n, t.k_bytes // item, t.warps, t.stages, split)
                yield CudaGemm(dtype, layout, "cooperative", *shape, swap=t.swap, **alignment)
    for s in _PERSISTENT + (_SCALED if dtype in SCALED else ()):
        for m, n in product(s.m, s.n):
            config = CudaGemm(dtype, layout, s.pipeline, m, n, 128 // item, s.warps, s.stages, **aligned)
            yield replace(
                config, persistent=True, swap=s.swap, cluster_m=s.cluster[0], cluster_n=s.cluster[1]
            )


def _fitted(config: CudaGemm, device: Device) -> CudaGemm:
    """Less the stages that do not fit."""
    while config.num_stages > 2 and config.shared_bytes > device.shared_bytes:
        config = replace(config, num_stages=config.num_stages - 1)
    return config
