"""The tanh GELU of a gated MLP, on the result of one product for its gate and up projections."""

import triton
import triton.language as tl

from tilepick.kernels.ops.gemm.triton.activations import gelu_tanh


@triton.jit
def gating(both: tl.tensor, hidden: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    """A row of `both` is n gates and then n values. One block takes BLOCK of a row's."""
    blocks_a_row = tl.cdiv(n, BLOCK)
    row = (tl.program_id(0) // blocks_a_row).to(tl.int64)
    columns = tl.program_id(0) % blocks_a_row * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(both + row * 2 * n + columns, mask=columns < n).to(tl.float32)
    up = tl.load(both + row * 2 * n + n + columns, mask=columns < n)
    # Rounded before the product, as PyTorch's two kernels round it.
    active = gelu_tanh(gate).to(up.dtype).to(tl.float32)
    tl.store(hidden + row * n + columns, (active * up.to(tl.float32)).to(up.dtype), mask=columns < n)
