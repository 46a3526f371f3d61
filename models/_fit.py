"""Fits the LightGBM models."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilepick._problem import Variant
from tilepick.features._matrix import Array, Encoder, stack
from tilepick.features._signatures import lookalikes, signatures
from tilepick.models._dataset import Dataset
from tilepick.models._predictor import CHUNK_ROWS, Predictor

# What a failure counts as: far behind, without dominating the loss.
_FAILED_EFFICIENCY = 0.05


@dataclass(frozen=True)
class Settings:
    trees: int = 400
    leaves: int = 127
    learning_rate: float = 0.08
    rows_a_leaf: int = 10
    column_fraction: float = 0.5
    focus: float = 3.0  # a row weighs its efficiency to this power: only near-winners decide a pick
    seed: int = 0


def lightgbm_parameters(seed: int, **parameters: Any) -> dict[str, Any]:
    """With these, the same data and seed give the same trees on any number of cores."""
    return {"seed": seed, "deterministic": True, "force_col_wise": True, "verbose": -1} | parameters


def fit(data: Mapping[Variant, Dataset], settings: Settings, start: Predictor | None = None) -> Predictor:
    """Adds trees to `start` if there is one, keeping its columns."""
    import lightgbm

    encoder = start.encoder if start else _encoder(data)
    features, target, weight = _training_rows(encoder, data, settings)
    parameters = lightgbm_parameters(
        settings.seed,
        num_leaves=int(np.clip(len(target) // 150, 8, settings.leaves)),
        learning_rate=settings.learning_rate,
        min_data_in_leaf=settings.rows_a_leaf,
        feature_fraction=settings.column_fraction,
    )
    rows = lightgbm.Dataset(features, target, weight=weight, params=parameters)
    trees = int(np.clip(len(target) // 10, 100, settings.trees))
    score = lightgbm.train(parameters, rows, trees, init_model=start.score if start else None)
    return Predictor(encoder, score, _fit_scale(encoder, data, settings))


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
    encoder: Encoder, data: Mapping[Variant, Dataset], settings: Settings
) -> tuple[Array, Array, Array]:
    rng = np.random.default_rng(settings.seed)
    blocks, targets, weights = [], [], []
    for variant, part in data.items():
        efficiency = np.where(part.efficiency > 0, part.efficiency, _FAILED_EFFICIENCY)
        importance = efficiency**settings.focus + 0.01
        # Light rows are sampled instead, and weigh more for it: the same loss from fewer rows.
        chance = np.minimum(1, importance / 0.2)
        kept = np.flatnonzero(rng.random(len(part)) < chance)
        table = encoder.table(part.kernels)
        for rows in np.array_split(kept, len(kept) // CHUNK_ROWS + 1):
            columns = encoder.pair_columns(
                variant, part.sizes[part.problem_index[rows]], table, part.kernel_index[rows]
            )
            blocks.append(stack(columns, len(rows)))
        targets.append(np.log(efficiency[kept]))
        weights.append(importance[kept] / chance[kept])
    return np.concatenate(blocks), np.concatenate(targets), np.concatenate(weights)


def _fit_scale(encoder: Encoder, data: Mapping[Variant, Dataset], settings: Settings) -> Any:
    import lightgbm

    blocks, targets = [], []
    for variant, part in data.items():
        timed = ~np.isnan(part.best_us)
        columns = encoder.problem_columns(variant, part.sizes[timed])
        blocks.append(stack(columns, timed.sum()))
        targets.append(np.log(part.best_us[timed] / columns["roofline_us"]))
    parameters = lightgbm_parameters(
        settings.seed,
        num_leaves=16,
        learning_rate=0.08,
        min_data_in_leaf=2,
        min_data_in_bin=1,
        extra_trees=True,
    )
    return lightgbm.train(
        parameters, lightgbm.Dataset(np.concatenate(blocks), np.concatenate(targets), params=parameters), 200
    )
