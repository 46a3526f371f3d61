"""Finds a few kernels that between them are nearly as good as the whole pool."""

from dataclasses import replace
from typing import Any

import numpy as np

from tilepick.features.matrix import Array
from tilepick.kernel import Kernel
from tilepick.models.dataset import Dataset
from tilepick.models.validity import screened_parts, valid_pairs
from tilepick.ops.problem import Variant

# Running a problem at all is worth more than any speed on the others.
_COVERAGE_BONUS = 100.0


def greedy_subset(value: Array, count: int, start: list[int] | None = None) -> list[int]:
    """Return up to `count` columns of a problems × kernels matrix, each adding most to the sum of the row
    maxima.
    """
    chosen = list(start or [])
    reached = value[:, chosen].max(axis=1, initial=0)
    while len(chosen) < count:
        gains = np.maximum(value - reached[:, None], 0).sum(axis=0)
        if gains.max() <= 0:
            break
        chosen.append(int(gains.argmax()))
        reached = np.maximum(reached, value[:, chosen[-1]])
    return chosen


def best_subset(data: Dataset, count: int) -> tuple[Dataset, dict[str, list[dict[str, Any]]]]:
    """Return the data of each variant's best `count` kernels, and its efficiency curve, in sample."""
    kept: dict[tuple[Variant, str], Kernel] = {}
    curves = {}
    for variant, part in screened_parts(data).items():
        if not len(part):
            continue
        efficiency = np.zeros((len(part.problems), len(part.kernels)), np.float32)
        efficiency[part.problem_index, part.kernel_index] = part.efficiency
        value = efficiency + _COVERAGE_BONUS * valid_pairs(part.op, part.kernels, part.sizes)
        chosen = _improved_by_swaps(value, greedy_subset(value, count))
        # Within the subset, the most useful first.
        first = [chosen[index] for index in greedy_subset(efficiency[:, chosen], count)]
        chosen = list(dict.fromkeys([*first, *chosen]))
        reached = np.maximum.accumulate(efficiency[:, chosen], axis=1).mean(axis=0).tolist()
        names = [part.kernels[index].name for index in chosen]
        curves[data.op.problem.label(variant)] = [
            {"kernel": name, "mean": x} for name, x in zip(names, reached, strict=True)
        ]
        kept |= {(variant, part.kernels[index].name): part.kernels[index] for index in chosen}
    # Each keeps the rules that screening gave it in its variant, which others' failures may have shown.
    order = [
        (variant, k.name) for variant in data.variants for k in data.kernels if (variant, k.name) in kept
    ]
    places = {key: place for place, key in enumerate(order)}
    table = np.array([[places.get((variant, k.name), -1) for k in data.kernels] for variant in data.variants])
    variant_index = np.array([data.variants.index(problem.variant) for problem in data.problems])
    index = table[variant_index[data.problem_index], data.kernel_index]
    return replace(data, kernels=[kept[key] for key in order], kernel_index=index).with_rows(
        index >= 0
    ), curves


def _improved_by_swaps(value: Array, chosen: list[int]) -> list[int]:
    """Give each greedy choice a second look, since later ones may have made it redundant."""
    for _ in range(2 * len(chosen)):
        chosen = greedy_subset(value, len(chosen), chosen[1:])
    return chosen
