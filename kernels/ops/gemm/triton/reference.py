"""The GEMM that the others are checked against: fp32 throughout, no matrix units, 64-bit indices."""

import triton
import triton.language as tl


@triton.jit
def reference(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    a_row: tl.tensor,
    a_depth: tl.tensor,
    b_depth: tl.tensor,
    b_column: tl.tensor,
    alpha: tl.tensor,
    bias: tl.tensor,
    scale_a: tl.tensor,
    scale_b: tl.tensor,
    scale_a_row: tl.tensor,
    scale_a_depth: tl.tensor,
    scale_b_column: tl.tensor,
    scale_b_depth: tl.tensor,
    SCALING: tl.constexpr,
    EPILOGUE: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """`n` counts the columns of C. For SwiGLU, B has as many again."""
    block = tl.program_id(0).to(tl.int64)
    across, down = tl.cdiv(n, TILE), tl.cdiv(m, TILE)
    matrix = block // (across * down)
    rows = (block // across % down * TILE + tl.arange(0, TILE))[:, None]
    columns = (block % across * TILE + tl.arange(0, TILE))[None, :]
    a += matrix * m * k + rows * a_row
    b += matrix * k * n * (2 if EPILOGUE == "swiglu" else 1) + columns * b_column
    total, up = tl.zeros((TILE, TILE), tl.float32), tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, DEPTH):
        depths = start + tl.arange(0, DEPTH).to(tl.int64)
        x = tl.load(a + depths[None, :] * a_depth, mask=(rows < m) & (depths[None, :] < k), other=0.0)
        in_b = (columns < n) & (depths[:, None] < k)
        y = tl.load(b + depths[:, None] * b_depth, mask=in_b, other=0.0)
        left, right = x.to(tl.float32), y.to(tl.float32)
        if SCALING > 0:
            of_a = rows * scale_a_row + start // SCALING * scale_a_depth
            of_b = columns // SCALING * scale_b_column + start // SCALING * scale_b_depth
            left *= tl.load(scale_a + of_a, mask=rows < m, other=0.0)
            right *= tl.load(scale_b + of_b, mask=columns < n, other=0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
        if EPILOGUE == "swiglu":
            y = tl.load(b + n * b_column + depths[:, None] * b_depth, mask=in_b, other=0.0)
            up = tl.dot(left, y.to(tl.float32), up, input_precision="ieee")
    total *= alpha
    if EPILOGUE == "swiglu":
        total *= tl.sigmoid(total) * alpha * up
    elif EPILOGUE != "none":
        total += tl.load(bias + columns, mask=columns < n).to(tl.float32)
    if EPILOGUE == "gelu":
        total *= (1 + tl.erf(total * 0.5**0.5)) / 2
    elif EPILOGUE == "gelu_tanh":
        total *= tl.sigmoid((8 / 3.141592653589793) ** 0.5 * total * (1 + 0.044715 * total * total))
    tl.store(c + (matrix * m + rows) * n + columns, total, mask=(rows < m) & (columns < n))
