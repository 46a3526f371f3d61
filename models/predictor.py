"""The fitted models, applied to arrays of problems and kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from tilepick.devices.description import Device
from tilepick.features.derived import DerivedOp
from tilepick.features.matrix import Array, Encoder, stack
from tilepick.kernel import Kernel
from tilepick.models.network import Network
from tilepick.models.validity import valid_pairs
from tilepick.ops.estimate import roofline_us
from tilepick.ops.problem import Variant

if TYPE_CHECKING:
    from lightgbm import Booster

CHUNK_ROWS = 20_000
# Few enough for their features to stay in the cache.
_BLOCK_PAIRS = 8000
# More would only wait for the interpreter's lock.
_MOST_THREADS = 6
# Just under 1, so that a winner's label has a finite logit.
_WINNER_LABEL = 0.98
# The leaders are the kernels that the network puts within this margin of the best, up to this many.
_LEADER_MARGIN, _MOST_LEADERS = 0.05, 6


def label_of(efficiency: Array) -> Array:
    """Return the label that the ranker learns by cross-entropy.

    The mean of this label is what a pick should maximise: a kernel that wins half the time and is hopeless
    otherwise scores low. Squaring spends the trees on near-winners, which decide a pick.
    """
    return _WINNER_LABEL * efficiency**2


def _log_efficiency(logit: Any) -> Array:
    return (-np.logaddexp(0, -logit) - np.log(_WINNER_LABEL)) / 2


@dataclass(frozen=True)
class Predictor:
    """A predictor gives a kernel's time as the problem's best time over the kernel's efficiency on it.

    Keeping the problem's scale apart lets the larger model spend all its leaves on what tells kernels apart.
    The trees and the network err differently, so a weighted mean of the two picks better than either.
    """

    encoder: Encoder
    score: Booster  # the logit of `label_of` a kernel's efficiency on a problem
    scale: Booster  # log(best time / roofline time) of a problem
    network: Network  # log(time / roofline time) of a kernel on a problem
    network_share: float

    def on(self, device: Device) -> Predictor:
        """Return the predictor with the waves and limits of another device among its features."""
        return replace(self, encoder=replace(self.encoder, device=device))

    def scores(
        self,
        variant: Variant,
        sizes: Array,
        kernels: Sequence[Kernel],
        leaders_only: bool = False,
        among: Array | None = None,
    ) -> Array:
        """Return the log efficiency for each problem (row) and kernel (column), or −inf where it cannot run.

        `leaders_only` is several times quicker: the trees, which are slow, see only the network's leaders.
        `among` is a mask of valid pairs, and the others are then taken as unable to run.
        """

        def score_block(sizes: Array, valid: Array, features: Array) -> Array:
            smooth = np.full(valid.shape, -np.inf, np.float32)
            smooth[valid] = -self.network.predict(features)
            smooth += self._log_scale(variant, sizes)[:, None]
            asked = valid & _leaders(smooth) if leaders_only else valid
            change = np.zeros(valid.shape, np.float32)
            if asked.any():
                logits = self.score.predict(features[asked[valid]], raw_score=True, num_threads=1)
                change[asked] = (1 - self.network_share) * (_log_efficiency(logits) - smooth[asked])
            # The others fare as the mean leader, so none overtakes the best.
            mean = change.sum(axis=1) / asked.sum(axis=1, dtype=np.float32).clip(1)
            return smooth + np.where(asked, change, mean[:, None])

        return by_blocks(score_block, self.encoder, variant, sizes, kernels, among)

    def _log_scale(self, variant: Variant, sizes: Array) -> Any:
        features = stack(self.encoder.problem_columns(variant, sizes), len(sizes))
        return self.scale.predict(features, num_threads=1)

    def best_us(self, variant: Variant, sizes: Array) -> Array:
        op, device = self.encoder.op, self.encoder.device
        floor = roofline_us(op, device, op.view(sizes.T.astype(float), variant))
        return floor * np.exp(self._log_scale(variant, sizes))

    def times_us(self, variant: Variant, sizes: Array, kernels: Sequence[Kernel]) -> Array:
        """Return the time for each problem (row) and kernel (column), or infinity where it cannot run."""
        return self.best_us(variant, sizes)[:, None] * np.exp(-self.scores(variant, sizes, kernels))

    def to_json(self) -> dict[str, Any]:
        return {
            "derived": self.encoder.op.derived if isinstance(self.encoder.op, DerivedOp) else None,
            "trait_columns": self.encoder.trait_columns,
            "variant_columns": self.encoder.variant_columns,
            "signatures": self.encoder.signatures,
            "problem_names": self.encoder.problem_names,
            "pair_names": self.encoder.pair_names,
            "score": self.score.model_to_string(),
            "scale": self.scale.model_to_string(),
            "network": self.network.to_json(),
            "network_share": self.network_share,
        }


def by_blocks(
    function: Callable[[Array, Array, Array], Array],
    encoder: Encoder,
    variant: Variant,
    sizes: Array,
    kernels: Sequence[Kernel],
    among: Array | None = None,
) -> Array:
    """Stacks what `function` makes of a few problems' sizes, valid pairs, and those pairs' features."""
    valid = valid_pairs(encoder.op, kernels, sizes) if among is None else among
    table, step = (
        encoder.table(kernels),
        max(1, _BLOCK_PAIRS * len(sizes) // max(int(valid.sum()), len(sizes), 1)),
    )

    def block(first: int) -> Array:
        some, able = sizes[first : first + step], valid[first : first + step]
        problems, columns = np.nonzero(able)
        features = encoder.pair_columns(variant, some[problems], table, columns)
        return function(some, able, stack(features, len(columns)))

    if len(sizes) <= step:
        return block(0)
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(min(cpu_count(), _MOST_THREADS)) as threads:
        return np.concatenate(list(threads.map(block, range(0, len(sizes), step))))


def _leaders(scores: Array) -> Array:
    ordered = np.sort(scores, axis=1)
    last = ordered[:, -min(_MOST_LEADERS, ordered.shape[1])]
    return scores >= np.maximum(ordered[:, -1] - _LEADER_MARGIN, last)[:, None]
