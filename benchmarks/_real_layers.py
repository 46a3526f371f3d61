"""The projections that the `layers` suite times. Keep them out of training and of shaping the pool."""

from typing import NamedTuple


class _Model(NamedTuple):
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    inner: int  # an expert's, if it has any
    ranks: int


_MODELS = {
    "Gemma 2 9B": _Model(3584, 16, 8, 256, 14336, 1),
    "Gemma 2 27B": _Model(4608, 32, 16, 128, 36864, 2),
    "gpt-oss 120B": _Model(2880, 64, 8, 64, 2880, 1),
    "Llama 3.1 405B": _Model(16384, 128, 8, 128, 53248, 8),
    "Mistral NeMo": _Model(5120, 32, 8, 128, 14336, 1),
    "Phi-3 mini": _Model(3072, 32, 32, 96, 8192, 1),
    "Qwen2.5 32B": _Model(5120, 40, 8, 128, 27648, 4),
    "Qwen3 4B": _Model(2560, 32, 8, 128, 9728, 1),
    "Qwen3 14B": _Model(5120, 40, 8, 128, 17408, 2),
    "Qwen3 30B-A3B": _Model(2048, 32, 4, 128, 768, 1),
}
TOKENS = (1, 8, 32, 64, 160, 384, 1024, 2500, 8192)
# Each is a set of (n, k).
GATE_UP = frozenset((2 * m.inner // m.ranks, m.hidden) for m in _MODELS.values())
LAYERS = GATE_UP | {
    layer
    for m in _MODELS.values()
    for layer in (
        ((m.heads + 2 * m.kv_heads) * m.head_size // m.ranks, m.hidden),
        (m.hidden, m.heads * m.head_size // m.ranks),
        (m.hidden, m.inner // m.ranks),
    )
}
