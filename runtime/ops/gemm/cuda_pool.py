"""Which configurations of the CUDA GEMM are worth building."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from tilepick.devices.capabilities import Capability
from tilepick.devices.description import Device
from tilepick.dtypes import ITEM_BYTES, element_dtype
from tilepick.kernel import Kernel
from tilepick.ops.gemm.cuda import MOST_ACCUMULATORS, CudaGemm
from tilepick.ops.gemm.problem import contiguous_sizes


class OneTile(NamedTuple):
    """These kernels have one block, or one cluster of splits, for each tile."""

    m: int
    n: int
    k_bytes: int
    warps: int
    stages: int
    splits: tuple[int, ...] = (1,)
    swap: bool = False
    cluster: tuple[int, int] = (1, 1)


class Persistent(NamedTuple):
    """These kernels have blocks that loop over tiles, in each of some heights and widths."""

    m: tuple[int, ...]
    n: tuple[int, ...]
    warps: int
    cluster: tuple[int, int] = (1, 1)
    swap: bool = False
    pipeline: str = "cooperative"
    stages: int = 8
    k_bytes: int = 128
    stream_k: bool = False


# Each of these earned its place in a dense sweep on an H100 or an H200.
# A short m streams the weights: deep stages, and as many splits as it takes to occupy the device.
_ONE_TILE = (
    OneTile(8, 64, 128, 4, 6, swap=True),
    OneTile(8, 64, 256, 4, 5, (1, 2, 3, 4, 6, 8), swap=True),
    OneTile(8, 64, 512, 4, 6, (1, 8), swap=True),
    OneTile(16, 64, 128, 4, 6, swap=True),
    OneTile(16, 64, 256, 4, 5, (1, 2, 3, 4, 8), swap=True),
    OneTile(16, 64, 256, 4, 8, (1, 3), swap=True),
    OneTile(16, 64, 512, 4, 5, (1, 8), swap=True),
    OneTile(16, 128, 256, 8, 6, swap=True),
    OneTile(24, 64, 256, 4, 10, (1, 4), swap=True),
    OneTile(32, 64, 128, 4, 6, swap=True),
    OneTile(32, 64, 512, 4, 4, swap=True),
    OneTile(32, 64, 256, 4, 4, (1, 8), swap=True),
    OneTile(32, 64, 256, 4, 8, (1, 2, 3, 4, 8), swap=True),
    OneTile(40, 64, 256, 4, 8, (1, 2), swap=True),
    OneTile(48, 64, 256, 4, 7, (1, 3, 4), swap=True),
    OneTile(56, 64, 256, 4, 7, swap=True),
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
# With a middling m there is one wave, and the tile that just fills it wins.
_ONE_WAVE = (
    *(OneTile(m, 64, 128, 4, 12, swap=True) for m in (64, 72, 80, 88, 96, 112, 128, 152, 200)),
    *(OneTile(m, 128, 128, 8, 9, swap=True) for m in (48, 56, 72, 88, 104, 120, 136, 152, 168)),
    *(OneTile(m, 192, 128, 12, 7, swap=True) for m in (56, 72, 80, 88, 144)),
    OneTile(80, 64, 128, 4, 12, (3,), swap=True),
    OneTile(192, 64, 128, 4, 7, (2,), swap=True),
    OneTile(64, 32, 256, 4, 9, (2,)),
    OneTile(64, 144, 128, 4, 8),
    OneTile(80, 64, 128, 4, 12, (2,), swap=True, cluster=(1, 2)),
    OneTile(96, 64, 128, 4, 11, swap=True, cluster=(1, 4)),
    OneTile(96, 64, 128, 4, 11, swap=True, cluster=(2, 4)),
    OneTile(96, 64, 128, 4, 11, (2,), swap=True, cluster=(2, 2)),
    OneTile(64, 64, 256, 4, 7, (2,), cluster=(2, 2)),
    OneTile(72, 128, 128, 8, 9, swap=True, cluster=(1, 2)),
)
# With a narrow n too, large tiles load least, and the splits of a long k fill the wave.
_LONG_K = (
    OneTile(72, 128, 128, 8, 9, (4,), swap=True),
    OneTile(88, 128, 128, 8, 8, (6,), swap=True),
    OneTile(96, 64, 128, 4, 11, (8,), swap=True),
    OneTile(96, 64, 128, 4, 11, (4,), swap=True, cluster=(1, 2)),
    OneTile(120, 128, 128, 8, 7, (4,), swap=True, cluster=(2, 1)),
    OneTile(144, 128, 128, 8, 6, (4,), swap=True, cluster=(1, 2)),
    OneTile(64, 176, 128, 4, 7, (4,), cluster=(2, 1)),
)
# Many sizes of tile, so that one of them fills the last wave of most problems.
_PERSISTENT = (
    Persistent((64,), (64, 80, 96, 112, 128, 144), 4, stages=12),
    Persistent((96,), (64,), 4, swap=True, stages=12),
    Persistent((64,), (64, 128), 4, (1, 2), stages=12),
    Persistent((64,), (128,), 4, stages=4),
    Persistent((80, 96), (64,), 4, (1, 2), swap=True, stages=12),
    Persistent((32, 48, 80, 96, 112, 144, 160, 176, 192, 208, 240), (128,), 8, swap=True),
    Persistent((80, 112, 224, 256), (128,), 8, (1, 2), swap=True),
    Persistent((80, 96, 112, 128, 144, 160), (192,), 12, swap=True),
    Persistent((80, 96, 112, 144, 160, 176), (256,), 8, swap=True),
    Persistent((128,), (80, 96, 112, 144, 160, 176, 208, 224, 256), 8),
    Persistent((128,), (128, 192, 208, 256), 8, (2, 1)),
    Persistent((192,), (96, 112, 128, 160, 192), 12),
    Persistent((192,), (192,), 12, (2, 1)),
    Persistent((256,), (160,), 8, (1, 2)),
    Persistent((64,), (64, 96, 112, 128, 144, 160, 176, 192, 208), 8, pipeline="pingpong"),
    Persistent((64,), (128,), 8, (2, 1), pipeline="pingpong"),
    Persistent((128,), (64, 128, 144, 160, 176, 192), 8, pipeline="pingpong"),
    Persistent((64, 96, 160), (128,), 8, swap=True, pipeline="pingpong"),
    Persistent((128,), (128,), 8, (1, 2), pipeline="pingpong"),
    Persistent((128,), (96, 128, 160, 192), 8, (2, 1), pipeline="pingpong"),
    Persistent((144, 160, 176, 192), (128,), 8, (1, 2), swap=True, pipeline="pingpong"),
)
# For few tiles and a very long k, which a cluster cannot split far enough.
_STREAM_K = (
    Persistent((16,), (64,), 4, swap=True, stages=11, k_bytes=256, stream_k=True),
    Persistent((64,), (64,), 4, k_bytes=256, stream_k=True),
    Persistent((128,), (128,), 8, stream_k=True),
    Persistent((160,), (64,), 4, (1, 2), swap=True, stream_k=True),
    Persistent((128,), (192,), 8, (2, 1), stream_k=True),
)
# Partial sums leave room for few of those. Fewer stages leave room for a whole tile on its way to C.
_EIGHT_BIT = (
    Persistent((64,), (48, 64, 80, 96, 128), 4, k_bytes=256),
    Persistent((128,), (64, 128, 192), 8),
    Persistent((128,), (128, 160), 8, (1, 2)),
    Persistent((128,), (192,), 8, stages=4),
    Persistent((192,), (64,), 12),
    Persistent((192,), (128,), 12, (1, 2)),
    Persistent((256,), (64, 112, 128), 8),
    Persistent((256,), (128,), 8, (1, 2)),
    Persistent((256,), (128,), 8, (2, 1)),
    Persistent((256,), (128,), 8, stages=3),
    Persistent((256,), (128,), 8, (1, 2), stages=3),
    Persistent((16, 64), (128,), 8, swap=True),
)
# Inputs are aligned but rows of C are not, as with an odd vocabulary size.
_RAGGED_OUTPUT = (
    OneTile(16, 64, 256, 4, 5, (1, 2, 4, 8), swap=True),
    OneTile(32, 64, 256, 4, 4, (1, 4), swap=True),
    OneTile(64, 128, 128, 8, 4, (2,), swap=True),
    OneTile(64, 16, 256, 4, 5, (1, 8)),
    OneTile(64, 64, 128, 4, 6, (4,)),
    OneTile(128, 128, 128, 8, 3),
)
# Unaligned inputs are copied first, which pays once each is used for several tiles.
_REPACKED = (
    Persistent((128,), (64, 128), 8),
    Persistent((128,), (256,), 8, (2, 1)),
)
_REPACKED_RAGGED_OUTPUT = (
    OneTile(64, 64, 256, 4, 7, (1, 4)),
    OneTile(128, 128, 128, 8, 3),
    OneTile(128, 128, 128, 8, 7, (1, 3)),
)


def covers(device: Device, dtype: str, layout: str) -> bool:
    """Say whether the CUDA GEMM has kernels for these operands. WGMMA transposes only 16-bit operands."""
    layouts = {"fp16": layout, "bf16": layout, "fp8": "rcr", "bf8": "rcr"}
    return device.has(Capability.WGMMA) and layouts.get(element_dtype(dtype)) == layout


def pool(device: Device, dtype: str, layout: str, epilogue: str = "none") -> list[Kernel]:
    if not covers(device, dtype, layout):
        return []
    configs = dict.fromkeys(_fitted(replace(c, epilogue=epilogue), device) for c in _configs(dtype, layout))
    return [config.kernel() for config in configs if _buildable(config)]


def _buildable(g: CudaGemm) -> bool:
    if g.epilogue == "swiglu":
        aligned = g.align_n % 8 == 0 and not any(g.repacked) and g.tile_n % 16 == 0
        if not (aligned and (g.persistent or g.swap)):
            return False
    return g.accumulators <= MOST_ACCUMULATORS[g.consumers]


def _configs(dtype: str, layout: str) -> Iterator[CudaGemm]:
    item, (a, b, c) = ITEM_BYTES[dtype], contiguous_sizes(layout)
    inputs = {f"align_{size}": 16 // item for size in (a, b)}
    tables: list[tuple[Iterable[OneTile | Persistent], dict[str, Any]]] = [
        (
            (*_ONE_TILE, *_ONE_WAVE, *_LONG_K, *_PERSISTENT, *_STREAM_K, *(_EIGHT_BIT if item == 1 else ())),
            {"align_n": 8} | inputs,
        ),
        (() if c in (a, b) else _RAGGED_OUTPUT, inputs),
    ]
    if item == 2:
        tables += [(_REPACKED, {"align_n": 8}), (_REPACKED_RAGGED_OUTPUT, {})]
    for table, alignment in tables:
        for t in table:
            common: dict[str, Any] = {"swap": t.swap, "cluster_m": t.cluster[0], "cluster_n": t.cluster[1]}
            common |= alignment
            loop = t.k_bytes // item, t.warps, t.stages
            if isinstance(t, OneTile):
                for split in t.splits:
                    yield CudaGemm(dtype, layout, "cooperative", t.m, t.n, *loop, split, **common)
            else:
                common |= {"persistent": True, "stream_k": t.stream_k}
                for m, n in product(t.m, t.n):
                    yield CudaGemm(dtype, layout, t.pipeline, m, n, *loop, **common)


def _fitted(config: CudaGemm, device: Device) -> CudaGemm:
    """Return the configuration with no more stages than fit in shared memory."""
    while config.num_stages > 2 and config.shared_bytes > device.shared_bytes:
        config = replace(config, num_stages=config.num_stages - 1)
    return config
