"""Ranks kernels by their chance of winning, since a winner's time says nothing of how the others fared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tilepick.features.matrix import Array, Encoder, stack
from tilepick.kernel import Kernel
from tilepick.models.predictor import CHUNK_ROWS, Predictor
from tilepick.models.validity import valid_pairs
from tilepick.models.winners.neighbours import Neighbours
from tilepick.ops.problem import Variant

if TYPE_CHECKING:
    from lightgbm import Booster

# The efficiency that a kernel is credited with is its chance over the favourite's, to this power.
_TEMPERATURE = 0.1
# Chances ignore how badly a kernel loses when it does, so each is divided by the kernel's estimated time.
_ESTIMATE = "estimate_over_roofline"


@dataclass(frozen=True)
class WinnerPredictor(Predictor):
    """This predictor orders kernels by their chance of winning.

    Only a problem's best time is a real prediction.
    """

    chance: Booster  # the logit of a kernel's winning a problem
    neighbours: Mapping[Variant, Neighbours]
    # How far the ranker of measured losers is heeded. It knows nothing of a variant with winners alone.
    dense_shares: Mapping[Variant, float]

    def scores(
        self,
        variant: Variant,
        sizes: Array,
        kernels: Sequence[Kernel],
        leaders_only: bool = False,
        among: Array | None = None,
    ) -> Array:
        """Blend the ranker's scores with the chances of winning.

        Kernels outside the mask `among` are taken as unable to run.
        """
        share, scores = self.dense_shares[variant], np.zeros((len(sizes), len(kernels)), np.float32)
        if share:
            scores += share * super().scores(variant, sizes, kernels, leaders_only, among)
        step = max(1, 8 * CHUNK_ROWS // len(kernels))
        for some in (slice(first, first + step) for first in range(0, len(sizes), step) if share < 1):
            wanted = True if among is None else among[some]
            scores[some] += (1 - share) * self._by_chance(variant, sizes[some], kernels, wanted)
        return scores

    def _by_chance(self, variant: Variant, sizes: Array, kernels: Sequence[Kernel], wanted: Any) -> Array:
        valid = valid_pairs(self.encoder.op, kernels, sizes) & wanted
        logs = np.full(valid.shape, -np.inf, np.float32)
        if valid.any():
            votes = self.neighbours[variant].votes(sizes, kernels)
            features = pair_features(self.encoder, variant, sizes, kernels, votes, valid)
            logits = np.asarray(self.chance.predict(features, raw_score=True, num_threads=1))
            logs[valid] = -np.logaddexp(0, -logits)
            if _ESTIMATE in (names := list(self.encoder.pair_names or ())):
                logs[valid] -= np.log(features[:, names.index(_ESTIMATE)])
        return _TEMPERATURE * (logs - np.nan_to_num(logs.max(axis=1, keepdims=True), neginf=0))

    def to_json(self) -> dict[str, Any]:
        variants = [[v, asdict(near), self.dense_shares[v]] for v, near in self.neighbours.items()]
        return super().to_json() | {
            "winners": {"chance": self.chance.model_to_string(), "variants": variants}
        }

    @classmethod
    def from_json(cls, base: Predictor, stored: Mapping[str, Any]) -> WinnerPredictor:
        from lightgbm import Booster

        return cls(
            **vars(base),
            chance=Booster(model_str=stored["chance"]),
            neighbours={tuple(variant): Neighbours(**near) for variant, near, _ in stored["variants"]},
            dense_shares={tuple(variant): share for variant, _, share in stored["variants"]},
        )


def pair_features(
    encoder: Encoder, variant: Variant, sizes: Array, kernels: Sequence[Kernel], votes: Array, asked: Array
) -> Array:
    """Return the ranker's columns and then the votes, for each pair that the mask `asked` holds."""
    problems, columns = np.nonzero(asked)
    features = encoder.pair_columns(variant, sizes[problems], encoder.table(kernels), columns)
    return np.hstack([stack(features, len(columns)), votes[asked]])
