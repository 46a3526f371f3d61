"""Ranks kernels by their expected efficiency, where one that a table would not list counts as 0."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tilepick.features.matrix import Array, Encoder, stack
from tilepick.kernel import Kernel
from tilepick.models.predictor import CHUNK_ROWS, Predictor
from tilepick.models.validity import valid_pairs
from tilepick.ops.problem import Variant

if TYPE_CHECKING:
    from lightgbm import Booster

_COARSEST_STEP = 256


@dataclass(frozen=True)
class ShortlistPredictor(Predictor):
    """This predictor puts a kernel back by its chance of being too slow to list, or unable to run."""

    merit: Booster  # the logit of `label_of` a kernel's efficiency, which is 0 where it is not listed
    names: Sequence[str]  # of the kernels that `merit` knows apart from their traits
    shares: Mapping[Variant, float]  # how far `merit` is heeded, beside the ranker of timed pairs

    def scores(
        self,
        variant: Variant,
        sizes: Array,
        kernels: Sequence[Kernel],
        leaders_only: bool = False,
        among: Array | None = None,
    ) -> Array:
        share, scores = self.shares[variant], np.zeros((len(sizes), len(kernels)), np.float32)
        if share < 1:
            scores += (1 - share) * super().scores(variant, sizes, kernels, leaders_only, among)
        valid = valid_pairs(self.encoder.op, kernels, sizes) if among is None else among
        step = max(1, CHUNK_ROWS // len(kernels))
        for some in (slice(first, first + step) for first in range(0, len(sizes), step) if share):
            scores[some] += share * self._by_merit(variant, sizes[some], kernels, valid[some])
        return scores

    def _by_merit(self, variant: Variant, sizes: Array, kernels: Sequence[Kernel], valid: Array) -> Array:
        logs = np.full(valid.shape, -np.inf, np.float32)
        if valid.any():
            features = pair_features(self.encoder, self.names, variant, sizes, kernels, valid)
            logits = np.asarray(self.merit.predict(features, raw_score=True, num_threads=1))
            logs[valid] = -np.logaddexp(0, -logits) / 2
        return logs - np.nan_to_num(logs.max(axis=1, keepdims=True), neginf=0)

    def to_json(self) -> dict[str, Any]:
        own = {"merit": self.merit.model_to_string(), "names": self.names, "shares": [*self.shares.items()]}
        return super().to_json() | {"shortlists": own}

    @classmethod
    def from_json(cls, base: Predictor, stored: Mapping[str, Any]) -> ShortlistPredictor:
        from lightgbm import Booster

        shares = {tuple(variant): share for variant, share in stored["shares"]}
        return cls(
            **vars(base), merit=Booster(model_str=stored["merit"]), names=stored["names"], shares=shares
        )


def pair_features(
    encoder: Encoder,
    names: Sequence[str],
    variant: Variant,
    sizes: Array,
    kernels: Sequence[Kernel],
    asked: Array,
) -> Array:
    """Return a row for each pair that the mask `asked` holds. Its first column is the kernel's place in
    `names`.
    """
    problems, columns = np.nonzero(asked)
    places = {name: place for place, name in enumerate(names)}
    identity = np.array([places.get(kernel.name, np.nan) for kernel in kernels], np.float32)
    features = encoder.pair_columns(variant, sizes[problems], encoder.table(kernels), columns)
    return np.column_stack([identity[columns], stack(features, len(columns))])
