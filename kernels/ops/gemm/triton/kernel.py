"""The Triton GEMM. Each configuration is this one kernel with other constants."""

import triton
import triton.language as tl

from tilepick.kernels.ops.gemm.triton.activations import gelu, gelu_tanh, swiglu

# Tiles are visited in bands of this many rows, so that neighbouring blocks share operands in the cache.
BAND = tl.constexpr(8)


@triton.jit
def gemm(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    partials: tl.tensor,
    arrivals: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    batch: tl.tensor,
    a_stride: tl.tensor,
    b_stride: tl.tensor,
    c_stride: tl.tensor,
    a_batch: tl.tensor,
    b_batch: tl.tensor,
    c_batch: tl.tensor,
    alpha: tl.tensor,
    beta: tl.tensor,
    bias: tl.tensor,
    bias_m: tl.tensor,
    bias_n: tl.tensor,
    bias_batch: tl.tensor,
    scale_a: tl.tensor,
    scale_b: tl.tensor,
    scale_a_row: tl.tensor,
    scale_a_depth: tl.tensor,
    scale_b_column: tl.tensor,
    scale_b_depth: tl.tensor,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    STORE_N: tl.constexpr,
    SPLIT_K: tl.constexpr,
    A_ALONG_K: tl.constexpr,
    B_ALONG_K: tl.constexpr,
    TMA: tl.constexpr,
    PERSISTENT: tl.constexpr,
    SWAP: tl.constexpr,
    PRECISE_EVERY: tl.constexpr,
    EPILOGUE: tl.constexpr,
    SCALING: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """With TMA, `a` and `b` are tensor descriptors, and so is `c` if the kernel is also persistent.

    SCALING is 0 for no scales, 1 for those of rows and columns, or else the side of a block of them.
    `n` counts the columns of C. For SwiGLU, B has twice as many, and a tile's sums are gates and then ups.
    """
    GATED: tl.constexpr = EPILOGUE == "swiglu"
    WIDTH: tl.constexpr = TILE_N // 2 if GATED else TILE_N
    tiles_m, tiles_n, steps = tl.cdiv(m, TILE_M), tl.cdiv(n, WIDTH), tl.cdiv(k, TILE_K)
    tiles = tiles_m * tiles_n * batch
    left, right = (a, a_stride, a_batch, m), (b, b_stride, b_batch, n)
    output = (c, c_stride, c_batch, m, n)
    epilogue = (alpha, beta, bias, bias_m, bias_n, bias_batch)
    scales = (scale_a, scale_a_row, scale_a_depth, m), (scale_b, scale_b_column, scale_b_depth, n)
    block = tl.program_id(0).to(m.dtype)
    if OVERLAP:
        # It may have been started before the stream's previous kernel ended, and so may the next.
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()
    if PERSISTENT:
        blocks = tl.num_programs(0).to(m.dtype)
        # The store counts tiles by itself, which lets the next tile's loads start before it ends.
        stored = block - blocks
        for tile in tl.range(block, tiles, blocks, flatten=TMA):
            corner = _corner(tile, tiles_m, tiles_n, TILE_M, WIDTH)
            total = _multiply(
                left, right, scales, corner, k, 0, steps,
                TILE_M, TILE_N, TILE_K, A_ALONG_K, B_ALONG_K, TMA, SWAP, PRECISE_EVERY, SCALING, GATED,
            )  # fmt: skip
            stored += blocks
            corner = _corner(stored, tiles_m, tiles_n, TILE_M, WIDTH)
            _store(_gated(total, alpha) if GATED else total, output, epilogue, corner, STORE_N, EPILOGUE, TMA)
    else:
        tile, split = block // SPLIT_K, block % SPLIT_K
        corner = _corner(tile, tiles_m, tiles_n, TILE_M, WIDTH)
        total = _multiply(
            left, right, scales, corner, k, split * steps // SPLIT_K, (split + 1) * steps // SPLIT_K,
            TILE_M, TILE_N, TILE_K, A_ALONG_K, B_ALONG_K, TMA, SWAP, PRECISE_EVERY, SCALING, GATED,
        )  # fmt: skip
        if SPLIT_K == 1:
            _store(
                _gated(total, alpha) if GATED else total, output, epilogue, corner, STORE_N, EPILOGUE, False
            )
        else:
            _combine(
                total, partials, arrivals, tile, split, output, epilogue, corner, STORE_N, EPILOGUE, SPLIT_K
            )


@triton.jit
def _corner(
    tile: tl.tensor, tiles_m: tl.tensor, tiles_n: tl.tensor, TILE_M: tl.constexpr, TILE_N: tl.constexpr
) -> tl.tuple:
    """The matrix of the batch, the row and the column at which a tile starts."""
    matrix, within = tile // (tiles_m * tiles_n), tile % (tiles_m * tiles_n)
    top, in_band = within // (BAND * tiles_n) * BAND, within % (BAND * tiles_n)
    height = tl.minimum(tiles_m - top, BAND)
    return matrix, (top + in_band % height) * TILE_M, in_band // height * TILE_N


@triton.jit
def _multiply(
    left: tl.tuple,
    right: tl.tuple,
    scales: tl.tuple,
    corner: tl.tuple,
    k: tl.tensor,
    first_step: tl.tensor,
    end_step: tl.tensor,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    A_ALONG_K: tl.constexpr,
    B_ALONG_K: tl.constexpr,
    TMA: tl.constexpr,
    SWAP: tl.constexpr,
    PRECISE_EVERY: tl.constexpr,
    SCALING: tl.constexpr,
    GATED: tl.constexpr,
) -> tl.tensor:
    """One tile of A · B, summed over a range of steps along k."""
    matrix, row, column = corner
    total = tl.zeros((TILE_N, TILE_M) if SWAP else (TILE_M, TILE_N), tl.float32)
    for step in range(first_step, end_step):
        x = _load(left, matrix, row, step * TILE_K, k, TILE_M, TILE_K, A_ALONG_K, TMA, SWAP, False)
        y = _load(right, matrix, column, step * TILE_K, k, TILE_N, TILE_K, B_ALONG_K, TMA, not SWAP, GATED)
        first, second = y if SWAP else x, x if SWAP else y
        if SCALING > 1:
            total += tl.dot(first, second) * _factors(scales, corner, step, TILE_M, TILE_N, SWAP, SCALING)
        else:
            total = tl.dot(first, second, total, max_num_imprecise_acc=PRECISE_EVERY)
    if SCALING == 1:
        total *= _factors(scales, corner, 0, TILE_M, TILE_N, SWAP, SCALING)
    return tl.trans(total) if SWAP else total


@triton.jit
def _factors(
    scales: tl.tuple,
    corner: tl.tuple,
    step: tl.tensor,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    SWAP: tl.constexpr,
    SCALING: tl.constexpr,
) -> tl.tensor:
    """The product of A's and B's scales for each of a tile's sums."""
    of_a = _scales(scales[0], corner[1], step, TILE_M, 1)
    of_b = _scales(scales[1], corner[2], step, TILE_N, SCALING)
    return of_b[:, None] * of_a[None, :] if SWAP else of_a[:, None] * of_b[None, :]


@triton.jit
def _scales(
    scales: tl.tuple, start: tl.tensor, step: tl.tensor, SIDE: tl.constexpr, SHARED_BY: tl.constexpr
) -> tl.tensor:
    """One for each row or column, or one for all if they share it. Those beyond the edge get the edge's."""
    source, stride, depth_stride, size = scales
    lines = tl.minimum(start + tl.arange(0, 1 if SIDE <= SHARED_BY else SIDE), size - 1)
    return tl.load(
        source + (lines // SHARED_BY).to(tl.int64) * stride + tl.cast(step, tl.int64) * depth_stride
    )


@triton.jit
def _load(
    operand: tl.tuple,
    matrix: tl.tensor,
    start: tl.tensor,
    depth: tl.tensor,
    k: tl.tensor,
    SIDE: tl.constexpr,
    TILE_K: tl.constexpr,
    ALONG_K: tl.constexpr,
    TMA: tl.constexpr,
    K_FIRST: tl.constexpr,
    GATED: tl.constexpr,
) -> tl.tensor:
    """SIDE × TILE_K values of A or B (TILE_K × SIDE if K_FIRST), with zeros beyond its edges."""
    source, stride, batch_stride, size = operand
    if TMA:
        if GATED:
            values = source.load([matrix, 0, start, depth]).reshape(SIDE, TILE_K)
        elif ALONG_K:
            values = source.load([matrix, start, depth]).reshape(SIDE, TILE_K)
        else:
            values = source.load([matrix, depth, start]).reshape(TILE_K, SIDE)
        if ALONG_K == K_FIRST:
            values = tl.trans(values)
    else:
        sides = tl.expand_dims(tl.arange(0, SIDE), 0 if K_FIRST else 1)
        depths = tl.expand_dims(tl.arange(0, TILE_K), 1 if K_FIRST else 0)
        # The tile's address is 64-bit; offsets within it may be 32-bit.
        source += matrix * batch_stride
        if GATED:
            source += sides // (SIDE // 2) * (size.to(tl.int64) * stride)
            sides %= SIDE // 2
        if ALONG_K:
            at = source + start.to(tl.int64) * stride + depth + (sides * stride + depths)
        else:
            at = source + start + tl.cast(depth, tl.int64) * stride + (depths * stride + sides)
        values = tl.load(at, mask=(sides < size - start) & (depths < k - depth), other=0.0)
    return values


@triton.jit
def _combine(
    partial: tl.tensor,
    partials: tl.tensor,
    arrivals: tl.tensor,
    tile: tl.tensor,
    split: tl.tensor,
    output: tl.tuple,
    epilogue: tl.tuple,
    corner: tl.tuple,
    STORE_N: tl.constexpr,
    EPILOGUE: tl.constexpr,
    SPLIT_K: tl.constexpr,
) -> None:
    """Finishes split-K in the same launch: the last split to arrive adds all of them, in a fixed order."""
    TILE_M: tl.constexpr = partial.shape[0]
    TILE_N: tl.constexpr = partial.shape[1]
    matrix, row, column = corner
    rows = tl.arange(0, TILE_M)[:, None]
    inside = rows < output[3] - row
    partials += tile * (SPLIT_K * TILE_M * TILE_N) + rows * TILE_N
    tl.store(partials + split * (TILE_M * TILE_N) + tl.arange(0, TILE_N)[None, :], partial, mask=inside)
    # Every warp's stores must be done before one thread announces them.
    tl.debug_barrier()
    if tl.atomic_add(arrivals + tile, 1, sem="acq_rel") == SPLIT_K - 1:
        tl.store(arrivals + tile, 0)
        for offset in range(0, TILE_N // 2 if EPILOGUE == "swiglu" else TILE_N, STORE_N):
            at = partials + offset + tl.arange(0, STORE_N)[None, :]
            total = _sum_of_splits(at, inside, TILE_M * TILE_N, SPLIT_K)
            if EPILOGUE == "swiglu":
                up = _sum_of_splits(at + TILE_N // 2, inside, TILE_M * TILE_N, SPLIT_K)
                total = swiglu(epilogue[0] * total, epilogue[0] * up)
            _store(total, output, epilogue, (matrix, row, column + offset), STORE_N, EPILOGUE, False)


@triton.jit
def _sum_of_splits(
    at: tl.tensor, inside: tl.tensor, STRIDE: tl.constexpr, SPLIT_K: tl.constexpr
) -> tl.tensor:
    total = tl.zeros(at.shape, tl.float32)
    for split in tl.static_range(SPLIT_K):
        total += tl.load(at + split * STRIDE, mask=inside, other=0.0, cache_modifier=".cg")
    return total


@triton.jit
def _halves(total: tl.tensor) -> tl.tuple:
    return total.reshape(total.shape[0], 2, total.shape[1] // 2).permute(0, 2, 1).split()


@triton.jit
def _gated(total: tl.tensor, alpha: tl.tensor) -> tl.tensor:
    gate, up = _halves(total)
    return swiglu(alpha * gate, alpha * up)


@triton.jit
def _store(
    total: tl.tensor,
    output: tl.tuple,
    epilogue: tl.tuple,
    corner: tl.tuple,
    STORE_N: tl.constexpr,
    EPILOGUE: tl.constexpr,
    TMA: tl.constexpr,
) -> None:
    """Applies any epilogue but SwiGLU, and writes STORE_N columns at a time to spare registers."""
    ROWS: tl.constexpr = total.shape[0]
    COLUMNS: tl.constexpr = total.shape[1]
    matrix, row, column = corner
    if COLUMNS > STORE_N:
        first, second = _halves(total)
        _store(first, output, epilogue, corner, STORE_N, EPILOGUE, TMA)
        _store(second, output, epilogue, (matrix, row, column + COLUMNS // 2), STORE_N, EPILOGUE, TMA)
    else:
        c, stride, batch_stride, m, n = output
        alpha, beta, bias, bias_m, bias_n, bias_batch = epilogue
        rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
        inside = (rows < m - row) & (columns < n - column)
        if EPILOGUE != "swiglu":
            total *= alpha
        if EPILOGUE != "swiglu" and EPILOGUE != "none":
            wanted = inside if EPILOGUE == "bias" else inside & (bias.to(tl.int64) != 0)
            bias += matrix * bias_batch + row.to(tl.int64) * bias_m + column.to(tl.int64) * bias_n
            added = tl.load(bias + (rows * bias_m + columns * bias_n), mask=wanted, other=0.0)
            total += beta * added.to(tl.float32)
        if EPILOGUE == "gelu":
            total = gelu(total)
        elif EPILOGUE == "gelu_tanh":
            total = gelu_tanh(total)
        result = total.to(bias.dtype.element_ty)
        if TMA:
            c.store([matrix, row, column], result.reshape(1, ROWS, COLUMNS))
        else:
            c += matrix * batch_stride + row.to(tl.int64) * stride + column
            tl.store(c + (rows * stride + columns), result, mask=inside)
