"""Fits the ranker's models to measurements."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tilepick.features.derived import DerivedOp
from tilepick.features.matrix import Array, Encoder, stack
from tilepick.features.signatures import lookalikes, signatures
from tilepick.models.dataset import Dataset
from tilepick.models.network import Network, fit_network
from tilepick.models.predictor import CHUNK_ROWS, Predictor, by_blocks, label_of
from tilepick.models.training.boosting import lightgbm_parameters
from tilepick.models.training.derive import derive
from tilepick.models.validity import valid_pairs
from tilepick.ops.problem import Variant

# Beyond this many rows, those of slow kernels are sampled.
_ALL_ROWS_UP_TO = 30_000
# A table with less of its valid pairs than this may well lack a problem's winner.
_DENSE = 0.9
_MANY_PROBLEMS, _FEW_ROWS, _MOST_EXTRA = 500, 5000, 3
_LEAST_STEPS, _ROWS_A_STEP = 300, 8


@dataclass(frozen=True)
class Settings:
    """These settings steer a fit.

    `trees`, `leaves`, `rows_a_leaf` and `network_steps` are upper limits: small data gets less.
    """

    trees: int = 250
    leaves: int = 127
    learning_rate: float = 0.12
    rows_a_leaf: int = 10
    column_fraction: float = 0.5
    network_steps: int = 30_000
    network_share: float = 0.65
    seed: int = 0
    effort: float = 1  # multiplies the network's steps and the examples in distilling, up to their limits


class _TrainingRows(NamedTuple):
    """The training rows of all variants."""

    features: Array
    problem: Array  # counts on from one variant to the next
    time_us: Array
    efficiency: Array
    weight: Array


def extra_effort(data: Iterable[Dataset]) -> float:
    """Return a factor on training time, which is above 1 for few problems unless their rows are few too."""
    problems, rows = map(sum, zip(*((len(part.problems), len(part)) for part in data), strict=True))
    return float(np.clip(min(_MANY_PROBLEMS / problems, rows / _FEW_ROWS), 1, _MOST_EXTRA))


def fit(data: Mapping[Variant, Dataset], settings: Settings, start: Predictor | None = None) -> Predictor:
    """Fit the ranker.

    It goes on from `start` if there is one, with its columns and one for each trait that is new to it.
    """
    variant, first = next(iter(data.items()))
    encoder = (
        _widened(start.encoder, data)
        if start
        else _encoder(data, settings.seed).named(variant, first.sizes, first.kernels[0])
    )
    rows = _training_rows(encoder, data, settings.seed)
    problems = [encoder.problem_columns(variant, part.sizes) for variant, part in data.items()]
    floor_us = np.concatenate([columns["roofline_us"] for columns in problems])
    timed = _TrainingRows(*(column[rows.efficiency > 0] for column in rows))
    steps = _LEAST_STEPS + sum(map(len, data.values())) // _ROWS_A_STEP
    network = fit_network(
        timed.features,
        np.log(timed.time_us / floor_us[timed.problem]),
        timed.problem,
        timed.weight * (timed.efficiency**4 + 0.02),
        min(settings.network_steps, round(settings.effort * extra_effort(data.values()) * steps)),
        settings.seed,
        start.network if start else None,
    )
    best_us = np.concatenate([_likely_best_us(encoder, network, *item) for item in data.items()])
    label = label_of(np.nan_to_num(best_us[rows.problem] / rows.time_us))
    features = np.concatenate([stack(columns, len(columns["roofline_us"])) for columns in problems])
    return Predictor(
        encoder,
        _fit_score(rows, label, settings, start),
        _fit_scale(features, np.log(best_us / floor_us), settings.seed),
        network,
        settings.network_share,
    )


def _likely_best_us(encoder: Encoder, network: Network, variant: Variant, data: Dataset) -> Array:
    """Return each problem's best time, less what a kernel that was not measured on it would gain."""
    if len(data) >= _DENSE * valid_pairs(data.op, data.kernels, data.sizes).sum():
        return data.best_us

    def log_times(sizes: Array, valid: Array, features: Array) -> Array:
        times = np.full(valid.shape, np.inf, np.float32)
        times[valid] = network.predict(features)
        return times

    times = by_blocks(log_times, encoder, variant, data.sizes, data.kernels)
    measured = np.full(len(data.problems), np.inf)
    np.minimum.at(measured, data.problem_index, times[data.problem_index, data.kernel_index])
    return data.best_us * np.exp(times.min(axis=1) - measured)


