"""How close the picks are on held-out problems, beside CK's recipe, from all the data and from little."""

from typing import Annotated, Any

import numpy as np

from benchmarks._options import Data, Seed, StoredDevice, count_of
from tilepick.datagen.store.load import load_dataset
from tilepick.errors import InputError
from tilepick.models.dataset import Dataset
from tilepick.models.scoring import ck_recipe
from tilepick.models.scoring.methods import OURS
from tilepick.models.scoring.splits import held_out_masks
from tilepick.models.training.fit import Settings
from tilepick.pipelines.comparison import Comparison
from tilepick.pipelines.train import TrainingOptions, score_split

# The size of the data behind CK's published figure.
_FEW_PROBLEMS = 168


def run(
    *,
    data: Data,
    device: StoredDevice = None,
    problems: Annotated[int, count_of("problems the little data has")] = _FEW_PROBLEMS,
    seed: Seed = 0,
) -> dict[str, Any]:
    dataset = load_dataset(data, device)
    masks = held_out_masks(dataset, seed)
    if not masks:
        raise InputError("the data has too few problems to hold any out; measure more")
    training, result = TrainingOptions(Settings(seed=seed)), {}
    for count in dict.fromkeys((len(dataset.problems), min(problems, len(dataset.problems)))):
        comparison = Comparison(dataset.op, "held out")
        for mask in masks:
            seen = _random_problems(dataset.with_problems(~mask), count, seed)
            score_split(comparison, seen, dataset.with_problems(mask), training, with_ck_recipe=True)
        methods = comparison.to_json()["methods"]
        theirs = 1 - methods[ck_recipe.NAME]["mean"]
        ratio = (1 - methods[OURS]["mean"]) / theirs if theirs else None
        result[f"trained on {len(seen.problems)} problems"] = methods | {"loss over CK's recipe": ratio}
    return result


def _random_problems(data: Dataset, count: int, seed: int) -> Dataset:
    return data.with_problems(np.random.default_rng(seed).permutation(len(data.problems)) < count)
