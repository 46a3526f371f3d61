"""How training's time grows with the number of configurations, up to the limit and beyond it.

A declared op's data is widened by repeating its timings under a further setting. That is good for a
stopwatch only, so no model is kept or scored.
"""

import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks._options import Data, StoredDevice
from tilepick.datagen.store.load import load_dataset
from tilepick.errors import InputError
from tilepick.models.dataset import Dataset
from tilepick.models.training.train import MOST_KERNELS
from tilepick.ops.op import declared_op
from tilepick.pipelines.train import TrainingOptions, train_model


def run(*, data: Data, device: StoredDevice = None) -> dict[str, Any]:
    dataset = load_dataset(data, device)
    result: dict[str, Any] = {"problems": len(dataset.problems)}
    for count in (1000, 10_000, MOST_KERNELS, 100_000):
        wide, start, outcome = _widened(dataset, count), time.process_time(), "trained"
        with tempfile.TemporaryDirectory() as scratch:
            try:
                train_model(
                    wide, Path(scratch), TrainingOptions(), False, False, lambda _: None, make_default=False
                )
            except InputError:
                outcome = "refused"
        result[f"{count}_{outcome}_cpu_s"] = time.process_time() - start
        if outcome == "trained":
            result["peak_gb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return result


def _widened(data: Dataset, count: int) -> Dataset:
    copies = -(-count // len(data.kernels))
    op = declared_op(replace(data.op.declaration, config=(*data.op.declaration.config, "COPY")))
    configs = [data.op.config_of(kernel) for kernel in data.kernels]
    kernel_index = (data.kernel_index[:, None] + len(configs) * np.arange(copies)).ravel()
    repeated = replace(
        data,
        op=op,
        kernels=[op.kernel({**config, "COPY": copy}) for copy in range(copies) for config in configs],
        problem_index=data.problem_index.repeat(copies),
        kernel_index=kernel_index,
        time_us=data.time_us.repeat(copies),
        faulty=data.faulty.repeat(copies),
    )
    return repeated.with_rows(kernel_index < count)
