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
# After each share of the trees, kernels more than this far behind the leader are not looked at again.
_CASCADE = ((0.06, 0.2), (0.25, 0.08), (1.0, np.inf))


@dataclass(frozen=True)
class Predictor:
    """time = roofline × exp(scale) / exp(score).

    Keeping the problem's scale apart lets the larger model spend all its leaves on what tells kernels apart.
    """

    encoder: Encoder
    score: Booster  # log(best time / time) of a kernel on a problem
    scale: Booster  # log(best time / roofline time) of a problem

    def scores(
        self, variant: Variant, sizes: Array, kernels: Sequence[Kernel], leaders_only: bool = False
    ) -> Array:
        """A score for each problem (row) and kernel (column); −inf where the kernel cannot run.

        With `leaders_only`, a kernel that the first trees put far behind keeps its rough score.
        """
        valid = valid_pairs(self.encoder.op, kernels, sizes)
        table, scores = self.encoder.table(kernels), np.full(valid.shape, -np.inf, np.float32)
        step, trees = max(1, CHUNK_ROWS // len(kernels)), self.score.num_trees()
        for first in range(0, len(sizes), step):
            block = scores[first : first + step]
            problems, columns = np.nonzero(valid[first : first + step])
            block[problems, columns], done = 0, 0
            features = stack(
                self.encoder.pair_columns(variant, sizes[first + problems], table, columns), len(columns)
            )
            for share, margin in _CASCADE if leaders_only else _CASCADE[-1:]:
                if (count := round(share * trees) - done) and len(columns):
                    block[problems, columns] += self.score.predict(features, done, count)
                    close = block[problems, columns] >= block.max(axis=1)[problems] - margin
                    problems, columns, features, done = (
                        problems[close],
                        columns[close],
                        features[close],
                        done + count,
                    )
        return scores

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
