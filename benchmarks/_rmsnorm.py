"""A kernel such as users keep under `triton.autotune`."""

import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"BLOCK": block}, num_warps=warps)
    for block in (256, 1024, 4096, 8192)
    for warps in (2, 4, 8)
]


@triton.jit(do_not_specialize=["rows"])
def rmsnorm(
    x: tl.tensor, weight: tl.tensor, y: tl.tensor, rows: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr
) -> None:
    first = tl.program_id(0).to(tl.int64) * width
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(x + first + columns, columns < width, 0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / width + 1e-6)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(x + first + columns, columns < width).to(tl.float32)
        values *= scale * tl.load(weight + columns, columns < width).to(tl.float32)
        tl.store(y + first + columns, values, columns < width)