def _fit_score(rows: _TrainingRows, label: Array, settings: Settings, start: Predictor | None) -> Any:
    import lightgbm

    trees = min(settings.trees, max(100, len(label) // 400))
    parameters = lightgbm_parameters(
        settings.seed,
        objective="cross_entropy",
        num_leaves=min(settings.leaves, max(8, len(label) // 500, min(len(label) // 200, 31))),
        learning_rate=settings.learning_rate * (settings.trees / trees) ** 0.5,
        min_data_in_leaf=min(settings.rows_a_leaf, 1 + len(label) // 100),
        min_data_in_bin=1,
        feature_fraction=settings.column_fraction,
        **({"predict_disable_shape_check": True} if start else {}),
    )
    table = lightgbm.Dataset(rows.features, label, weight=rows.weight, params=parameters)
    return lightgbm.train(parameters, table, trees, init_model=start.score if start else None)


def _fit_scale(features: Array, target: Array, seed: int) -> Any:
    import lightgbm

    parameters = lightgbm_parameters(
        seed, num_leaves=16, learning_rate=0.08, min_data_in_leaf=2, min_data_in_bin=1, extra_trees=True
    )
    timed = ~np.isnan(target)
    return lightgbm.train(
        parameters, lightgbm.Dataset(features[timed], target[timed], params=parameters), 200
    )


def _widened(encoder: Encoder, data: Mapping[Variant, Dataset]) -> Encoder:
    """Add columns for new traits at the end, so that the trees and the network still find the others."""
    variant, first = next(iter(data.items()))
    kernels = [kernel for part in data.values() for kernel in part.kernels]
    wanted = Encoder.fitted(encoder.op, encoder.device, kernels, list(data)).trait_columns
    known = [(name, value) for name, value in encoder.trait_columns]
    wider = replace(encoder, trait_columns=list(dict.fromkeys([*known, *wanted])), pair_names=None)
    before, after = (
        each.named(variant, first.sizes, first.kernels[0]).pair_names or ()
        for each in (replace(wider, trait_columns=known), wider)
    )
    return replace(
        wider, pair_names=[*(encoder.pair_names or before), *(x for x in after if x not in before)]
    )


def _encoder(data: Mapping[Variant, Dataset], seed: int) -> Encoder:
    parts = list(data.values())
    kernels = list({kernel.name: kernel for part in parts for kernel in part.kernels}.values())
    op = DerivedOp(parts[0].op, derive(data, seed)) if parts[0].op.is_declared else parts[0].op
    encoder = Encoder.fitted(op, parts[0].device, kernels, list(data))
    if (
        encoder.device.vendor != "cpu"
        and not op.is_declared
        and all(op.source_of(k.traits.get("family")) for k in kernels)
    ):
        # Twin dtypes run the same code at the same rate. Told apart, the sparser would learn noise.
        twins, peak = op.twins.get("dtype", {}), encoder.device.peak
        shared = {("dtype", a) for a, b in twins.items() if twins.get(b) == a and peak(a) == peak(b)}
        encoder = replace(encoder, variant_columns=[c for c in encoder.variant_columns if c not in shared])
    if not (alike := lookalikes(kernels)):
        return encoder
    places = {kernel.name: place for place, kernel in enumerate(kernels)}
    learned = signatures(
        np.concatenate(
            [np.array([places[k.name] for k in part.kernels])[part.kernel_index] for part in parts]
        ),
        np.concatenate([part.efficiency for part in parts]),
        np.concatenate([part.sizes[part.problem_index] for part in parts]),
    )
    return replace(
        encoder, signatures={name: learned[places[name]].round(4).tolist() for name in sorted(alike)}
    )


def _training_rows(encoder: Encoder, data: Mapping[Variant, Dataset], seed: int) -> _TrainingRows:
    rng = np.random.default_rng(seed)
    least_chance = _ALL_ROWS_UP_TO / sum(map(len, data.values()))
    blocks, earlier_problems = [], 0
    for variant, part in data.items():
        # A sampled row weighs more for it: the same loss from fewer rows.
        chance = np.clip(2 * label_of(part.efficiency) ** 2, min(1, max(0.15, least_chance)), 1)
        kept = np.flatnonzero(rng.random(len(part)) < chance)
        table = encoder.table(part.kernels)
        for rows in np.array_split(kept, len(kept) // CHUNK_ROWS + 1):
            problem = part.problem_index[rows]
            columns = encoder.pair_columns(variant, part.sizes[problem], table, part.kernel_index[rows])
            measured = part.time_us[rows], part.efficiency[rows], 1 / chance[rows]
            blocks.append(_TrainingRows(stack(columns, len(rows)), earlier_problems + problem, *measured))
        earlier_problems += len(part.problems)
    return _TrainingRows(*map(np.concatenate, zip(*blocks, strict=True)))
