"""Where a GEMM's elements are in memory, and what is done to the product."""

from typing import NamedTuple

from tilepick._ops.gemm.problem import Gemm


class Strides(NamedTuple):
    """In elements: between the rows (or columns) of A, B and C, then between the matrices of a batch."""

    a: int
    b: int
    c: int
    a_batch: int
    b_batch: int
    c_batch: int


def dense_strides(p: Gemm) -> Strides:
    a = p.k if p.layout[0] == "r" else p.m
    b = p.n if p.layout[1] == "r" else p.k
    return Strides(a, b, p.n, p.m * p.k, p.k * p.n, p.m * p.n)


class Epilogue(NamedTuple):
    """C = alpha · A · B + beta · bias. The bias has C's dtype."""

    alpha: float = 1.0
    beta: float = 0.0
    bias: int = 0  # its address
    bias_m: int = 0  # its strides; 0 repeats it along that axis
    bias_n: int = 0
    bias_batch: int = 0


PLAIN = Epilogue()
