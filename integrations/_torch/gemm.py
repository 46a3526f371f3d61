"""Matrix products of eligible tensors. Each function gives the result, or why PyTorch should."""

from typing import Any

from torch import Tensor

from tilepick.integrations._torch.eligibility import DTYPES, NEGATED, NO_TARGET, SHAPES, STRIDES
from tilepick.integrations._torch.stats import Outcome
from tilepick.integrations._torch.targets import target_for
from tilepick.kernel import LARGEST_ROW_STRIDE
from tilepick.kernels.ops.gemm.operands import OPERANDS, PLAIN, Epilogue, Strides
from tilepick.ops.gemm.problem import output_columns

MOVED = "the weights have moved since `patch`"
_LARGEST_FACTOR = 3e38  # alpha and beta are passed as fp32
# The strides of A along m and k, of B along k and n, and of each along the batch.
Steps = tuple[int, int, int, int, int, int]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None = None) -> Outcome:
    if weight.ndim != 2:
        return SHAPES
    if activation == "swiglu" and bias is not None:
        return "the bias"
    (n, k), (across, down) = weight.shape, weight.stride()
    if bias is None:
        return _by_matrix(input, weight, k, n, down, across, PLAIN, activation)
    if bias.shape != (n,) or (epilogue := bias_epilogue(bias, 1, 1, 0, bias.stride(0))) is None:
        return "the bias"
    return _by_matrix(input, weight, k, n, down, across, epilogue, activation)


def swiglu(input: Tensor, gate: Tensor, up: Tensor) -> Outcome:
    weight = joined(gate, up)
    return MOVED if weight is None else linear(input, weight, None, "swiglu")


def joined(gate: Tensor, up: Tensor) -> Tensor | None:
    """Return two weights as one tensor, or None once they are no longer its halves, as after a move."""
    if not (gate.shape == up.shape and gate.is_contiguous() and up.is_contiguous()):
        return None
    if up.data_ptr() - gate.data_ptr() != gate.nbytes or gate.untyped_storage().nbytes() != 2 * gate.nbytes:
        return None
    n, k = gate.shape
    return None if gate.storage_offset() else gate.as_strided((2 * n, k), (k, 1))


def matmul(input: Tensor, other: Tensor) -> Outcome:
    if other.ndim == 2:
        (k, n), (b_k, b_n) = other.shape, other.stride()
        return _by_matrix(input, other, k, n, b_k, b_n, PLAIN)
    if not 2 < input.ndim == other.ndim:
        return SHAPES
    (*outer, m, k), (*other_outer, depth, n) = input.shape, other.shape
    if outer != other_outer or k != depth or not input.numel() or not n:
        return SHAPES
    a, b = (input.flatten(0, -3), other.flatten(0, -3)) if len(outer) > 1 else (input, other)
    (a_batch, *a_steps), (b_batch, *b_steps) = a.stride(), b.stride()
    steps: Any = (*a_steps, *b_steps, a_batch, b_batch)
    return _multiply(a, b, (m, n, k, a.shape[0]), steps, PLAIN, (*outer, m, n))


def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, beta: float, alpha: float) -> Outcome:
    # With an alpha of 0, PyTorch does not read the matrices, so their NaNs do not spread.
    if not (0 < abs(alpha) < _LARGEST_FACTOR and abs(beta) < _LARGEST_FACTOR):
        return "alpha or beta"
    if mat1.ndim != 2 or mat2.ndim != 2 or input.ndim > 2:
        return SHAPES
    (rows, columns), (down, across) = (1, 1, *input.shape)[-2:], (0, 0, *input.stride())[-2:]
    if rows not in (1, mat1.shape[0]) or columns not in (1, mat2.shape[1]):
        return SHAPES
    epilogue = bias_epilogue(input, beta, alpha, down if rows > 1 else 0, across if columns > 1 else 0)
    (k, n), (b_k, b_n) = mat2.shape, mat2.stride()
    return _by_matrix(mat1, mat2, k, n, b_k, b_n, epilogue) if epilogue else "the bias"


def bias_epilogue(bias: Tensor, beta: float, alpha: float, down: int, across: int) -> Epilogue | None:
    if not beta:
        return Epilogue(alpha)
    address = bias.data_ptr()
    if not address or bias.is_neg() or down + across > LARGEST_ROW_STRIDE:
        return None
    return Epilogue(alpha, beta, address, down, across)


def _by_matrix(
    a: Tensor,
    b: Tensor,
    k: int,
    n: int,
    b_k: int,
    b_n: int,
    epilogue: Epilogue,
    activation: str | None = None,
) -> Outcome:
    """Multiply by a matrix.

    Every axis of `a` but the last counts toward m. B's sizes are given, since a transpose takes time.
    """
    shape = a.shape
    if not (shape and n and k and shape[-1] == k and (m := a.numel() // k)):
        return SHAPES
    result: tuple[int, ...]
    width = n // 2 if activation == "swiglu" else n
    if len(shape) == 2:
        (a_m, a_k), result = a.stride(), (m, width)
    else:
        a_m, a_k, result = k, 1, (*shape[:-1], width)
        if not a.is_contiguous():
            # The C kernels take no strides.
            a = (a if a.is_cuda else a.contiguous()).reshape(m, k)
            a_m, a_k = a.stride()
    return _multiply(a, b, (m, n, k, 1), (a_m, a_k, b_k, b_n, 0, 0), epilogue, result, activation)


def _multiply(
    a: Tensor,
    b: Tensor,
    sizes: tuple[int, ...],
    steps: Steps,
    epilogue: Epilogue,
    shape: tuple[int, ...],
    activation: str | None = None,
) -> Outcome:
    (m, n, k, _), (a_m, a_k, b_k, b_n, _, _) = sizes, steps
    # The stride along a size of 1 means nothing.
    if (a_k == 1 or k == 1) and (a_m >= k or m == 1):
        first = "r"
    elif (a_m == 1 or m == 1) and a_k >= m:
        first = "c"
    else:
        return STRIDES
    if (b_k == 1 or k == 1) and (b_n >= k or n == 1):
        layout = first + "cr"
    elif (b_n == 1 or n == 1) and b_k >= n:
        layout = first + "rr"
    else:
        return STRIDES
    if a.is_neg() or b.is_neg():
        return NEGATED
    if (target := target_for(a.device)) is None:
        return NO_TARGET
    if activation == "swiglu" and layout != "rcr":
        return STRIDES
    request = (
        "gemm",
        sizes,
        (DTYPES[a.dtype], layout, activation or ("bias" if epilogue.bias else "none")),
        (),
    )
    if why := target.known_refusal(request):
        return why
    output = a.new_empty(*shape)
    return target.run(request, OPERANDS, (a.data_ptr(), b.data_ptr()), output, epilogue, steps, _strides)


def _strides(p: Any, steps: Steps) -> Strides:
    a_m, a_k, b_k, b_n, a_batch, b_batch = steps
    a_lines, a, a_width = (p.m, a_m, p.k) if p.layout[0] == "r" else (p.k, a_k, p.m)
    b_lines, b, b_width = (p.k, b_k, p.n) if p.layout[1] == "r" else (p.n, b_n, p.k)
    a, b = a if a_lines > 1 else a_width, b if b_lines > 1 else b_width
    if p.batch == 1:
        a_batch, b_batch = a * a_lines, b * b_lines
    c = output_columns(p.n, p.epilogue)
    return Strides(a, b, c, a_batch, b_batch, p.m * c)
