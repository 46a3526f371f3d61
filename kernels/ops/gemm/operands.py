"""Where a GEMM's elements are in memory, and what is done to the product."""

from operator import mod
from typing import NamedTuple

from tilepick.dtypes import SCALE_BLOCK
from tilepick.formula import cdiv
from tilepick.kernel import Kernel
from tilepick.kernels.drivers import Placement
from tilepick.kernels.harness.operands import Buffers
from tilepick.ops.gemm.gpu import largest_stride
from tilepick.ops.gemm.problem import WITH_BIAS, Gemm, output_columns

OPERANDS, SCALED_OPERANDS = ("a", "b", "c"), ("a", "b", "scale_a", "scale_b", "c")


class Strides(NamedTuple):
    """In elements: between the rows (or columns) of A, B and C, then between the matrices of a batch."""

    a: int
    b: int
    c: int
    a_batch: int
    b_batch: int
    c_batch: int
    # Between A's scales along m and k, and B's along n and k. 0 repeats one. Empty where there are none.
    scales: tuple[int, ...] = ()

    @property
    def of_matrices(self) -> tuple[int, ...]:
        return self[:6]


def dense_strides(p: Gemm) -> Strides:
    a = p.k if p.layout[0] == "r" else p.m
    b = p.n if p.layout[1] == "r" else p.k
    c = output_columns(p.n, p.epilogue)
    return Strides(a, b, c, p.m * p.k, p.k * p.n, p.m * c, _dense_scale_strides(p))


def _dense_scale_strides(p: Gemm) -> tuple[int, ...]:
    return {"fp8_row": (1, 0, 1, 0), "fp8_block": (1, p.m, cdiv(p.k, SCALE_BLOCK), 1)}.get(p.dtype, ())


def scale_shapes(p: Gemm) -> dict[str, tuple[int, ...]]:
    """As they are measured. Blocks of A lie with m contiguous, as PyTorch and DeepGEMM want them."""
    if p.dtype == "fp8_block":
        depth = cdiv(p.k, SCALE_BLOCK)
        return {"scale_a": (depth, p.m), "scale_b": (cdiv(p.n, SCALE_BLOCK), depth)}
    return {"scale_a": (p.m,), "scale_b": (p.n,)} if p.dtype == "fp8_row" else {}


def scale_arguments(buffers: Buffers, strides: Strides) -> tuple[int, ...]:
    """What a kernel takes last, if it has scales."""
    return (*buffers.of("scale_a", "scale_b"), *strides.scales) if strides.scales else ()


def accepts(kernel: Kernel, problem: Gemm, strides: Strides) -> bool:
    """On a GPU, each tensor's strides must be as aligned as its contiguous size."""
    t, layout = kernel.traits, problem.layout
    a = t["align_k" if layout[0] == "r" else "align_m"]
    b = t["align_n" if layout[1] == "r" else "align_k"]
    if any(map(mod, strides.of_matrices, (a, b, t["align_n"]) * 2)):
        return False
    return min(strides.of_matrices) > 0 and (t["index_bits"] == 64 or max(strides[:3]) <= largest_stride(t))


def shapes(p: Gemm) -> tuple[tuple[int, int, int], ...]:
    """Of A, B and C, with the contiguous axis last."""
    m, n, k, batch = p.m, p.n, p.k, p.batch
    a = (batch, m, k) if p.layout[0] == "r" else (batch, k, m)
    b = (batch, k, n) if p.layout[1] == "r" else (batch, n, k)
    return a, b, (batch, m, output_columns(n, p.epilogue))


def placements(p: Gemm, buffers: Buffers, strides: Strides) -> tuple[Placement, Placement, Placement]:
    """A, B and C as TMA sees them."""
    a, b, c = shapes(p)
    return (
        Placement(buffers["a"], a, (strides.a_batch, strides.a, 1)),
        Placement(buffers["b"], b, (strides.b_batch, strides.b, 1)),
        Placement(buffers["c"], c, (strides.c_batch, strides.c, 1)),
    )


class Epilogue(NamedTuple):
    """What a kernel's epilogue takes at run time. The bias has C's dtype."""

    alpha: float = 1.0
    beta: float = 0.0
    bias: int = 0  # its address; 0 for none
    bias_m: int = 0  # its strides; 0 repeats it along that axis
    bias_n: int = 0
    bias_batch: int = 0


PLAIN = Epilogue()


def measured_alpha(p: Gemm) -> float:
    """Brings sums of random products to about 1, where a wrong bias or activation shows."""
    return 1.0 if p.epilogue == "none" else p.k**-0.5


def measured_epilogue(p: Gemm, buffers: Buffers) -> Epilogue:
    """For the oracle's operands, in which the bias is one row."""
    if p.epilogue in WITH_BIAS:
        return Epilogue(measured_alpha(p), 1.0, buffers["bias"], bias_n=1)
    return Epilogue(measured_alpha(p))
