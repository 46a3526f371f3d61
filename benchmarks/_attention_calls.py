"""Attention calls as real models make them, drawn at random."""

import math
import random
from typing import Any, NamedTuple

from tilepick.ops.fmha.problem import Attention

# Query heads, K/V heads and head size of Llama 3 8B and 70B, Llama 2 7B, Qwen2.5 7B, Llama 3.2 1B, GPT-2 and
# BERT, Phi-3 mini, ViT-H, Gemma 2 9B, MiniLM, SigLIP so400m, Stable Diffusion 1.5, DeepSeek-V2-Lite and
# Stable LM 2 12B.
HEADS = [
    *[(32, 8, 128), (64, 8, 128), (32, 32, 128), (28, 4, 128)],
    *[(32, 8, 64), (12, 12, 64), (32, 32, 96), (16, 16, 80), (16, 8, 256), (12, 12, 32)],
    *[(16, 16, 72), (8, 8, 40), (16, 16, 192), (32, 8, 160)],
]
# A chunk is a prompt's later part, or a few drafted tokens, under `causal_lower_right`.
PLAIN = ("decode", "causal", "full", "cross", "chunk")
MASKED = ("static cache", "padded causal", "padded full", "window")
_MOST_KV_ELEMENTS, _MOST_SCORES = 1 << 28, 1 << 33
# Where PyTorch has no fused kernel for a mask, it keeps every score in memory.
_MOST_MASKED_SCORES = 1 << 29
_ROTATED_BYTES, _MOST_COPIES = 1 << 27, 8


class AttentionCall(NamedTuple):
    kind: str
    dtype: str
    batch: int
    heads: int
    kv_heads: int
    size: int
    queries: int
    keys: int

    def __str__(self) -> str:
        return "{}, {}, {} × {}/{} heads of {}, {} × {}".format(*self)

    @property
    def v_size(self) -> int:
        return 128 if self.size == 192 else self.size

    @property
    def has_a_small_cache(self) -> bool:
        return self.batch * self.kv_heads * self.keys * self.size <= _MOST_KV_ELEMENTS

    @property
    def problem(self) -> Attention:
        """Without what a boolean mask says."""
        return Attention(
            *(self.batch, self.heads, self.queries, self.keys, self.size, self.kv_heads, self.v_size),
            dtype="fp16" if self.dtype == "float16" else "bf16",
            mask="bottom_right" if self.kind in ("causal", "chunk") else "none",
            layout="bshd" if self.queries == self.keys else "bhsd",
        )

    def options(self) -> dict[str, Any]:
        grouped = self.heads > self.kv_heads
        return {"attn_mask": self._mask(), "is_causal": self.kind == "causal", "enable_gqa": grouped}

    def operands(self) -> list[tuple[Any, ...]]:
        """Several sets of Q, K and V, as for successive layers. A cache is BHSD, and all else BSHD."""
        import torch

        def tensor(heads: int, length: int, size: int) -> Any:
            bshd = length == self.queries
            shape = (self.batch, *((length, heads) if bshd else (heads, length)), size)
            values = torch.randn(shape, dtype=getattr(torch, self.dtype), device="cuda")
            return values.transpose(1, 2) if bshd else values

        size = 4 * self.batch * self.size * (self.heads * self.queries + self.kv_heads * self.keys)
        shapes = [(self.heads, self.queries, self.size)]
        shapes += [(self.kv_heads, self.keys, own) for own in (self.size, self.v_size)]
        copies = min(max(_ROTATED_BYTES // size, 1), _MOST_COPIES)
        return [tuple(tensor(*shape) for shape in shapes) for _ in range(copies)]

    def _mask(self) -> Any:
        """The first sequence is whole, and the last has lost nearly a quarter to padding."""
        import torch
        from torch.nn.attention.bias import causal_lower_right

        if self.kind == "chunk":
            return causal_lower_right(self.queries, self.keys)
        if self.kind in PLAIN:
            return None
        key, query = (
            torch.arange(self.keys, device="cuda"),
            torch.arange(self.queries, device="cuda")[:, None],
        )
        padding = torch.arange(self.batch, device="cuda").view(-1, 1, 1, 1) * self.keys // (4 * self.batch)
        if self.kind == "window":
            return ((key <= query) & (key > query - self.keys // 2)).expand(self.batch, 1, -1, -1)
        return (key >= padding) & (key <= query if self.kind == "padded causal" else query >= 0)


def attention_calls(count: int, seed: int) -> list[AttentionCall]:
    """Lengths are log-uniform, and a quarter of the calls are in fp16."""
    rng, kinds = random.Random(seed), PLAIN + MASKED
    calls: list[AttentionCall] = []
    while len(calls) < count:
        kind = kinds[len(calls) % len(kinds)]
        (heads, kv_heads, size), decoding = rng.choice(HEADS), kind in ("decode", "static cache")
        batch, keys = (
            1 << rng.randint(0, 7 if decoding else 4),
            int(2 ** rng.uniform(6, 15 if decoding else 14)),
        )
        keys = rng.choice([keys, keys // 64 * 64])
        queries, dtype = 1 if decoding else keys, "float16" if rng.random() < 0.25 else "bfloat16"
        if kind in ("cross", "chunk"):
            queries = int(2 ** rng.uniform(1, math.log2(keys)))
        fits = batch * heads * queries * keys <= (_MOST_SCORES if kind in PLAIN else _MOST_MASKED_SCORES)
        call = AttentionCall(kind, dtype, batch, heads, kv_heads, size, queries, keys)
        if fits and call.has_a_small_cache:
            calls.append(call)
    return calls
