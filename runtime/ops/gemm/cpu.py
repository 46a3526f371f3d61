"""Configurations of the C GEMM, which runs where there is no GPU."""

from dataclasses import asdict, dataclass, replace

from tilepick.devices.capabilities import Capability
from tilepick.devices.description import Device
from tilepick.kernel import Kernel
from tilepick.ops.gemm.problem import epilogue_rules, epilogue_suffix


@dataclass(frozen=True)
class CpuGemm:
    """This configures the C GEMM. Every configuration runs every size."""

    dtype: str
    layout: str
    # "packed" copies cache blocks into panels; "dot" and "axpy" read B in place, which suits a short m.
    pipeline: str
    tile_m: int  # tile_m × tile_n outputs stay in registers
    tile_n: int
    tile_k: int
    block_m: int  # block_m × tile_k of A and tile_k × block_n of B stay in cache
    block_n: int
    vector_width: int
    epilogue: str = "none"

    @property
    def name(self) -> str:
        tile = f"{self.tile_m}x{self.tile_n}x{self.tile_k}"
        block = f"b{self.block_m}x{self.block_n}"
        stem = f"cpu_gemm_{self.dtype}_{self.layout}_{self.pipeline}_{tile}_{block}_v{self.vector_width}"
        return stem + epilogue_suffix(self.epilogue)

    def kernel(self) -> Kernel:
        return Kernel(self.name, {"family": "cpu", **asdict(self)}, tuple(epilogue_rules(self.epilogue)))


def pool(device: Device, dtype: str, layout: str, epilogue: str) -> list[Kernel]:
    width = device.warp_size
    # Rows and vectors of a register tile.
    tiles = [(2, 4), (4, 1), (4, 2), (4, 3), (6, 2), (8, 1)]
    if device.has(Capability.VECTOR_REGISTERS_32):
        tiles += [(6, 4), (8, 3), (12, 2)]
    configs = [
        CpuGemm(dtype, layout, "packed", rows, columns, depth, rows * down, columns * across, width)
        for rows, columns in ((rows, vectors * width) for rows, vectors in tiles)
        for depth, down, across in ((128, 8, 4), (384, 16, 8))
    ]
    if layout == "rcr":
        for rows, columns in ((1, 4), (1, 8), (2, 4), (3, 3), (4, 2), (4, 4), (8, 2)):
            configs.append(CpuGemm(dtype, layout, "dot", rows, columns, 4096, rows * 8, columns, width))
    elif layout[1] == "r":
        for rows, vectors in ((1, 4), (1, 8), (2, 4), (4, 2), (6, 2)):
            columns = vectors * width
            configs.append(CpuGemm(dtype, layout, "axpy", rows, columns, 32, rows * 8, columns, width))
    return [replace(config, epilogue=epilogue).kernel() for config in configs]
