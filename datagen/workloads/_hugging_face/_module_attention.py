"""Finds the heads of one of transformers' attention modules, from its weights and its attributes."""

import re
from collections.abc import Mapping
from typing import Any

from tilepick.datagen.workloads._hugging_face._layers import Heads, Projection

QUERY = ("q_proj", "query", "query_proj", "q_lin", "Wq", "q")
KEY, VALUE = (
    ("k_proj", "key", "key_proj", "k_lin", "Wk", "k"),
    ("v_proj", "value", "value_proj", "v_lin", "Wv", "v"),
)
PACKED = ("qkv_proj", "query_key_value", "c_attn", "Wqkv", "qkv")
_OUTPUT = ("o_proj", "out_proj", "c_proj", "dense", "Wo", "out_lin")
_MIXES_TOKENS = re.compile("Attention|MLA$|Mixer$|DeltaNet$|ShortConv$|RecurrentBlock$")
_NO_SOFTMAX = re.compile("Linear|Lightning|Delta|Rwkv|Deformable|Mixer|Conv|RecurrentBlock")


def is_attention(module: Any) -> bool:
    """Tell whether a module is attention, or a layer that stands in its place."""
    return bool(_MIXES_TOKENS.search(type(module).__name__))


def among(names: tuple[str, ...], weights: Mapping[str, Projection]) -> str | None:
    return next((name for name in names if name in weights), None)


def heads_of(module: Any, weights: Mapping[str, Projection], stated_heads: int) -> Heads | None:
    """Return a module's heads over all ranks, or None unless they account for its weights exactly."""
    # Kimi Linear's latent attention has its model's name.
    if _NO_SOFTMAX.search(type(module).__name__) and "kv_b_proj" not in weights:
        return None
    query, key, packed, output = (
        weights.get(among(names, weights) or "") for names in (("q_b_proj", *QUERY), KEY, PACKED, _OUTPUT)
    )
    head_dim = _size(module, "qk_head_dim", "head_dim", "head_size", "attention_head_size")
    if not head_dim and query and stated_heads:
        head_dim = query.n // stated_heads
    if not head_dim or not (query or packed):
        return None
    v_dim = _size(module, "v_head_dim") or head_dim
    # The output's width comes first, because Q's may include a gate.
    heads = output.k // v_dim if output else query.n // head_dim if query else stated_heads
    if packed:
        kv_heads, rest = divmod(packed.n - heads * head_dim, head_dim + v_dim)
    elif key:
        kv_heads, rest = divmod(key.n, head_dim)
    elif "kv_b_proj" in weights:
        kv_heads, rest = heads, 0
    else:  # it reads another layer's cache, or has one tensor for both K and V
        kv_heads, rest = divmod(heads, _size(module, "num_key_value_groups") or heads + 1)
    if rest or kv_heads < 1 or heads % kv_heads:
        return None
    return Heads(heads, kv_heads, head_dim, v_dim)


def _size(module: Any, *names: str) -> int:
    return next((value for name in names if type(value := getattr(module, name, None)) is int), 0)
