"""The fitted trees, applied to arrays of problems and kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tilepick._estimate import roofline_us
from tilepick._kernel import Kernel
from tilepick._problem import Variant
from tilepick.features._matrix import Array, Encoder, stack
from tilepick.models._validity import valid_pairs

if TYPE_CHECKING:
    from lightgbm import Booster

CHUNK_ROWS = 100_000
# Just under 1, so that a winner's label has a finite logit.
_WINNER_LABEL = 0.98
# After a share of the trees, only kernels within a margin of the leader, or among the first few, go on.
_CASCADE = ((0.08, 0.15, 8), (0.3, 0.05, 4))


def label_of(efficiency: Array) -> Array:
    """What the ranker learns, by cross-entropy.

    The mean of this label is what a pick should maximise: a kernel that wins half the time and is hopeless
    otherwise scores low. Squaring spends the trees on near-winners, which decide a pick.
    """
    return _WINNER_LABEL * efficiency**2


def _log_efficiency(logit: Array) -> Array:
    return (-np.logaddexp(0, -logit) - np.log(_WINNER_LABEL)) / 2


@dataclass(frozen=True)
class Predictor:
    """time = the problem's best time / the kernel's efficiency on it.

    Keeping the problem's scale apart lets the larger model spend all its leaves on what tells kernels apart.
    """

    encoder: Encoder
    score: Booster  # the logit of `label_of` a kernel's efficiency on a problem
    scale: Booster  # log(best time / roofline time) of a problem

    def scores(
        self, variant: Variant, sizes: Array, kernels: Sequence[Kernel], leaders_only: bool = False
    ) -> Array:
        """Log efficiency for each problem (row) and kernel (column); −inf where the kernel cannot run.

        `leaders_only` is several times quicker, and leaves kernels that are far behind with rough scores.
        """
        valid = valid_pairs(self.encoder.op, kernels, sizes)
        table, scores = self.encoder.table(kernels), np.full(valid.shape, -np.inf, np.float32)
        step = max(1, CHUNK_ROWS // len(kernels))
        for first in range(0, len(sizes), step):
            problems, columns = np.nonzero(valid[first : first + step])
            if len(columns):
                features = self.encoder.pair_columns(variant, sizes[first + problems], table, columns)
                block, stages = scores[first : first + step], _CASCADE if leaders_only else ()
                self._fill(block, problems, columns, stack(features, len(columns)), stages)
        return scores

    def _fill(
        self,
        scores: Array,
        problems: Array,
        columns: Array,
        features: Array,
        stages: Sequence[tuple[float, float, int]],
    ) -> None:
        trees, done, logits = self.score.num_trees(), 0, np.zeros(len(columns))
        for share, margin, few in (*stages, (1.0, np.inf, 1)):
            if not (count := round(share * trees) - done):
                continue
            logits = logits + self.score.predict(features, done, count, raw_score=True)
            running = np.full_like(scores, -np.inf)
            running[problems, columns] = _log_efficiency(logits)
            ordered = np.sort(running, axis=1)
            if done:
                # Those left behind keep their distance from the leader.
                live = np.isfinite(ordered[:, -1])
                scores[live] += (ordered[live, -1] - scores[live].max(axis=1))[:, None]
            scores[problems, columns] = running[problems, columns]
            cutoff = np.minimum(ordered[:, -1] - margin, ordered[:, -min(few, ordered.shape[1])])
            on = running[problems, columns] >= cutoff[problems]
            problems, columns, features, logits = problems[on], columns[on], features[on], logits[on]
            done += count

    def best_us(self, variant: Variant, sizes: Array) -> Array:
        op, device = self.encoder.op, self.encoder.device
        scale: Any = self.scale.predict(stack(self.encoder.problem_columns(variant, sizes), len(sizes)))
        return roofline_us(op, device, op.view(sizes.T.astype(float), variant)) * np.exp(scale)

    def times_us(self, variant: Variant, sizes: Array, kernels: Sequence[Kernel]) -> Array:
        """Like `scores`; infinite where the kernel cannot run."""
        return self.best_us(variant, sizes)[:, None] * np.exp(-self.scores(variant, sizes, kernels))

    def to_json(self) -> dict[str, Any]:
        return {
            "trait_columns": self.encoder.trait_columns,
            "variant_columns": self.encoder.variant_columns,
            "signatures": self.encoder.signatures,
            "score": self.score.model_to_string(),
            "scale": self.scale.model_to_string(),
        }
