"""Says where PyTorch's operators have their operands, and which problem those make."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilepick.datagen.workloads._blas import shared_dtype
from tilepick.datagen.workloads.workload import Fields
from tilepick.errors import InputError


class _Tensor(NamedTuple):
    sizes: list[int]
    strides: list[int] | None  # older releases record none
    dtype: str | None


def _argument(arguments: Any, key: str, place: int) -> Any:
    values = arguments.get(key) if isinstance(arguments, dict) else None
    return values[place] if isinstance(values, list) and place < len(values) else None


def _tensor(arguments: Any, place: int) -> _Tensor:
    sizes, strides, dtype = (
        _argument(arguments, f"Input {key}", place) for key in ("Dims", "Strides", "type")
    )
    if sizes is None:
        raise InputError("has no shapes; profile with record_shapes=True")
    for numbers in (sizes, strides or sizes):
        if (
            not isinstance(numbers, list)
            or {*map(type, numbers)} != {int}
            or not 1 < len(numbers) == len(sizes)
        ):
            raise InputError("has an operand that is no dense matrix")
    name = str(dtype).removeprefix("c10::").replace("signed char", "int8") if dtype else None
    return _Tensor(sizes, strides or None, name)


def _dtype(a: _Tensor, b: _Tensor) -> str | None:
    try:
        return shared_dtype(a.dtype, b.dtype) if a.dtype and b.dtype else None
    except InputError as error:
        raise InputError(f"cannot be used: {error}") from None


@dataclass(frozen=True)
class _Product:
    first: int  # A's place among the arguments; B is next
    depth: int = 0

    def fields(self, arguments: Any) -> Fields:
        a, b = _tensor(arguments, self.first), _tensor(arguments, self.first + 1)
        (*batch, m, k), (*b_batch, b_k, n) = a.sizes, b.sizes
        if (batch, k) != (b_batch, b_k):
            raise InputError("has operands whose sizes do not agree")
        layout = f"{_order(a.strides)}{_order(b.strides)}r" if a.strides and b.strides else None
        return {"m": m, "n": n, "k": k, "batch": math.prod(batch), "dtype": _dtype(a, b), "layout": layout}


def _order(strides: list[int]) -> str:
    """Return a matrix's layout letter. PyTorch copies one that is contiguous neither way into row-major."""
    return "c" if strides[-2] == 1 != strides[-1] else "r"


@dataclass(frozen=True)
class _Attention:
    causal: int  # places among the arguments, which begin with Q, K and V
    bias: int | None = None
    depth: int = 1  # how far below the function that the user calls
    heads_first: bool = True
    mask: str = "top_left"

    def fields(self, arguments: Any) -> Fields:
        q, k, v = (self._by_head(_tensor(arguments, place)) for place in range(3))
        if self.bias is not None and _argument(arguments, "Input Dims", self.bias):
            raise InputError("has a mask or bias tensor, which no problem describes")
        *batch, heads, seqlen_q, head_dim = q.sizes
        causal = str(_argument(arguments, "Concrete Inputs", self.causal))
        # On a square the two diagonals are one, and picks go by this name.
        mask = "bottom_right" if seqlen_q == k.sizes[-2] else self.mask
        # With one head or one token the layouts coincide, so such a tensor says nothing.
        strides = next((t.strides for t in (q, k) if min(t.sizes[-3:-1]) > 1), q.strides and [0, 1, 1])
        return {
            "batch": math.prod(batch),
            "heads": heads,
            "seqlen_q": seqlen_q,
            "seqlen_k": k.sizes[-2],
            "head_dim": head_dim,
            "kv_heads": k.sizes[-3],
            "v_dim": v.sizes[-1],
            "dtype": _dtype(q, k),
            "mask": {"True": mask, "False": "none"}.get(causal),
            "layout": strides and ("bshd" if strides[-3] < strides[-2] else "bhsd"),
        }

    def _by_head(self, tensor: _Tensor) -> _Tensor:
        """Put a tensor's last axes in the order heads, tokens, size."""
        sizes, strides, dtype = tensor
        if self.heads_first:
            return _Tensor([1, *sizes], strides and [0, *strides], dtype)
        if len(sizes) != 4:
            raise InputError("has sequences of several lengths, which the trace does not record")
        axes = (0, 2, 1, 3)
        return _Tensor([sizes[axis] for axis in axes], strides and [strides[axis] for axis in axes], dtype)


_PRODUCTS = {f"aten::{name}": _Product(0) for name in ("mm", "bmm", "_int_mm", "_scaled_mm", "_scaled_mm_v2")}
_PRODUCTS |= {f"aten::{name}": _Product(1) for name in ("addmm", "_addmm_activation", "baddbmm", "baddbmm_")}
# On a CPU, a batched product may loop over this one.
_PRODUCTS["aten::addmm_"] = _Product(1, depth=1)
_ATTENTIONS = {
    "aten::scaled_dot_product_attention": _Attention(causal=5, bias=3, depth=0),
    # A compiled model calls these directly.
    "aten::_scaled_dot_product_flash_attention": _Attention(causal=4),
    "aten::_scaled_dot_product_flash_attention_for_cpu": _Attention(causal=4, bias=5),
    "aten::_scaled_dot_product_efficient_attention": _Attention(causal=6, bias=3),
    "aten::_scaled_dot_product_cudnn_attention": _Attention(causal=6, bias=3),
    "aten::_flash_attention_forward": _Attention(causal=8, depth=2, heads_first=False, mask="bottom_right"),
}
OPERATORS: Mapping[str, Mapping[str, _Product | _Attention]] = {"gemm": _PRODUCTS, "fmha": _ATTENTIONS}
_CUSTOM = r"(?!aten::|autograd::)\w+::\w*"
# Operators that do the same kind of work, and are named so that their absence is no surprise.
UNREAD = {
    "gemm": re.compile(rf"aten::(?:\w*grouped_mm|_weight_int|addbmm)|{_CUSTOM}(?:gemm|_mm|moe)"),
    "fmha": re.compile(rf"aten::_scaled_dot\w*backward|{_CUSTOM}(?:attention|attn|mha|fwd)"),
}
