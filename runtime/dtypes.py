"""Element types, and the names that other tools give them."""

from typing import Any

from tilepick.errors import unknown

# fp4 comes only in imported timings, so no code allocates half a byte.
ITEM_BYTES: dict[str, Any] = {
    "fp16": 2,
    "bf16": 2,
    "fp8": 1,
    "bf8": 1,
    "fp32": 4,
    "fp64": 8,
    "int8": 1,
    "fp4": 0.5,
}
# fp8 values that come with fp32 factors: one for each row of A and column of B, or for the whole of each; or
# one for each 1 × SCALE_BLOCK of A and each SCALE_BLOCK × SCALE_BLOCK of B.
SCALED, SCALE_BLOCK = ("fp8_row", "fp8_block"), 128
ITEM_BYTES |= dict.fromkeys(SCALED, 1)

_OTHER_NAMES = {
    "fp16": ("float16", "half", "f16", "f16_r"),
    "bf16": ("bfloat16", "bf16_r"),
    "fp8": ("e4m3", "f8", "f8_r", "float8_e4m3fn", "float8_e4m3fnuz", "f8_fnuz_r"),
    "bf8": ("e5m2", "bf8_r", "float8_e5m2", "float8_e5m2fnuz", "bf8_fnuz_r"),
    "fp8_row": ("fp8_tensor",),
    "fp8_block": (),
    "fp32": ("float32", "float", "f32", "f32_r"),
    "fp64": ("float64", "double", "f64", "f64_r"),
    "int8": ("i8", "i8_r"),
    "fp4": ("e2m1", "f4", "f4_r", "fp4x2", "mxfp4", "float4_e2m1fn_x2"),
}
DTYPE_SPELLINGS = {name: dtype for dtype, names in _OTHER_NAMES.items() for name in (dtype, *names)}


def canonical_dtype(dtype: object) -> str:
    """Return tilepick's name for a dtype, given as text or as a torch or numpy dtype.

    >>> canonical_dtype("torch.bfloat16")
    'bf16'
    """
    text = dtype.__name__ if isinstance(dtype, type) else str(dtype)
    try:
        return DTYPE_SPELLINGS[text.strip().lower().removeprefix("torch.")]
    except KeyError:
        raise unknown("dtype", dtype, ITEM_BYTES) from None


def element_dtype(dtype: str) -> str:
    """Return the dtype of the values alone, whether or not they come with scales."""
    return "fp8" if dtype in SCALED else dtype
