"""Turns BLAS's column-major description of a GEMM into tilepick's."""

from tilepick.datagen.workloads.workload import Fields
from tilepick.dtypes import canonical_dtype
from tilepick.errors import InputError


def row_major(m: int, n: int, k: int, a_transposed: bool, b_transposed: bool) -> Fields:
    """Restate a GEMM. A column-major A · B is the same memory as a row-major Bᵀ · Aᵀ, so the operands swap.

    >>> row_major(4096, 72, 11008, True, False)
    {'m': 72, 'n': 4096, 'k': 11008, 'layout': 'rcr'}
    """
    return {"m": n, "n": m, "k": k, "layout": f"{'rc'[b_transposed]}{'rc'[a_transposed]}r"}


def is_transposed(name: str, letter: str) -> bool:
    """Read a BLAS transpose flag. For real numbers, the conjugate transpose C is T."""
    if letter.upper() not in ("N", "T", "C"):
        raise InputError(f"{name} is {letter!r}, not N or T")
    return letter.upper() != "N"


def shared_dtype(a: str, b: str) -> str:
    if canonical_dtype(a) != canonical_dtype(b):
        raise InputError(f"A is {a} but B is {b}, and a problem has one dtype")
    return canonical_dtype(a)
