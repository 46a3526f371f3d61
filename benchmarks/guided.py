"""Replays guided datagen on a dense data folder, and scores its model beside the dense one's."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks._options import Data, Seed, StoredDevice
from tilepick.datagen.shapes import in_useful_order
from tilepick.datagen.store.load import load_dataset
from tilepick.datagen.sweep.model_guide import ModelGuide
from tilepick.errors import InputError
from tilepick.kernel import Kernel
from tilepick.kernels.runner import Measurement
from tilepick.models.dataset import Dataset
from tilepick.models.scoring.methods import OURS
from tilepick.models.scoring.splits import held_out_masks
from tilepick.models.training.fit import Settings
from tilepick.pipelines.comparison import Comparison
from tilepick.pipelines.train import TrainingOptions, score_split
from tilepick.search import search


def run(*, data: Data, device: StoredDevice = None, seed: Seed = 0) -> dict[str, Any]:
    dataset = load_dataset(data, device)
    masks = held_out_masks(dataset, seed)
    if not masks:
        raise InputError("the data has too few problems to hold any out; measure more")
    dense, unseen = dataset.with_problems(~masks[0]), dataset.with_problems(masks[0])
    result: dict[str, Any] = {}
    for name, seen in {"dense": dense, "guided": replay(dense, seed)}.items():
        comparison = Comparison(dataset.op, "held out")
        score_split(comparison, seen, unseen, TrainingOptions(Settings(seed=seed)), with_ck_recipe=False)
        result[name] = {"measurements": len(seen), **comparison.to_json()["methods"][OURS]}
    return result | {
        "share_measured": result["guided"]["measurements"] / len(dense),
        "points_lost": 100 * (result["dense"]["mean"] - result["guided"]["mean"]),
    }


def replay(dense: Dataset, seed: int) -> Dataset:
    """The rows that a guide asks for. It sees each one's time only after choosing it."""
    guide, asked = ModelGuide(dense.op, dense.device, seed), np.zeros(len(dense), bool)
    places = {problem: place for place, problem in enumerate(dense.problems)}

    def measure(rows: dict[Kernel, int], kernels: list[Kernel]) -> dict[Kernel, Measurement]:
        asked[[rows[kernel] for kernel in kernels]] = True
        return {kernel: _measurement(kernel, dense.time_us[rows[kernel]]) for kernel in kernels}

    for problem in in_useful_order(dense.problems):
        stretch = dense.rows_of(places[problem])
        kernels = [dense.kernels[index] for index in dense.kernel_index[stretch]]
        rows = {kernel: row for row, kernel in enumerate(kernels, stretch.start)}
        search(guide.strategy(problem, kernels), partial(measure, rows))
    return dense.with_rows(asked)


def _measurement(kernel: Kernel, time_us: float) -> Measurement:
    if np.isnan(time_us):
        return Measurement(kernel.name, "unsupported")
    return Measurement(kernel.name, samples_us=(time_us,))
