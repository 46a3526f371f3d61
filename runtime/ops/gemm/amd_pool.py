"""Which configurations of the Triton GEMM are worth building for an AMD device."""

from tilepick.devices.capabilities import Capability
from tilepick.devices.description import Device
from tilepick.dtypes import ITEM_BYTES
from tilepick.kernel import Kernel
from tilepick.ops.amd_tuning import tunings
from tilepick.ops.gemm.problem import contiguous_sizes
from tilepick.ops.gemm.triton import TritonGemm
from tilepick.ops.gemm.triton_pool import Tile, Tiles, configurations
from tilepick.ops.lookup import get_op

# Operands pass through registers on their way to LDS, so pipelines are shallower than on NVIDIA.
_TILES = Tiles(
    aligned=(
        Tile(16, 16, 128, 1, 2),
        Tile(16, 16, 512, 2, 2, (1, 2, 4, 8, 16)),
        Tile(16, 32, 256, 2, 2, (1, 2, 4, 8, 16, 32)),
        Tile(16, 32, 512, 2, 2, (1, 2, 4, 8)),
        Tile(16, 64, 256, 4, 2, (1, 2, 4, 8, 16)),
        Tile(16, 64, 512, 4, 2, (1, 2, 4)),
        Tile(16, 128, 256, 4, 2, (1, 2, 4)),
        Tile(32, 16, 512, 2, 2, (1, 4)),
        Tile(32, 32, 128, 4, 2),
        Tile(32, 32, 256, 4, 2, (1, 2, 4, 8, 16)),
        Tile(32, 32, 512, 4, 2, (1, 2, 4)),
        Tile(32, 64, 256, 4, 2, (1, 2, 4, 8)),
        Tile(32, 128, 128, 4, 2, (1, 4)),
        Tile(64, 16, 256, 4, 2, (1, 4)),
        Tile(64, 32, 256, 4, 2, (1, 2, 4, 8)),
        Tile(64, 64, 64, 4, 2),
        Tile(64, 64, 128, 4, 2),
        Tile(64, 64, 128, 4, 3),
        Tile(64, 64, 256, 4, 2, (1, 2, 4, 8)),
        Tile(64, 128, 64, 4, 2),
        Tile(64, 128, 128, 4, 2, (1, 2, 4)),
        Tile(64, 128, 256, 8, 2),
        Tile(128, 64, 64, 4, 2),
        Tile(128, 64, 128, 4, 2),
        Tile(128, 128, 64, 4, 2),
        Tile(128, 128, 64, 8, 2),
        Tile(128, 128, 128, 4, 2),
        Tile(128, 128, 128, 8, 2, (1, 2, 4)),
        Tile(128, 128, 128, 8, 3),
        Tile(128, 128, 256, 8, 2),
        Tile(128, 256, 64, 8, 2),
        Tile(128, 256, 128, 8, 2),
        Tile(128, 256, 256, 8, 2),
        Tile(256, 128, 64, 8, 2),
        Tile(256, 128, 128, 8, 2),
        Tile(256, 256, 64, 8, 2),
        Tile(256, 256, 128, 8, 2),
    ),
    ragged_output=(
        Tile(16, 16, 512, 2, 2, (1, 8)),
        Tile(16, 64, 256, 4, 2, (1, 2)),
        Tile(32, 32, 256, 4, 2, (1, 4)),
        Tile(64, 64, 128, 4, 2),
        Tile(128, 128, 128, 8, 2),
    ),
    narrow_loads=(
        Tile(16, 16, 256, 4, 2, (1, 8)),
        Tile(16, 64, 128, 4, 2, (1, 4)),
        Tile(32, 32, 128, 4, 2, (1, 4)),
        Tile(64, 64, 64, 4, 2, (1, 4)),
        Tile(128, 128, 64, 8, 2),
    ),
)


def pool(device: Device, dtype: str, layout: str, epilogue: str) -> list[Kernel]:
    return [
        tuning.apply(config.kernel(), get_op("gemm"))
        for config in configurations(_TILES, dtype, layout, epilogue)
        if _fits(config, device)
        for tuning in tunings(device, search=_bound_by_matrix_units(config))
    ]


def _bound_by_matrix_units(config: TritonGemm) -> bool:
    aligned = all(getattr(config, f"align_{size}") >= 8 for size in contiguous_sizes(config.layout))
    return aligned and config.split_k == 1 and min(config.tile_m, config.tile_n) >= 64


def _fits(config: TritonGemm, device: Device) -> bool:
    # The last stage of the pipeline is in registers.
    step_bytes = (config.tile_m + config.tile_n) * config.tile_k * ITEM_BYTES[config.dtype]
    accumulators = config.tile_m * config.tile_n // (config.num_warps * device.warp_size)
    # An RDNA thread has half the registers, and spills heavily if it must also stage a deep step in them.
    staged = step_bytes // (4 * config.num_warps * device.warp_size)
    in_registers = accumulators <= 128 if device.has(Capability.MFMA) else accumulators + staged <= 112
    return in_registers and step_bytes * (config.num_stages - 1) <= device.shared_bytes
