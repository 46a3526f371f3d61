"""Which configurations of the Triton attention kernel are worth building for a device."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tilepick.devices.capabilities import Capability
from tilepick.devices.description import Device
from tilepick.kernel import Kernel
from tilepick.ops.amd_tuning import tunings
from tilepick.ops.fmha.triton import HEAD_TILES, TritonAttention
from tilepick.ops.lookup import get_op

_ITEM_BYTES = 2
# Barriers, and room for the reductions between warps.
_SHARED_SLACK = 2048


class Tile(NamedTuple):
    m: int
    n: int
    warps: int
    stages: int  # at most: a device gets as many as its shared memory holds
    loop: str = "branch"
    fills: tuple[float, ...] = (0,)  # split-KV budgets, in blocks a compute unit; 0 does not split
    max_registers: int = 0
    pack_heads: int = 1
    visit_masked: int = 0


# Prefill is bound by the matrix units, which idle during a softmax unless other work overlaps it: the next
# step's in the same block, or that of a second block on the unit. Tables are by the tile of V's head size.
_TMA_PREFILL = {
    64: (
        Tile(64, 64, 4, 3),
        Tile(64, 64, 4, 3, "peel"),
        Tile(64, 64, 4, 3, "overlap"),
        Tile(64, 128, 4, 3, fills=(0, 1, 2, 4)),
        Tile(64, 128, 4, 3, "overlap"),
        Tile(64, 128, 4, 2),
        Tile(128, 64, 4, 3),
        Tile(128, 64, 8, 4, max_registers=128),
        Tile(128, 64, 8, 4, "peel", max_registers=128),
        Tile(128, 64, 8, 4, "overlap"),
        Tile(128, 128, 8, 3, fills=(0, 1, 2)),
        Tile(128, 128, 8, 3, max_registers=128),
        Tile(128, 128, 8, 3, "overlap"),
        Tile(256, 64, 16, 4),
    ),
    128: (
        Tile(64, 32, 4, 3),
        Tile(64, 64, 4, 2),
        Tile(64, 64, 4, 3, fills=(0, 0.5, 1, 2, 4)),
        Tile(64, 64, 4, 3, "peel"),
        Tile(64, 64, 4, 2, "overlap"),
        Tile(64, 64, 4, 3, "overlap"),
        Tile(64, 128, 4, 3, fills=(0, 0.5, 1)),
        Tile(64, 128, 4, 3, "overlap"),
        Tile(128, 32, 8, 4, max_registers=128),
        Tile(128, 64, 4, 2),
        Tile(128, 64, 8, 2, max_registers=128),
        Tile(128, 64, 8, 4),
        Tile(128, 64, 8, 4, "overlap"),
        Tile(128, 128, 8, 3, fills=(0, 1, 2, 4)),
        Tile(128, 128, 8, 3, pack_heads=0),
        Tile(128, 128, 8, 3, "peel"),
        Tile(128, 128, 8, 3, "overlap"),
        Tile(256, 64, 8, 4),
        Tile(256, 64, 16, 4),
    ),
    256: (
        Tile(64, 32, 4, 2),
        Tile(64, 32, 4, 4, fills=(0, 1, 2)),
        Tile(64, 64, 4, 3, fills=(0, 0.5, 1, 2)),
        Tile(64, 64, 4, 3, "overlap"),
        Tile(128, 32, 8, 4),
        Tile(128, 32, 8, 4, "overlap"),
        Tile(128, 64, 8, 2, fills=(0, 1)),
        Tile(128, 64, 8, 2, "peel"),
        Tile(128, 64, 8, 2, "overlap"),
    ),
}
# The tiles below are for heads of 128. Other sizes get as many keys as make the same bytes.
_POINTER_PREFILL = (
    Tile(64, 32, 4, 3),
    Tile(64, 64, 4, 3, "peel", (0, 1, 2)),
    Tile(64, 64, 4, 2, pack_heads=0, visit_masked=1),
    Tile(128, 32, 4, 3, "peel"),
    Tile(128, 64, 4, 2, "peel"),
    Tile(128, 64, 8, 3),
    Tile(128, 64, 8, 3, "peel", pack_heads=0),
    Tile(128, 128, 8, 3, "peel"),
)
# Beside TMA kernels, pointer loads keep a place only where their shorter start may count.
_POINTER_BESIDE_TMA = (
    Tile(64, 64, 4, 3),
    Tile(64, 64, 4, 2, pack_heads=0, visit_masked=1),
    Tile(128, 64, 8, 3),
)
# Decoding streams K and V once, so what counts is how many bytes are in flight on every unit.
_POINTER_DECODE = (
    Tile(16, 32, 1, 3, fills=(0, 6)),
    Tile(16, 32, 2, 4, fills=(0, 1, 4)),
    Tile(16, 64, 4, 3, fills=(0, 0.25, 0.5, 1, 2, 3, 6)),
    Tile(16, 64, 4, 3, pack_heads=0),
    Tile(16, 128, 4, 3, fills=(0, 0.5, 1)),
    Tile(32, 64, 4, 3, fills=(0, 1, 3)),
)
_TMA_DECODE = (Tile(16, 64, 4, 4, fills=(0, 1, 2, 4)), Tile(16, 128, 4, 4, fills=(0, 1)))


def pool(device: Device, dtype: str) -> list[Kernel]:
    if dtype not in ("fp16", "bf16"):
        return []
    fitted = (_fitted(config, device) for config in _configs(device, dtype))
    configs = [config for config in dict.fromkeys(fitted) if config]
    if device.vendor != "amd":
        return [config.kernel() for config in configs]
    return [
        tuning.apply(config.kernel(), get_op("fmha"))
        for config in configs
        for tuning in tunings(device, search=config.tile_m >= 128 and config.pack_heads == 1)
    ]


def _configs(device: Device, dtype: str) -> Iterator[TritonAttention]:
    for d, v in HEAD_TILES:
        scaled: dict[str, tuple[Tile, ...]] = {"ptr": _POINTER_DECODE + _POINTER_PREFILL}
        tiles = []
        if _multiplies_from_shared(device):
            scaled = {"ptr": _POINTER_DECODE + _POINTER_BESIDE_TMA, "tma": _TMA_DECODE}
            # Triton issues tcgen05 from 4 or 8 warps only.
            tiles = [
                ("tma", t) for t in _TMA_PREFILL[max(v, 64)] if t.warps <= 8 or device.has(Capability.WGMMA)
            ]
        elif device.has(Capability.TMA):
            scaled["tma"] = _TMA_DECODE + tuple(t for t in _POINTER_PREFILL if t.pack_heads)
        for pipeline, table in scaled.items():
            tiles += [(pipeline, t._replace(n=_keys(t, v))) for t in table]
        for pipeline, t in tiles:
            for fill in t.fills:
                yield TritonAttention(
                    *(dtype, pipeline, t.m, t.n, d, v, t.warps, t.stages, t.loop),
                    split_blocks=int(fill * device.compute_units),
                    max_registers=t.max_registers,
                    pack_heads=t.pack_heads,
                    visit_masked=t.visit_masked,
                )
    # The first runs every head size that any kernel does, whatever its alignment.
    for head in (HEAD_TILES[-1], HEAD_TILES[2]):
        yield TritonAttention(dtype, "ptr", 32, 32, *head, 4, 1, align=1, pack_heads=1)


def _multiplies_from_shared(device: Device) -> bool:
    """Say whether a device's matrix instructions run asynchronously, on operands in shared memory."""
    return device.has(Capability.WGMMA) or device.has(Capability.TCGEN05)


