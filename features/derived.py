"""Features for an op that states none of its own: arithmetic on its sizes and its kernels' settings."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tilepick.formula import Number, function
from tilepick.kernel import Kernel
from tilepick.ops.op import Op, ProblemLike, TraitValues, Work

# A larger setting is an id or a seed.
_LARGEST_EXTENT = 2**31


class Derived(NamedTuple):
    """Formulas in the sizes and in `_0`, `_1`, ..., which stand for `settings`, whatever their spelling."""

    settings: Sequence[str]
    blocks: str  # how many a launch seems to have
    steps: str  # and how long each one's loop is, up to a factor
    of_problem: Sequence[str]
    of_pair: Sequence[str]
    volume: str = ""  # the product of the sizes that decide the work, where that is not all of them


def whole_settings(op: Op, kernels: Sequence[Kernel]) -> list[str]:
    """Name the settings that could be a block's extent: positive whole numbers that most kernels state."""
    configs = [op.config_of(kernel) for kernel in kernels]
    found = []
    for name in sorted({name for config in configs for name in config}):
        values = [config[name] for config in configs if config.get(name) is not None]
        if 2 * len(values) > len(configs) and all(
            type(value) in (int, float) and value % 1 == 0 and 0 < value < _LARGEST_EXTENT for value in values
        ):
            found.append(name)
    return found


class DerivedOp(Op):
    """A declared op with the features that training found for it, so that it serves wherever GEMM does."""

    def __init__(self, op: Op, derived: Derived) -> None:
        vars(self).update(vars(op))
        self.derived = derived
        self.assumed_traits = {**op.assumed_traits, **dict.fromkeys(derived.settings, 1)}
        self._names = (*op.problem.size_fields, *(f"_{place}" for place in range(len(derived.settings))))

    def volume(self, p: ProblemLike) -> Number:
        if self.counts_flops or not self.derived.volume:
            return super().volume(p)
        return self._value(self.derived.volume, p, self.assumed_traits)

    def work(self, p: ProblemLike, traits: TraitValues) -> Work:
        steps = self._value(self.derived.steps, p, traits)
        given = self.declaration.blocks
        blocks = super().work(p, traits).blocks if given else self._value(self.derived.blocks, p, traits)
        return Work(
            blocks, steps, self.flops(p) / (blocks * steps), self.bytes_moved(p) / (blocks * steps), 0
        )

    def shape_features(self, p: ProblemLike) -> dict[str, Number]:
        features = {text: self._value(text, p, self.assumed_traits) for text in self.derived.of_problem}
        # Compilers specialise on alignment, and vector loads need it.
        for name in self.problem.size_fields:
            features[f"{name} alignment"] = sum(getattr(p, name) % step < 1 for step in (2, 4, 8, 16, 32, 64))
        return features

    def tile_features(self, p: ProblemLike, traits: TraitValues) -> dict[str, Number]:
        return {self._spelled(text): self._value(text, p, traits) for text in self.derived.of_pair}

    def _value(self, text: str, p: ProblemLike, traits: TraitValues) -> Number:
        sizes = (getattr(p, name) for name in self.problem.size_fields)
        return function(text, self._names)(*sizes, *(traits[name] for name in self.derived.settings))

    def _spelled(self, text: str) -> str:
        return re.sub(r"\b_(\d+)", lambda match: self.derived.settings[int(match[1])], text)
