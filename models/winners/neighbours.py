"""What won on the measured problems near a problem."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tilepick.features.matrix import Array
from tilepick.kernel import Kernel
from tilepick.models.dataset import Dataset
from tilepick.models.winners.lines import running_size

ON_THE_LINE = ("wins on the line", "wins just below", "wins just above")
ACROSS_LINES = ("wins nearby", "wins abreast", "wins in all")
VOTES = (*ON_THE_LINE, *ACROSS_LINES)
_NEARBY, _CLOSE = 48, 8
# How much the other sizes count beside the running one: as much, before all else, or only to break ties.
_EVENLY, _ALONG, _ABREAST = 1.0, 1e4, 0.01


@dataclass(frozen=True)
class Neighbours:
    """One variant's measured problems, and the name of each one's winner."""

    sizes: Sequence[Sequence[int]]
    winners: Sequence[str]
    running: int

    @classmethod
    def of(cls, data: Dataset) -> "Neighbours":
        """Collect the winners of a dataset in which every problem has a time."""
        best = np.flatnonzero(data.efficiency == 1)
        best = best[np.unique(data.problem_index[best], return_index=True)[1]]
        names = [data.kernels[index].name for index in data.kernel_index[best]]
        return cls(data.sizes.tolist(), names, running_size(data.op, data.sizes))

    @cached_property
    def _sizes(self) -> Array:
        return np.array(self.sizes, np.int64)

    @cached_property
    def _trees(self) -> dict[float, Any]:
        from sklearn.neighbors import KDTree

        return {others: KDTree(self._place(self._sizes, others)) for others in (_EVENLY, _ALONG, _ABREAST)}

    def _place(self, sizes: Array, others: float) -> Array:
        return np.log2(sizes) * np.where(np.arange(sizes.shape[1]) == self.running, 1, others)

    def _closest(self, sizes: Array, count: int, others: float = _EVENLY) -> tuple[Array, Array]:
        """Return the distances, in doublings, and the indices of the closest measured problems."""
        distances, indices = self._trees[others].query(
            self._place(sizes, others), min(count, len(self.winners))
        )
        return distances, indices

    def nearest_first(self, sizes: Array, count: int, line_first: bool) -> Array:
        """Return the indices of the closest problems, after the closest on the same line if `line_first`."""
        _, indices = self._closest(sizes, count)
        if not line_first:
            return indices
        _, first = self._closest(sizes, 1, _ALONG)
        return np.hstack([np.where(self._offsets(sizes, first)[0], first, indices[:, :1]), indices])

    def columns_of(self, kernels: Sequence[Kernel]) -> Array:
        """Return each winner's place among `kernels`, or one past their end."""
        places = {kernel.name: place for place, kernel in enumerate(kernels)}
        return np.array([places.get(name, len(kernels)) for name in self.winners])

    def votes(self, sizes: Array, kernels: Sequence[Kernel], hidden: str | None = None) -> Array:
        """Return the neighbours' votes as problems × kernels × `VOTES`.

        Training hides the "problem" itself, or its whole "line".
        """
        columns, rows = self.columns_of(kernels), np.arange(len(sizes))[:, None]
        votes = np.zeros((len(sizes), len(kernels) + 1, len(VOTES)), np.float32)

        def cast(vote: int, indices: Array, weights: Array) -> None:
            np.add.at(votes[..., vote], (rows, columns[indices]), weights)

        def shown(count: int, others: float) -> tuple[Array, Array, Array]:
            distances, indices = self._closest(sizes, count, others)
            unseen = self._offsets(sizes, indices)[0] if hidden == "line" else (distances == 0) & bool(hidden)
            return distances, indices, ~unseen

        distances, indices, seen = shown(_CLOSE, _ALONG)
        on_line, offsets = self._offsets(sizes, indices)
        on_line &= seen
        weights = on_line / (distances + 0.1) ** 2
        cast(0, indices, weights / (weights.sum(axis=1, keepdims=True) + 1))
        for vote, side in ((1, on_line & (offsets <= 0)), (2, on_line & (offsets >= 0))):
            cast(vote, indices, (side & (side.cumsum(axis=1) == 1)) / (distances + 0.02))
        for vote, count, others in ((3, _NEARBY, _EVENLY), (4, _NEARBY, _ABREAST)):
            distances, indices, seen = shown(count, others)
            weights = seen / (distances**2 + 0.1) ** 2
            cast(vote, indices, weights / (weights.sum(axis=1, keepdims=True) + 1e-12))
        # In coarse steps, lest the count give a training problem's own winner away.
        votes[..., 5] = np.log2(np.bincount(columns, minlength=len(kernels) + 1) + 1).round()
        return votes[:, :-1]

    def _offsets(self, sizes: Array, indices: Array) -> tuple[Array, Array]:
        """Return whether each neighbour is on the problem's line, and how far above it."""
        differences = self._sizes[indices] - sizes[:, None]
        apart = np.count_nonzero(np.delete(differences, self.running, axis=2), axis=2)
        return apart == 0, differences[..., self.running]
