"""Fits each kernel's merit to its listed times, and to its absences."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tilepick.features.matrix import Array, Encoder
from tilepick.models.dataset import Dataset
from tilepick.models.predictor import Predictor, label_of
from tilepick.models.shortlists.predictor import ShortlistPredictor, pair_features
from tilepick.models.training.boosting import lightgbm_parameters
from tilepick.models.validity import valid_pairs
from tilepick.ops.problem import Variant

# With a smaller share of such problems than this, the ranker takes their rows like any other.
_LEAST_SHARE = 0.1
_ABSENT_A_PROBLEM, _MOST_NAMES, _TREES = 30, 60, 200
_PROBLEMS_AT_ONCE = 1000


def has_many_shortlists(data: Dataset) -> bool:
    return bool(data.is_shortlisted.mean() >= max(_LEAST_SHARE, data.winner_only.mean()))


def fit_shortlists(base: Predictor, parts: Mapping[Variant, Dataset], seed: int) -> ShortlistPredictor:
    """Fit the kernels' merit on top of `base`, the ranker that was fitted to the same parts."""
    import lightgbm

    rng = np.random.default_rng(seed)
    listings = Counter(part.kernels[index].name for part in parts.values() for index in part.kernel_index)
    names = [name for name, _ in listings.most_common(_MOST_NAMES)]
    blocks = [block for part in parts.values() for block in _examples(base.encoder, names, part, rng)]
    features, labels, weights = map(np.concatenate, zip(*blocks, strict=True))
    parameters = lightgbm_parameters(
        seed,
        objective="cross_entropy",
        num_leaves=int(np.clip(len(labels) // 100, 8, 127)),
        learning_rate=0.08,
        lambda_l2=1,
        feature_fraction=0.8,
        min_data_in_leaf=3,
        min_data_in_bin=1,
        min_data_per_group=5,
        cat_smooth=1,
        cat_l2=1,
        max_bin=63,
    )
    table = lightgbm.Dataset(features, labels, weight=weights, categorical_feature=[0], params=parameters)
    shares = {variant: float(_is_complete(part).mean()) for variant, part in parts.items()}
    merit = lightgbm.train(parameters, table, _TREES)
    return ShortlistPredictor(**vars(base), merit=merit, names=names, shares=shares)


def _is_complete(data: Dataset) -> Array:
    """Say for each problem whether a kernel with no row is known to have lost."""
    return data.is_shortlisted | data.winner_only


def _examples(
    encoder: Encoder, names: Sequence[str], data: Dataset, rng: np.random.Generator
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield features, labels and weights. Absent kernels are sampled, and weigh more for it."""
    complete = _is_complete(data)
    for first in range(0, len(data.problems), _PROBLEMS_AT_ONCE):
        some = slice(first, first + _PROBLEMS_AT_ONCE)
        sizes, rows = data.sizes[some], (data.problem_index >= first) & (data.problem_index < some.stop)
        pairs = data.problem_index[rows] - first, data.kernel_index[rows]
        absent = valid_pairs(data.op, data.kernels, sizes) & complete[some, None]
        chances = absent * np.minimum(1, _ABSENT_A_PROBLEM / absent.sum(axis=1, keepdims=True).clip(1))
        labels = np.zeros(chances.shape)
        labels[pairs], chances[pairs] = label_of(data.efficiency[rows]), 1
        asked = rng.random(chances.shape) < chances
        features = pair_features(encoder, names, data.variants[0], sizes, data.kernels, asked)
        yield features, labels[asked], 1 / chances[asked]
