"""Baselines as teachers, so that one can be served where it beats the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tilepick.features.matrix import Array
from tilepick.kernel import Kernel
from tilepick.models.dataset import Dataset
from tilepick.models.predictor import Predictor
from tilepick.models.validity import valid_pairs
from tilepick.models.winners.neighbours import Neighbours
from tilepick.ops.problem import Variant

NEAREST, NEAREST_ON_LINE, BEST_SINGLE = "nearest shape", "nearest on its line", "best single"
SERVABLE = (NEAREST_ON_LINE, NEAREST, BEST_SINGLE)
_NEIGHBOURS = 50


@dataclass(frozen=True)
class Baseline(Predictor):
    """A baseline orders kernels in its own way, and takes what it says of times from the ranker."""

    name: str
    parts: Mapping[Variant, Dataset]
    neighbours: Mapping[Variant, Neighbours]

    @classmethod
    def of(cls, name: str, ranker: Predictor, parts: Mapping[Variant, Dataset]) -> "Baseline":
        timed = {variant: part.with_problems(~np.isnan(part.best_us)) for variant, part in parts.items()}
        base = {field: getattr(ranker, field) for field in Predictor.__dataclass_fields__}
        return cls(**base, name=name, parts=timed, neighbours={v: Neighbours.of(p) for v, p in timed.items()})

    def scores(
        self,
        variant: Variant,
        sizes: Array,
        kernels: Sequence[Kernel],
        leaders_only: bool = False,
        among: Array | None = None,
    ) -> Array:
        data, near = self.parts[variant], self.neighbours[variant]
        totals = np.bincount(data.kernel_index, data.efficiency)
        by_name = {kernel.name: total for kernel, total in zip(data.kernels, totals, strict=True)}
        by_total = np.argsort(np.argsort([-by_name.get(k.name, 0) for k in kernels], kind="stable"))
        places = np.tile(np.r_[by_total, 0] + 2 * _NEIGHBOURS, (len(sizes), 1))
        if self.name != BEST_SINGLE:
            order = near.nearest_first(sizes, _NEIGHBOURS, line_first=self.name == NEAREST_ON_LINE)
            rows = np.arange(len(sizes))[:, None]
            np.minimum.at(places, (rows, near.columns_of(kernels)[order]), np.arange(order.shape[1]))
        valid = valid_pairs(data.op, kernels, sizes)
        ranks = np.argsort(np.argsort(np.where(valid, places[:, :-1], np.inf), kind="stable"))
        return np.where(valid, -0.2 * np.log1p(ranks), -np.inf)