def _keys(tile: Tile, v: int) -> int:
    """Return a tile's keys for a head size. Scores are held in registers, so tall tiles do not grow."""
    return tile.n // 2 if v > 128 else tile.n * 2 if v < 128 and tile.m < 64 else tile.n


def _fitted(config: TritonAttention, device: Device) -> TritonAttention | None:
    """Return the configuration with as many of its stages as fit, or None if it cannot fit at all."""
    held = config.tile_m * (config.tile_v + config.tile_n)
    # RDNA has no accumulation registers beside a thread's 256, and its operands take more of them.
    a_thread = 96 if device.vendor == "amd" and not device.has(Capability.MFMA) else 192
    if held > a_thread * config.num_warps * device.warp_size:
        return None
    # AMD's compiler stages loads in registers, where a third stage only spills.
    most = min(config.num_stages, 2) if device.vendor == "amd" else config.num_stages
    for stages in range(most, min(most, 2) - 1, -1):
        if _shared_bytes(config, stages, device) + _SHARED_SLACK <= device.shared_bytes:
            return replace(config, num_stages=stages)
    return None


def _shared_bytes(config: TritonAttention, stages: int, device: Device) -> int:
    """Estimate the shared memory.

    The build has the last word, and marks a kernel that needs too much as unsupported.
    """
    queries, step = config.tile_m * config.tile_d, config.tile_n * (config.tile_d + config.tile_v)
    # WGMMA and tcgen05 read shared memory while the next tiles arrive, which takes one buffer more.
    buffers = stages if _multiplies_from_shared(device) and config.tile_m >= 64 else max(stages - 1, 1)
    if device.vendor == "amd":
        return max(queries, buffers * step + config.tile_m * config.tile_n) * _ITEM_BYTES
    return (queries + buffers * step) * _ITEM_BYTES
