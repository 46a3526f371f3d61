"""Makes up problems like the measured ones, for the ranker to label. No time is made up with them."""

from itertools import combinations, islice

import numpy as np

from tilepick.errors import InputError
from tilepick.features.matrix import Array
from tilepick.models.dataset import Dataset

_COARSEST_STEP = 256
# How often a size is taken from another problem, which fills the gaps between families of shapes.
_BORROWED = 0.4
# How often a size keeps a measured value. One with few values, such as a stride, mostly takes those again.
_KEPT, _KEPT_IF_FEW, _FEW = 0.15, 0.7, 6
# The share of problems that come from across the whole range, rather than from near measured ones.
_ACROSS = 0.35
# There, how often two sizes that are usually equal stay so.
_TIED = 0.6
_NUDGE = 0.25
# How far beyond the largest measured size and FLOPs they go.
_MORE_SIZE, _MORE_FLOPS = 2, 8


class ProblemSampler:
    """A sampler makes up problems for one variant, as rows of sizes.

    `data` is that variant's, and `every` has the sizes of all variants.
    """

    def __init__(self, data: Dataset, every: Array, rng: np.random.Generator) -> None:
        self._op, self._variant, self._every, self.rng = data.op, data.variants[0], every, rng
        self._measured = np.vstack([np.resize(data.sizes, every.shape), every])
        # Few problems leave wide gaps between them.
        self._spread = float(np.clip(2.5 * len(data.sizes) ** -0.25, 0.4, 1.0))
        few = [data.op.is_declared and len(np.unique(column)) <= _FEW for column in every.T]
        self._kept = np.where(few, _KEPT_IF_FEW, _KEPT)
        self._highest = _MORE_SIZE * every.max(axis=0)
        self._most_flops = _MORE_FLOPS * self._flops(every).max()

    def anywhere(self, count: int, share_across: float = _ACROSS) -> Array:
        """Return `count` shuffled problems from anywhere in the range, or fewer if there are no more."""
        across = round(share_across * count)
        return self.rng.permutation(np.vstack([self.like_measured(count - across), self.across(across)]))

    def like_measured(self, count: int) -> Array:
        """Return problems near measured ones: half near the variant's own, and half near those of all."""
        starts = self._measured[self.rng.integers(len(self._measured), size=2 * count)]
        return self._moved(starts, self._spread, _BORROWED, count)

    def near(self, sizes: Array, weight: Array, count: int) -> Array:
        """Return problems close to some that are drawn by `weight`, with their alignments."""
        chances = weight.astype(float) / weight.sum(dtype=float)
        return self._moved(sizes[self.rng.choice(len(sizes), 2 * count, p=chances)], 0.35, 0, count)

    def nudged(self, sizes: Array) -> Array:
        """Return for each row a problem nearby with the same alignments."""
        moved = np.clip(sizes * np.exp(self.rng.normal(0, _NUDGE, sizes.shape)), 1, self._highest)
        free = [name in self._op.free_fields for name in self._op.problem.size_fields]
        return np.where(free, _aligned_like(moved, sizes), sizes)

    def across(self, count: int) -> Array:
        """Return problems that are log-uniform in the measured range, and so reach its corners."""
        rng, every, width = self.rng, self._every, self._every.shape[1]
        like = every[rng.integers(len(every), size=10 * count)]
        other = every[rng.integers(len(every), size=like.shape), np.arange(width)]
        low, high = every.min(axis=0), every.max(axis=0)
        drawn = np.exp(rng.uniform(np.log(low), np.log(high + 1), like.shape)).astype(np.int64).clip(1)
        steps = np.where(rng.random(like.shape) < 0.5, other, 2 ** rng.choice([0, 3, 4, 6], like.shape))
        sizes = np.where(rng.random(like.shape) < self._kept, like, _aligned_like(drawn, steps)).clip(
            low, high
        )
        for first, second in combinations(range(width), 2):
            if np.mean(every[:, first] == every[:, second]) > 0.25:
                tied = (like[:, first] == like[:, second]) & (rng.random(len(like)) < _TIED)
                sizes[tied, second] = sizes[tied, first].clip(low[second], high[second])
        affordable = sizes[self._flops(sizes) <= self._most_flops / _MORE_FLOPS]
        rows = list(islice(filter(self._is_a_problem, map(np.ndarray.tolist, affordable)), count))
        return np.unique(np.array(rows, np.int64).reshape(-1, width), axis=0)

    def reach(self) -> str:
        """Return a formula that is true of the problems that may be made up."""
        tests = [
            f"({name} <= {high})"
            for name, high in zip(self._op.problem.size_fields, self._highest, strict=True)
        ]
        return " * ".join(
            [*tests, f"({self._op.volume(self._op.symbolic(self._variant))} <= {float(self._most_flops)})"]
        )

    def _moved(self, sizes: Array, spread: float, borrowed: float, count: int) -> Array:
        rng, measured = self.rng, self._measured
        for column, name in enumerate(self._op.problem.size_fields):
            if name not in self._op.free_fields:
                continue
            own, other = sizes[:, column], measured[rng.integers(len(measured), size=len(sizes)), column]
            base = np.where(rng.random(len(sizes)) < borrowed, other, own)
            moved = np.clip(base * np.exp(rng.normal(0, spread, len(sizes))), 1, self._highest[column])
            example = np.where(rng.random(len(sizes)) < 0.75 * borrowed, other, own)
            sizes[:, column] = np.where(
                rng.random(len(sizes)) < self._kept[column], base, _aligned_like(moved, example)
            )
        return np.unique(sizes[self._flops(sizes) <= self._most_flops][:count], axis=0)

    def _flops(self, sizes: Array) -> Array:
        return self._op.volume(self._op.view(sizes.T.astype(float), self._variant))

    def _is_a_problem(self, sizes: list[int]) -> bool:
        try:
            self._op.problem.checked_sizes(sizes)
        except InputError:
            return False
        return True


def _aligned_like(sizes: Array, examples: Array) -> Array:
    nearest_power = 2 ** np.round(np.log2(sizes)).astype(np.int64)
    step = np.minimum(np.minimum(examples & -examples, _COARSEST_STEP), nearest_power)
    return np.maximum(np.round(sizes / step).astype(np.int64), 1) * step
