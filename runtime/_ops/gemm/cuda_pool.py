"""Which configurations of the CUDA GEMM are worth building."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tilepick._device import Device
from tilepick._dtypes import ITEM_BYTES
from tilepick._kernel import Kernel
from tilepick._ops.gemm.cuda import CudaGemm
from tilepick._ops.gemm.problem import contiguous_sizes

_MOST_SUMS = 192


class Once(NamedTuple):
    """One block, or one cluster of splits, for each tile."""

    m: int
    n: int
    k_bytes: int
    warps: int
    stages: int
    splits: tuple[int, ...] = (1,)
    swap: bool = False


class Looping(NamedTuple):
    """Persistent. It gets as many stages as fit, up to `stages`."""

    m: int
    n: int
    warps: int
    cluster: tuple[int, int] = (1, 1)
    swap: bool = False
    pipeline: str = "cooperative"
    stages: int = 8


_ONCE = (
    Once(8, 64, 128, 4, 6, (1, 8), True),
    Once(8, 64, 256, 4, 5, (1, 4, 6), True),
    Once(8, 64, 512, 4, 6, (1, 2, 8), True),
    Once(16, 64, 128, 4, 6, (1, 8), True),
    Once(16, 64, 256, 4, 5, (1, 2, 3, 4, 6, 8), True),
    Once(16, 64, 512, 4, 5, (1, 2, 8), True),
    Once(16, 128, 256, 8, 6, (1, 4), True),
    Once(32, 64, 128, 4, 6, (1, 4), True),
    Once(32, 64, 256, 4, 4, (1, 4, 8), True),
    Once(32, 64, 256, 4, 8, (1, 2, 3, 4), True),
    Once(32, 128, 256, 8, 5, (1, 2), True),
    Once(48, 64, 256, 4, 7, (1, 2, 4), True),
    Once(48, 128, 128, 8, 5, (1, 2), True),
    Once(64, 128, 256, 8, 4, (1, 2, 3, 4), True),
    Once(80, 128, 128, 8, 8, (2, 3, 4, 6), True),
    Once(96, 128, 128, 8, 8, (1, 2, 3, 4, 6), True),
    Once(144, 128, 128, 8, 6, (2, 3, 4, 6), True),
    Once(192, 128, 128, 8, 5, (2, 3, 4), True),
    Once(64, 8, 512, 4, 3, (1,)),
    Once(64, 16, 256, 4, 5, (1, 4, 8)),
    Once(64, 32, 256, 4, 4, (1, 4)),
    Once(64, 32, 256, 4, 8, (1,)),
    Once(64, 48, 256, 4, 8, (1,)),
    Once(64, 64, 128, 4, 6, (1, 8)),
    Once(64, 64, 256, 4, 7, (1, 2, 3, 4)),
    Once(64, 96, 128, 4, 8, (1, 2)),
    Once(128, 128, 128, 8, 7, (2, 3, 4, 8)),
)
_LOOPING = (
    *(Looping(m, 64, 4, swap=True) for m in (16, 32)),
    *(Looping(m, 64, 4, (1, 2), True, stages=12) for m in (48, 80, 96)),
    *(Looping(64, n, 4, c, stages=12) for n in (64, 96, 128) for c in ((1, 1), (1, 2))),
    Looping(64, 128, 4, stages=4),
    *(Looping(m, 128, 8, (1, 1), True) for m in (48, 80, 96, 112, 144, 160, 192, 256)),
    *(Looping(m, 128, 8, (1, 2), True) for m in (80, 96, 112, 128, 144, 160, 176, 208, 224, 240, 256)),
    *(Looping(m, 192, 12, (1, 1), True) for m in (80, 96, 112, 144, 160)),
    *(Looping(m, 256, 8, (1, 1), True) for m in (80, 96, 112, 144)),
    *(Looping(m, 256, 8, (2, 1), True) for m in (112, 144, 160, 176, 192)),
    *(Looping(128, n, 8) for n in (128, 160, 224, 256)),
    *(Looping(128, n, 8, (2, 1)) for n in (128, 160, 176, 192, 208, 256)),
    *(Looping(192, n, 12) for n in (96, 128, 160, 192)),
    *(Looping(192, n, 12, (2, 1)) for n in (128, 192)),
    Looping(256, 160, 8, (1, 2)),
    *(Looping(64, n, 8, pipeline="pingpong") for n in (64, 96, 128, 192)),
    Looping(64, 128, 8, (2, 1), pipeline="pingpong"),
    *(Looping(128, n, 8, c, pipeline="pingpong") for n in (64, 128, 192) for c in ((1, 1), (1, 2))),
    *(Looping(128, n, 8, (2, 1), pipeline="pingpong") for n in (96, 128, 160, 192)),
    *(Looping(m, 128, 8, (1, 2), True, "pingpong") for m in (80, 96, 112, 144, 160, 176)),
)
_RAGGED_OUTPUT = (
    Once(16, 64, 256, 4, 5, (1, 2, 4, 8), True),
    Once(32, 64, 256, 4, 4, (1, 4), True),
    Once(64, 16, 256, 4, 5, (1, 8)),
    Once(64, 64, 128, 4, 6, (1, 4)),
    Once(64, 128, 128, 8, 4, (1, 2), True),
    Once(128, 128, 128, 8, 3),
    Once(128, 256, 128, 8, 4),
)


def covers(device: Device, dtype: str, layout: str) -> bool:
    """The matrix unit transposes only 16-bit operands."""
    layouts = {"fp16": layout, "bf16": layout, "fp8": "rcr", "bf8": "rcr"}
    return device.arch == "sm_90" and layouts.get(dtype) == layout


def pool(device: Device, dtype: str, layout: str) -> list[Kernel]:
    if not covers(device, dtype, layout):
        return []
    configs = dict.fromkeys(_fitted(config, device) for config in _configs(dtype, layout))
    return [config.kernel() for config in configs if config.sums <= _MOST_SUMS]


def _configs(dtype: str, layout: str) -> Iterator[CudaGemm]:
    item, (a, b, c) = ITEM_BYTES[dtype], contiguous_sizes(layout)
    inputs = {f"align_{size}": 16 // item for size in (a, b)}
    aligned = {"align_n": 8} | inputs
    for tiles, alignment in ((_ONCE, aligned), (() if c in (a, b) else _RAGGED_OUTPUT, inputs)):
        for t in tiles:
            for split in t.splits:
                shape = (t.m, t.n, t.k_bytes // item, t.warps, t.stages, split)
                yield CudaGemm(dtype, layout, "cooperative", *shape, swap=t.swap, **alignment)
    for s in _LOOPING:
        config = CudaGemm(dtype, layout, s.pipeline, s.m, s.n, 128 // item, s.warps, s.stages, **aligned)
        yield replace(config, persistent=True, swap=s.swap, cluster_m=s.cluster[0], cluster_n=s.cluster[1])


def _fitted(config: CudaGemm, device: Device) -> CudaGemm:
    """Less the stages that do not fit."""
    while config.num_stages > 2 and config.shared_bytes > device.shared_bytes:
        config = replace(config, num_stages=config.num_stages - 1)
    return config
