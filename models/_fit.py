"""Fits the LightGBM models."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilepick._problem import Variant
from tilepick.features._matrix import Array, Encoder, stack
from tilepick.features._signatures import lookalikes, signatures
from tilepick.models._dataset import Dataset
from tilepick.models._predictor import CHUNK_ROWS, Predictor, label_of
from tilepick.models._validity import valid_pairs

# Beyond this many rows, those of slow kernels are sampled.
_ALL_ROWS_UP_TO = 30_000
# A table with less of its valid pairs than this may well lack a problem's winner.
_DENSE = 0.9


@dataclass(frozen=True)
class Settings:
    """`trees`, `leaves` and `rows_a_leaf` are upper limits: small data gets less."""

    trees: int = 400
    leaves: int = 127
    learning_rate: float = 0.08
    rows_a_leaf: int = 10
    column_fraction: float = 0.5
    seed: int = 0


def lightgbm_parameters(seed: int, **parameters: Any) -> dict[str, Any]:
    """With these, the same data and seed give the same trees on any number of cores."""
    return {"seed": seed, "deterministic": True, "force_col_wise": True, "verbose": -1} | parameters


def fit(data: Mapping[Variant, Dataset], settings: Settings, start: Predictor | None = None) -> Predictor:
    """Adds trees to `start` if there is one, keeping its columns."""
    encoder = start.encoder if start else _encoder(data)
    best_us = {variant: part.best_us for variant, part in data.items()}
    sparse = {
        variant: part
        for variant, part in data.items()
        if len(part) < _DENSE * valid_pairs(part.op, part.kernels, part.sizes).sum()
    }
    if sparse:
        quick = replace(settings, trees=settings.trees // 4, learning_rate=2 * settings.learning_rate)
        draft = _fit(encoder, data, best_us, quick, None)
        best_us |= {variant: _likely_best_us(draft, variant, part) for variant, part in sparse.items()}
    return _fit(encoder, data, best_us, settings, start)


def _likely_best_us(draft: Predictor, variant: Variant, data: Dataset) -> Array:
    """Each problem's best time, less what a kernel that was not measured on it would gain."""
    scores = draft.scores(variant, data.sizes, data.kernels, leaders_only=True)
    measured = np.full(len(data.problems), -np.inf)
    np.maximum.at(measured, data.problem_index, scores[data.problem_index, data.kernel_index])
    return data.best_us * np.exp(measured - scores.max(axis=1))


def _fit(
    encoder: Encoder,
    data: Mapping[Variant, Dataset],
    best_us: Mapping[Variant, Array],
    settings: Settings,
    start: Predictor | None,
) -> Predictor:
    import lightgbm

    features, label, weight = _training_rows(encoder, data, best_us, settings.seed)
    parameters = lightgbm_parameters(
        settings.seed,
        objective="cross_entropy",
        num_leaves=min(settings.leaves, max(8, len(label) // 200)),
        learning_rate=settings.learning_rate,
        min_data_in_leaf=min(settings.rows_a_leaf, 1 + len(label) // 100),
        min_data_in_bin=1,
        feature_fraction=settings.column_fraction,
    )
    rows = lightgbm.Dataset(features, label, weight=weight, params=parameters)
    trees = min(settings.trees, max(100, len(label) // 10))
    score = lightgbm.train(parameters, rows, trees, init_model=start.score if start else None)
    return Predictor(encoder, score, _fit_scale(encoder, data, best_us, settings.seed))


def _encoder(data: Mapping[Variant, Dataset]) -> Encoder:
    parts = list(data.values())
    kernels = list({kernel.name: kernel for part in parts for kernel in part.kernels}.values())
    encoder = Encoder.fitted(parts[0].op, parts[0].device, kernels, list(data))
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


def _training_rows(
    encoder: Encoder, data: Mapping[Variant, Dataset], best_us: Mapping[Variant, Array], seed: int
) -> tuple[Array, Array, Array]:
    rng = np.random.default_rng(seed)
    least_chance = max(0.15, _ALL_ROWS_UP_TO / sum(map(len, data.values())))
    blocks, labels, weights = [], [], []
    for variant, part in data.items():
        label = label_of(np.nan_to_num(best_us[variant][part.problem_index] / part.time_us))
        # A sampled row weighs more for it: the same loss from fewer rows.
        chance = np.minimum(1, np.maximum(least_chance, 2 * label**2))
        kept = np.flatnonzero(rng.random(len(part)) < chance)
        table = encoder.table(part.kernels)
        for rows in np.array_split(kept, len(kept) // CHUNK_ROWS + 1):
            sizes = part.sizes[part.problem_index[rows]]
            blocks.append(
                stack(encoder.pair_columns(variant, sizes, table, part.kernel_index[rows]), len(rows))
            )
        labels.append(label[kept])
        weights.append(1 / chance[kept])
    return np.concatenate(blocks), np.concatenate(labels), np.concatenate(weights)


def _fit_scale(
    encoder: Encoder, data: Mapping[Variant, Dataset], best_us: Mapping[Variant, Array], seed: int
) -> Any:
    import lightgbm

    blocks, targets = [], []
    for variant, part in data.items():
        timed = ~np.isnan(best_us[variant])
        columns = encoder.problem_columns(variant, part.sizes[timed])
        blocks.append(stack(columns, timed.sum()))
        targets.append(np.log(best_us[variant][timed] / columns["roofline_us"]))
    parameters = lightgbm_parameters(
        seed, num_leaves=16, learning_rate=0.08, min_data_in_leaf=2, min_data_in_bin=1, extra_trees=True
    )
    rows = lightgbm.Dataset(np.concatenate(blocks), np.concatenate(targets), params=parameters)
    return lightgbm.train(parameters, rows, 200)
