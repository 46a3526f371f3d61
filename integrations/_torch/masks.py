"""The masks that attention's kernels take, beyond a causal one."""

import sys
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from tilepick.errors import InputError
from tilepick.ops.fmha.problem import Attention
from tilepick.ops.problem import checked_size

OTHER_MASK = "a mask that is not boolean, or differs by head"


@dataclass(frozen=True)
class KeyRanges:
    """The keys that each query sees, for `attention`'s `attn_mask`."""

    table: Tensor  # (batch, queries, 3), in the format of `kernels.ops.fmha.operands`


def padded_mask(
    seqlen_q: int,
    ends: Tensor,
    *,
    starts: Tensor | None = None,
    causal: bool | str = False,
    window: int | None = None,
) -> KeyRanges:
    """Return a mask in which sequence b has the keys from `starts[b]`, or 0, up to `ends[b]`.

    Nothing is read on the host.

    The queries are a sequence's last positions, or with `causal="top_left"` the tensor's first. A query sees
    no key that is `window` or more positions away.
    """
    stop = _integers("ends", ends)[:, None]
    start = torch.zeros_like(stop) if starts is None else _integers("starts", starts, ends)[:, None]
    query, mask = _positions(seqlen_q, ends)[None], _mask_name(causal)
    return _ranges(start, stop, query if mask == "top_left" else query + stop - seqlen_q, mask, window)


def packed_mask(
    total_q: int,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor | None = None,
    *,
    causal: bool | str = False,
    window: int | None = None,
) -> KeyRanges:
    """Return a mask for sequences laid end to end in a batch of one. Nothing is read on the host.

    Each `cu_seqlens` holds where every sequence starts, and then where the last ends. Queries after that see
    nothing. `causal` and `window` are as for `padded_mask`, within each sequence.
    """
    queries = _integers("cu_seqlens_q", cu_seqlens_q)
    keys = queries if cu_seqlens_k is None else _integers("cu_seqlens_k", cu_seqlens_k, cu_seqlens_q)
    query, mask = _positions(total_q, queries)[None], _mask_name(causal)
    following = torch.searchsorted(queries.contiguous(), query, right=True)
    own, following = (following - 1).clamp(min=0), following.clamp(max=len(queries) - 1)
    corner = own if mask == "top_left" else following
    return _ranges(keys[own], keys[following], query - queries[corner] + keys[corner], mask, window)


def _ranges(start: Tensor, stop: Tensor, position: Tensor, mask: str, window: int | None) -> KeyRanges:
    """Narrow key ranges by a causal mask and a window.

    `position` is where each query stands among the keys.
    """
    if mask != "none":
        stop = torch.minimum(stop, position + 1)
    if window is not None:
        reach = min(checked_size("window", window), 1 << 30)
        start, stop = torch.maximum(start, position - reach + 1), torch.minimum(stop, position + reach)
    start, stop, _ = torch.broadcast_tensors(start, stop, position)
    return KeyRanges(torch.stack([start, stop, torch.zeros_like(start)], -1))


def _mask_name(causal: bool | str) -> str:
    return Attention.canonical("mask", causal)


def _positions(count: int, like: Tensor) -> Tensor:
    count = count if is_compiling() else checked_size("the number of queries", count)
    return torch.arange(count, dtype=torch.int32, device=like.device)


def _integers(name: str, values: Tensor, like: Tensor | None = None) -> Tensor:
    whole = isinstance(values, Tensor) and values.dtype in (torch.int32, torch.int64)
    if not (whole and values.ndim == 1 and len(values)):
        raise InputError(f"{name} must be an int32 or int64 tensor with one axis, on the device of the keys")
    if like is not None and (values.shape != like.shape or values.device != like.device):
        raise InputError(f"{name} must have {len(like)} elements and be on {like.device}, as the other has")
    return values.int()


def dense(table: Tensor, k: Tensor) -> Tensor:
    """Return key ranges as the boolean mask that PyTorch takes."""
    key = torch.arange(k.shape[-2], device=table.device)
    return ((table[..., :1] <= key) & (key < table[..., 1:2]))[:, None]


def is_causal_bias(bias: object) -> bool:
    # Whoever made such a bias has imported its module, which is slow to import.
    module: Any = sys.modules.get("torch.nn.attention.bias")
    return module is not None and type(bias) is module.CausalBias


def understood(bias: Any, q: Tensor, k: Tensor) -> tuple[str, Tensor | None]:
    """Return an `attn_mask` as a problem's mask, and a boolean mask or key ranges. "" if it is neither."""
    if isinstance(bias, KeyRanges):
        (batch, queries, _), device = bias.table.shape, bias.table.device
        if batch not in (1, q.shape[0]) or queries != q.shape[2] or device != q.device:
            raise InputError(
                f"the mask was made for {batch} × {queries} queries on {device}, "
                f"not {q.shape[0]} × {q.shape[2]} on {q.device}"
            )
        return "none", bias.table
    if type(bias) is Tensor:
        plain = bias.dtype == torch.bool and bias.layout == torch.strided and not bias.is_nested
        return ("none", bias) if plain else ("", None)
    if is_compiling() or not is_causal_bias(bias):
        return "", None
    # With more queries than keys some rows see nothing, which PyTorch's back ends treat in their own ways.
    if not bias.seq_len_q == q.shape[-2] <= k.shape[-2] == bias.seq_len_kv:
        return "", None
    return "bottom_right" if bias.variant.name == "LOWER_RIGHT" else "top_left", None
