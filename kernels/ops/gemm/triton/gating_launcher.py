"""Builds and launches the tanh GELU of a gated MLP."""

from tilepick.devices.description import Device
from tilepick.formula import cdiv
from tilepick.kernels.harness.auxiliary import Auxiliary
from tilepick.kernels.toolchains.triton import TritonRecipe

ALIGNMENT = 8  # what n must be a multiple of
_BLOCK = 1024


def launch(dtype: str, both: int, hidden: int, elements: int, n: int) -> Auxiliary:
    """`both` and `hidden` are addresses, and `hidden` has `elements` in rows of n."""
    return Auxiliary(_recipe, (dtype,), elements // n * cdiv(n, _BLOCK), (both, hidden, n))


def _recipe(device: Device, dtype: str) -> TritonRecipe:
    signature = {"both": f"*{dtype}", "hidden": f"*{dtype}", "n": "i32"}
    return TritonRecipe(f"{__package__}.gating", "gating", signature, {"BLOCK": _BLOCK}, {"n": ALIGNMENT})
