"""The GEMM problem."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilepick.dtypes import ITEM_BYTES, SCALED, canonical_dtype
from tilepick.errors import unknown
from tilepick.kernel import Rule, multiple_of
from tilepick.ops.problem import Problem

LAYOUTS = tuple(a + b + c for c in "rc" for a in "rc" for b in "cr")
ACTIVATIONS = ("gelu", "gelu_tanh", "swiglu")
EPILOGUES = ("none", "bias", *ACTIVATIONS)
# Those whose kernels read a bias. For the two GELUs, its address may be null.
WITH_BIAS = ("bias", "gelu", "gelu_tanh")


@dataclass(frozen=True)
class Gemm(Problem):
    """C[m, n] = alpha · A[m, k] · B[k, n], and then the epilogue, `batch` times.

    `layout` says whether A, B and C are row- or column-major; `rcr` is `x @ w.T`.

    The epilogue "bias" adds beta · bias. "gelu" and "gelu_tanh" add it if there is one, and apply GELU.
    For "swiglu", the first n / 2 columns of alpha · A · B are the gate and the rest the up projection, and
    C[m, n / 2] = silu(gate) · up.

    >>> Gemm(1, 4096, 4096, dtype="half").dtype
    'fp16'
    """

    m: int
    n: int
    k: int
    batch: int = 1
    dtype: str = "fp16"
    layout: str = "rcr"
    epilogue: str = "none"

    op = "gemm"
    optional_fields = ("epilogue",)

    @classmethod
    def canonical(cls, field: str, value: object) -> str:
        if field == "dtype":
            return canonical_dtype(value)
        text, known = str(value).strip().lower(), LAYOUTS if field == "layout" else EPILOGUES
        if text not in known:
            raise unknown(field, value, known)
        return text

    @classmethod
    def built_for(cls, traits: Mapping[str, Any]) -> dict[str, Any]:
        """Return the variant fields that a kernel's traits fix.

        CK's `epilogue` trait, such as "cshuffle", says only how the plain product is stored.

        For a kernel of no known family it is a setting like any other, which may mean anything.
        """
        fixed = super().built_for(traits)
        if "family" not in traits:
            fixed.pop("epilogue", None)
        return fixed if fixed.get("epilogue", "none") in EPILOGUES else fixed | {"epilogue": "none"}


def offered(dtype: str, layout: str, epilogue: str) -> bool:
    """Say whether tilepick's own kernels have this epilogue for such operands."""
    if epilogue in ACTIVATIONS and ITEM_BYTES[dtype] < 2:
        return False
    return epilogue != "swiglu" or layout == "rcr"


def output_columns(n: Any, epilogue: str) -> Any:
    """Return how many columns of C come from n of B. `n` may be an array or a formula."""
    return n // 2 if epilogue == "swiglu" else n


def epilogue_suffix(epilogue: str) -> str:
    """Return the suffix that a kernel's name has for an epilogue."""
    return "" if epilogue == "none" else f"_{epilogue}"


def epilogue_rules(epilogue: str) -> list[Rule]:
    return multiple_of("n", 2, "B is a gate and an up projection") if epilogue == "swiglu" else []


def output_dtype(dtype: str) -> str:
    """Return c's dtype: narrower floats are multiplied into fp16, or with scales into bf16."""
    return "bf16" if dtype in SCALED else "fp16" if dtype in ("fp8", "bf8", "fp4") else dtype


def contiguous_sizes(layout: str) -> tuple[str, str, str]:
    """Return the size along which each of A, B and C is contiguous in memory.

    >>> contiguous_sizes("rcr")
    ('k', 'k', 'n')
    """
    a, b, c = (letter == "r" for letter in layout)
    return "k" if a else "m", "n" if b else "k", "n" if c else "m"
