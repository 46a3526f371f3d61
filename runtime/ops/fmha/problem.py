"""The forward attention problem."""

from collections.abc import Iterable
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from tilepick.dtypes import canonical_dtype
from tilepick.errors import InputError, unknown
from tilepick.ops.problem import Problem, Sizes

MASKS = ("none", "top_left", "bottom_right")
LAYOUTS = ("bshd", "bhsd")

# A bare "causal" means what it means to FlashAttention, which is what decoding needs.
_OTHER_MASK_NAMES = {"false": "none", "true": "bottom_right", "causal": "bottom_right"}
_UNSTATED: Any = None


@dataclass(frozen=True)
class Attention(Problem):
    """O = softmax(scale · Q · Kᵀ) · V for each head. The scale is given at launch: it changes no timing.

    `kv_heads` defaults to `heads`, and `v_dim` to `head_dim`. A causal `mask` runs its diagonal through the
    top-left or the bottom-right corner of the scores. `layout` orders the axes of all four tensors.

    >>> Attention(1, 32, 1, 4096, 128, kv_heads=8, mask="causal").mask
    'bottom_right'
    """

    batch: int
    heads: int
    seqlen_q: int
    seqlen_k: int
    head_dim: int
    kv_heads: int = _UNSTATED
    v_dim: int = _UNSTATED
    dtype: str = "fp16"
    mask: str = "none"
    layout: str = "bshd"

    op = "fmha"
    size_fallbacks = MappingProxyType({"kv_heads": "heads", "v_dim": "head_dim"})

    @classmethod
    def checked_sizes(cls, sizes: Iterable[object]) -> Sizes:
        checked = super().checked_sizes(sizes)
        heads, kv_heads = (checked[cls.size_fields.index(name)] for name in ("heads", "kv_heads"))
        if heads % kv_heads:
            raise InputError(
                f"heads ({heads}) must be a multiple of kv_heads ({kv_heads}), "
                "as each K/V head serves an equal group of query heads"
            )
        return checked

    @classmethod
    def canonical(cls, field: str, value: object) -> str:
        if field == "dtype":
            return canonical_dtype(value)
        text, choices = str(value).strip().lower().replace("-", "_"), LAYOUTS if field == "layout" else MASKS
        text = _OTHER_MASK_NAMES.get(text, text)
        if text not in choices:
            raise unknown(field, value, choices)
        return text

    @property
    def diagonal(self) -> int:
        """Return the offset of the mask: query i sees the keys up to and including i + diagonal."""
        return {"none": self.seqlen_k, "top_left": 0}.get(self.mask, self.seqlen_k - self.seqlen_q)
