"""Describes one rank's layers of a model, and how many of each it has."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


class Projection(NamedTuple):
    n: int
    k: int
    batch: int = 1
    experts: int = 0  # among how many the tokens are routed


class Heads(NamedTuple):
    heads: int
    kv_heads: int
    head_dim: int
    v_dim: int


@dataclass
class Layers:
    projections: Counter[Projection] = field(default_factory=Counter)
    attention: Counter[Heads] = field(default_factory=Counter)
    causal: bool = True
    experts_per_token: int = 0
    image_tokens: int = 0  # of a vision model, whose sequences all have this length
    # For each op, what was left out or assumed.
    notes: dict[str, list[str]] = field(default_factory=lambda: {"gemm": [], "fmha": []})

    def note(self, text: str, *ops: str) -> None:
        for op in ops or self.notes:
            self.notes[op].append(text)
