"""Makes up problems by recombining measured ones, so that sizes which depend on each other stay together."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from tilepick.features.matrix import Array
from tilepick.models.dataset import Dataset
from tilepick.models.distill.synthetic import ProblemSampler

# Sizes whose logarithms correlate this well, as a convolution's input and output heights do, move as one.
_RELATED = 0.7
# How often a family of sizes is taken from another problem.
_SWAPPED = 0.35
# The share of problems whose sizes are then moved one by one, to reach values that were never measured.
_MOVED = 0.1


class RecombiningSampler(ProblemSampler):
    """This sampler suits ops of many sizes, where nearly all independent draws are no real problem."""

    def __init__(self, data: Dataset, every: Array, rng: np.random.Generator) -> None:
        super().__init__(data, every, rng)
        logs = np.log(every) - np.log(every).mean(axis=0)
        logs /= np.linalg.norm(logs, axis=0) + 1e-9
        self._count, self._families = connected_components(np.abs(logs.T @ logs) > _RELATED)

    def across(self, count: int) -> Array:
        few = round(_MOVED * count)
        return np.vstack([super().across(few), self.like_measured(count - few)])

    def _moved(self, sizes: Array, spread: float, borrowed: float, count: int) -> Array:
        shape, few = (len(sizes), self._count), round(_MOVED * count)
        donors = self.rng.integers(len(self._measured), size=shape)[:, self._families]
        swapped = (self.rng.random(shape) < _SWAPPED)[:, self._families]
        sizes = np.where(swapped, np.take_along_axis(self._measured, donors, axis=0), sizes)
        moved = super()._moved(sizes[: 2 * few].copy(), spread, 0, few)
        kept = sizes[self._flops(sizes) <= self._most_flops][: count - few]
        return np.unique(np.vstack([kept, moved]), axis=0)
