"""How well a model picks when it has seen only winners.

Data with every kernel's time is cut down to its winners, and scored by efficiency. A table of winners is
scored by agreement with its tuner.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks._options import Data, Seed, StoredDevice
from tilepick.datagen.store.load import load_dataset
from tilepick.errors import InputError
from tilepick.models.dataset import Dataset
from tilepick.models.scoring.splits import held_out_masks
from tilepick.models.training.fit import Settings
from tilepick.models.winners.lines import line_keys, running_size
from tilepick.pipelines.comparison import Comparison
from tilepick.pipelines.train import TrainingOptions, score_split


def run(*, data: Data, device: StoredDevice = None, seed: Seed = 0) -> dict[str, Any]:
    dataset = load_dataset(data, device)
    if not (masks := held_out_masks(dataset, seed)):
        raise InputError("the data has too few problems to hold any out; measure more")
    comparison, agreed = Comparison(dataset.op, "held out"), []
    for mask in masks:
        seen, unseen = _winners_of(dataset.with_problems(~mask)), dataset.with_problems(mask)
        score_split(comparison, seen, unseen, TrainingOptions(Settings(seed=seed)), False)
        agreed += _nearest_without_rules(seen, unseen.with_problems(unseen.winner_only))
    scores = comparison.to_json()
    if "agreement" not in scores:
        return dict(scores["methods"])
    return {
        **scores["agreement"],
        "nearest on its line, by no rule": {"gaps in a line": float(np.mean(agreed or 0))},
    }


def _winners_of(data: Dataset) -> Dataset:
    best = np.flatnonzero(data.efficiency == 1)
    first = best[np.unique(data.problem_index[best], return_index=True)[1]]
    return replace(
        data.with_rows(np.isin(np.arange(len(data)), first)), winners_alone=frozenset(data.problems)
    )


def _nearest_without_rules(seen: Dataset, unseen: Dataset) -> list[bool]:
    """For each gap in a line, whether the nearest m's winner won it. No rule holds it back."""
    running, lines = running_size(seen.op, seen.sizes), dict[Any, dict[int, str]]()
    for row, key in zip(seen.rows(), line_keys(seen.sizes, running), strict=True):
        lines.setdefault((row.problem.variant, key), {})[row.problem.sizes[running]] = row.kernel.name
    agreed = []
    for problem, kernel, time_us, _ in unseen.rows():
        line = lines.get((problem.variant, *line_keys(np.array([problem.sizes]), running)))
        if line and not np.isnan(time_us):
            distances = {size: abs(np.log(size / problem.sizes[running])) for size in line}
            agreed.append(line[min(distances, key=distances.__getitem__)] == kernel.name)
    return agreed
