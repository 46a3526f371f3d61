"""Which configurations of the Triton attention kernel are worth building for a device."""

from collections.abc import Iterator
from typing import NamedTuple

from tilepick._device import Device
from tilepick._kernel import Kernel
from tilepick._ops.fmha.triton import HEAD_TILES, TritonAttention


class Tile(NamedTuple):
    m: int
    n: int
    warps: int
    stages: int
    fills: tuple[float, ...] = (0,)  # split-KV budgets, in blocks a compute unit


_POINTER = (Tile(16, 64, 4, 2, (0, 1, 2)), Tile(64, 32, 4, 2), Tile(128, 64, 8, 2))


def pool(device: Device, dtype: str) -> list[Kernel]:
    if dtype not in ("fp16", "bf16"):
        return []
    return [config.kernel() for config in _configs(device, dtype)]


def _configs(device: Device, dtype: str) -> Iterator[TritonAttention]:
    for head in HEAD_TILES:
        for t in _POINTER:
            for fill in t.fills:
                blocks = int(fill * device.compute_units)
                yield TritonAttention(dtype, "ptr", t.m, t.n, *head, t.warps, t.stages, blocks, pack_heads=1)
