"""The rule by which a result is right, and the table of tolerances that goes with it."""

import math
from typing import Any, NamedTuple

from tilepick.kernels.runner import Measurement

# One unit in the last place. Those of fp32 and fp64 also leave room for another order of summing.
ROUNDING = {"fp64": 2**-33, "fp32": 2**-18, "tf32": 2**-10, "fp16": 2**-10, "bf16": 2**-7, "fp8": 2**-3}
# Someone else's kernel may round any number of times on the way to its output.
_UNKNOWN_ROUNDINGS, _LOOSEST = 8, 2**-2


class Tolerance(NamedTuple):
    """A result passes if |result − reference| ≤ bound × (|reference| + typical) in every element."""

    bound: float
    typical: float
    probes: int = 16  # how many of the reference's values are checked against numpy; at least 2


def usual_bound(dtype: str) -> float:
    """The bound for a kernel of which only the coarsest dtype is known. Triton multiplies fp32 as TF32."""
    return min(_UNKNOWN_ROUNDINGS * ROUNDING["tf32" if dtype == "fp32" else dtype], _LOOSEST)


def errors(result: Any, reference: Any, typical: float) -> Any:
    """The error of each element of a numpy array or a tensor. Each backend's `compare` kernel is the same."""
    return abs(result - reference) / (abs(reference) + typical)


def verdict(kernel: str, error: float, bound: float, output: str = "an output") -> Measurement:
    """The outcome, as yet with no time, of a kernel whose largest error is `error`."""
    if not math.isfinite(error):
        reason = f"it left part of {output} unwritten, wrote NaN or a wrong integer, or wrote past the end"
        return Measurement(kernel, "wrong", reason)
    if error > bound:
        reason = f"its error of {error:.2g} in {output} exceeds the tolerance of {bound:.2g}"
        return Measurement(kernel, "wrong", reason, error=error)
    return Measurement(kernel, error=error)
