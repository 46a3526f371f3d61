"""Searches training settings, judging by validation folds cut from the training data alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from tilepick.models.dataset import Dataset
from tilepick.models.scoring.methods import from_scores
from tilepick.models.scoring.scores import outcomes
from tilepick.models.scoring.splits import FOLDS, validation_masks
from tilepick.models.training.fit import Settings, fit
from tilepick.models.training.train import trusted_parts

_CHOICES: dict[str, tuple[Any, ...]] = {
    "leaves": (31, 63, 127, 255),
    "rows_a_leaf": (4, 10, 40),
    "column_fraction": (0.2, 0.35, 0.6),
    "network_share": (0.35, 0.65, 0.9),
}
_MOST_FOLDS = 3


def tuned(data: Dataset, settings: Settings) -> Settings:
    """Make one pass over the settings, keeping each change that raises the mean efficiency."""
    masks = validation_masks(data, FOLDS)[:_MOST_FOLDS]
    folds = [(trusted_parts(data.with_problems(~mask)), data.with_problems(mask)) for mask in masks]

    def merit(candidate: Settings) -> float:
        results = []
        for parts, validation in folds:
            pools = {variant: part.kernels for variant, part in parts.items()}
            results += outcomes(from_scores(fit(parts, candidate).scores, pools), validation)
        return float(np.mean([result.among_measured for result in results])) if results else 0.0

    best = merit(settings)
    for name, values in _CHOICES.items():
        for candidate in [replace(settings, **{name: x}) for x in values if x != getattr(settings, name)]:
            if (value := merit(candidate)) > best:
                settings, best = candidate, value
    return settings
