"""The Triton GEMM's configurations for Blackwell. They follow from its limits; none has been timed there."""

from dataclasses import replace

from tilepick.devices.capabilities import Capability
from tilepick.devices.description import Device
from tilepick.dtypes import ITEM_BYTES
from tilepick.kernel import Kernel
from tilepick.ops.gemm.triton import TritonGemm
from tilepick.ops.gemm.triton_pool import POINTER_TILES, Tile, configurations

# tcgen05 multiplies 64 or 128 rows at a time into tensor memory, so accumulators take no registers.
# A short m is swapped. Pipelines are deep, since a step takes half the time that it does on Hopper.
_TCGEN05 = (
    Tile(16, 64, 256, 4, 8, (1, 2, 4, 8, 16), swap=True),
    Tile(16, 128, 256, 4, 6, (1, 2, 4, 8), swap=True),
    Tile(32, 64, 256, 4, 8, (1, 2, 4, 8), swap=True),
    Tile(32, 128, 256, 4, 5, (1, 2, 4), swap=True),
    Tile(64, 128, 256, 4, 4, (1, 2, 4), swap=True),
    Tile(64, 32, 256, 4, 8, (1, 2, 4, 8)),
    Tile(64, 64, 256, 4, 6, (1, 2, 4, 8)),
    Tile(64, 128, 128, 4, 8),
    Tile(128, 32, 256, 4, 5, (1, 2)),
    Tile(128, 64, 128, 4, 8, (1, 2, 4)),
    Tile(128, 128, 128, 4, 3),
    Tile(128, 128, 128, 4, 6, (1, 2, 4)),
    Tile(128, 256, 128, 8, 4),
    Tile(256, 128, 128, 8, 4),
    Tile(256, 256, 128, 8, 3),
    Tile(128, 64, 128, 4, 8, persistent=True),
    Tile(128, 128, 128, 4, 6, persistent=True),
    Tile(128, 128, 256, 4, 3, persistent=True),
    Tile(128, 256, 128, 8, 4, persistent=True),
    Tile(256, 128, 128, 8, 4, persistent=True),
)
# GeForce Blackwell has TMA, but Ada's warp-level matrix instructions and its 99 KB of shared memory.
_WARP_LEVEL = (
    Tile(16, 64, 256, 4, 4, (1, 2, 4, 8)),
    Tile(32, 64, 256, 4, 4, (1, 2, 4)),
    Tile(64, 64, 128, 4, 3),
    Tile(64, 64, 128, 4, 5, (1, 2, 4)),
    Tile(64, 128, 128, 4, 4, (1, 2)),
    Tile(128, 64, 128, 4, 4, (1, 2)),
    Tile(128, 128, 64, 4, 5),
    Tile(128, 128, 128, 8, 3),
    Tile(128, 256, 64, 8, 4),
    Tile(256, 128, 64, 8, 4),
    Tile(64, 128, 128, 4, 3, persistent=True),
    Tile(128, 128, 64, 8, 4, persistent=True),
)
_BARRIER_BYTES = 1024
# A persistent kernel stages this much of C beside its pipeline.
_STAGED_OUTPUT_BYTES = 16 << 10


def pool(device: Device, dtype: str, layout: str, epilogue: str) -> list[Kernel]:
    tiles = POINTER_TILES._replace(tma=_TCGEN05 if device.has(Capability.TCGEN05) else _WARP_LEVEL)
    fitted = (_fitted(config, device) for config in configurations(tiles, dtype, layout, epilogue))
    return [config.kernel() for config in dict.fromkeys(fitted) if config]


def _fitted(config: TritonGemm, device: Device) -> TritonGemm | None:
    """Return the configuration with as many of its stages as fit, or None if two do not."""
    step = (config.tile_m + config.tile_n) * config.tile_k * ITEM_BYTES[config.dtype]
    room = device.shared_bytes - _BARRIER_BYTES - _STAGED_OUTPUT_BYTES * config.persistent
    # A warp-level instruction reads registers, so the stage that it works on needs no buffer.
    stages = min(config.num_stages, room // step + (not device.has(Capability.TCGEN05)))
    return replace(config, num_stages=stages) if stages >= 2 else None
