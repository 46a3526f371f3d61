"""Fits the chance of winning: each winner against a sample of the kernels that could have run its problem."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from tilepick.features.matrix import Array, Encoder
from tilepick.models.dataset import Dataset
from tilepick.models.predictor import Predictor
from tilepick.models.training.boosting import lightgbm_parameters
from tilepick.models.validity import valid_pairs
from tilepick.models.winners.neighbours import ACROSS_LINES, Neighbours
from tilepick.models.winners.predictor import WinnerPredictor, pair_features
from tilepick.ops.problem import Variant

if TYPE_CHECKING:
    from lightgbm import Booster

# With a smaller share of such problems than this, the ranker takes their winners as rows like any other.
_LEAST_SHARE = 0.1
_LOSERS_A_PROBLEM, _TREES = 30, 150
# A measured loser counts as a winner by its efficiency to this power.
_SHARPNESS = 30
# With this many problems on which losers were measured, the two models count alike.
_EVEN = 15
_PROBLEMS_AT_ONCE = 1000


def has_many_winners(data: Dataset) -> bool:
    return bool(data.winner_only.mean() >= _LEAST_SHARE)


def fit_winners(base: Predictor, parts: Mapping[Variant, Dataset], seed: int) -> WinnerPredictor:
    """Fit the chance of winning on top of `base`, the ranker that was fitted to the same parts."""
    rng = np.random.default_rng(seed)
    parts = {variant: part.with_problems(~np.isnan(part.best_us)) for variant, part in parts.items()}
    neighbours = {variant: Neighbours.of(part) for variant, part in parts.items()}
    blocks = [
        block for v, part in parts.items() for block in _examples(base.encoder, part, neighbours[v], rng)
    ]
    features, labels = map(np.concatenate, zip(*blocks, strict=True))
    tiled = all("tile_m" in kernel.traits for part in parts.values() for kernel in part.kernels)
    if tiled and not base.encoder.signatures:
        # Trees lean on what won across the lines, though where tiles are known, how they fit says more.
        features[:, -len(ACROSS_LINES) :] = 0
    chance = fit_chance(features, labels, seed)
    shares = {variant: _dense_share(part) for variant, part in parts.items()}
    return WinnerPredictor(**vars(base), chance=chance, neighbours=neighbours, dense_shares=shares)


def fit_chance(
    features: Array, labels: Array, seed: int, offsets: Array | None = None, threads: int = 0
) -> "Booster":
    """Fit the logit of a pair's winning. `offsets` undo a sampling that favoured some losers."""
    import lightgbm

    parameters = lightgbm_parameters(
        seed,
        objective="cross_entropy",
        extra_trees=True,
        num_leaves=31,
        learning_rate=0.08,
        lambda_l2=min(5, len(labels) / 1000),
        feature_fraction=0.4,
        min_data_in_leaf=min(20, 1 + len(labels) // 200),
        min_data_in_bin=1,
        max_bin=63,
        num_threads=threads,
    )
    examples = lightgbm.Dataset(features, labels, init_score=offsets, params=parameters)
    return lightgbm.train(parameters, examples, _TREES)


def _dense_share(data: Dataset) -> float:
    dense = int((~data.winner_only).sum())
    return dense / (dense + _EVEN) if data.winner_only.any() else 1.0


def _examples(
    encoder: Encoder, data: Dataset, neighbours: Neighbours, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """Yield features and labels.

    A problem comes once as a gap in its line, and once as if its line were new.
    """
    for first in range(0, len(data.problems), _PROBLEMS_AT_ONCE):
        some = slice(first, first + _PROBLEMS_AT_ONCE)
        sizes, rows = data.sizes[some], (data.problem_index >= first) & (data.problem_index < some.stop)
        pairs = data.problem_index[rows] - first, data.kernel_index[rows]
        labels = np.zeros((len(sizes), len(data.kernels)), np.float32)
        labels[pairs] = data.efficiency[rows] ** _SHARPNESS
        known = valid_pairs(data.op, data.kernels, sizes) & data.winner_only[some, None]
        known[pairs] = True
        chances = np.maximum(labels, _LOSERS_A_PROBLEM / known.sum(axis=1, keepdims=True))
        in_line = neighbours.votes(sizes, data.kernels, "problem")
        has_line = in_line[..., 0].any(axis=1, keepdims=True)
        for votes, wanted in ((in_line, True), (neighbours.votes(sizes, data.kernels, "line"), has_line)):
            if (asked := known & wanted & (rng.random(known.shape) < chances)).any():
                features = pair_features(encoder, data.variants[0], sizes, data.kernels, votes, asked)
                yield features, labels[asked]
