"""Which configurations of the CUDA attention kernel are worth building."""

from typing import NamedTuple

from tilepick.devices.description import Device
from tilepick.kernel import Kernel
from tilepick.ops.fmha.cuda import CudaAttention


class CudaTile(NamedTuple):
    m: int
    n: int
    stages: int
    q_in_registers: int = 0
    tma_store: int = 1


# By what head_dim and v_dim are padded to. Each won some prefill problem on an H100. Tall tiles have more
# consumers to hide a softmax behind; short ones spread a small problem over more multiprocessors.
_TILES = {
    (32, 32): (CudaTile(128, 128, 4, q_in_registers=1), CudaTile(256, 80, 4)),
    (64, 64): (CudaTile(128, 128, 4, q_in_registers=1), CudaTile(192, 128, 3), CudaTile(256, 64, 4)),
    (80, 80): (CudaTile(128, 128, 2, q_in_registers=1), CudaTile(192, 96, 2)),
    (96, 96): (CudaTile(128, 128, 2, q_in_registers=1), CudaTile(192, 96, 2)),
    (128, 128): (CudaTile(128, 128, 2, q_in_registers=1), CudaTile(192, 64, 4), CudaTile(192, 80, 3)),
    (192, 128): (CudaTile(128, 128, 2, tma_store=0), CudaTile(192, 64, 2)),
    (256, 256): (CudaTile(128, 64, 2, tma_store=0),),
}


def pool(device: Device, dtype: str) -> list[Kernel]:
    if dtype not in ("fp16", "bf16"):
        return []
    return [
        CudaAttention(dtype, t.m, t.n, *head, t.m // 16, t.stages, t.q_in_registers, t.tma_store).kernel()
        for head, tiles in _TILES.items()
        for t in tiles
    ]
