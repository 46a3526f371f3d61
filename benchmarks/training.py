"""How training's time and memory grow, beside the time of CK's recipe.

A data folder is enlarged by repeating its timings under shifted sizes. That is good for a stopwatch only,
so no model is kept or scored.
"""

import resource
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks._options import CORES, Data, StoredDevice
from tilepick.datagen.store.load import load_dataset
from tilepick.models.dataset import Dataset
from tilepick.models.scoring.ck_recipe import fit_ck_recipe
from tilepick.models.training.fit import Settings
from tilepick.models.training.train import train
from tilepick.pipelines.train import TrainingOptions, train_model

_ROWS, _SCORED_ROWS = 300_000, 30_000
# Keeps every alignment, and so nearly every rule.
_SHIFT = 256


def run(*, data: Data, device: StoredDevice = None) -> dict[str, Any]:
    dataset = load_dataset(data, device)
    jobs: dict[str, Callable[[], object]] = {
        "scored_30000_rows_s": lambda: _train_with_scores(dataset),
        "tilepick_s": lambda: train(_enlarged(dataset, _ROWS), Settings()),
        "ck_recipe_s": lambda: fit_ck_recipe(_enlarged(dataset, _ROWS)),
        "tilepick_tenfold_s": lambda: train(_enlarged(dataset, 10 * _ROWS), Settings()),
    }
    result: dict[str, Any] = {"rows": _ROWS, "cores": CORES}
    for name, job in jobs.items():
        start = time.perf_counter()
        job()
        result[name] = time.perf_counter() - start
    return result | {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def _train_with_scores(data: Dataset) -> None:
    """As `tilepick train` does, on random problems of the data."""
    shuffled = np.random.default_rng(0).permutation(len(data.problems))
    some = data.with_problems(shuffled < len(data.problems) * _SCORED_ROWS / len(data))
    with tempfile.TemporaryDirectory() as scratch:
        train_model(some, Path(scratch), TrainingOptions(), False, True, lambda _: None, make_default=False)


def _enlarged(data: Dataset, rows: int) -> Dataset:
    copies, column = -(-rows // len(data)), data.op.problem.size_fields.index(data.op.free_fields[-1])
    shift = _SHIFT * np.eye(data.sizes.shape[1], dtype=int)[column]
    repeated = replace(
        data,
        problems=[
            data.op.make(p.sizes + copy * shift, p.variant) for copy in range(copies) for p in data.problems
        ],
        problem_index=np.concatenate(
            [data.problem_index + copy * len(data.problems) for copy in range(copies)]
        ),
        kernel_index=np.tile(data.kernel_index, copies),
        time_us=np.tile(data.time_us, copies),
        faulty=np.tile(data.faulty, copies),
    )
    return repeated.with_rows(np.arange(len(repeated)) < rows)
