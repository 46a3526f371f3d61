"""The latency suite on a pool of 4,608 CK kernels.

The model is trained on estimated times, which is good for a stopwatch only, so it is not kept.
"""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from benchmarks import latency
from benchmarks._ck_pool import ck_names
from benchmarks._options import Seed, count_of
from tilepick.datagen.shapes import ShapeRequest, problems_in
from tilepick.devices.presets import PRESETS
from tilepick.features.names import describe
from tilepick.models.dataset import Dataset
from tilepick.models.training.fit import Settings
from tilepick.models.training.save import save_model
from tilepick.models.training.train import train
from tilepick.models.validity import valid_pairs
from tilepick.ops.estimate import estimated_us
from tilepick.ops.lookup import get_op


def run(
    *, problems: Annotated[int, count_of("problems to pick for")] = 10_000, seed: Seed = 0
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        save_model(train(_estimated(seed), Settings(seed=seed)), folder, {})
        return latency.run(problems=problems, model=folder, device="mi350x", seed=seed)


def _estimated(seed: int) -> Dataset:
    op, device, variant = get_op("gemm"), PRESETS["mi350x"], ("fp8", "rcr", "none")
    kernels = [describe(name, device=device) for name in ck_names()]
    problems = problems_in("classic,llm", [ShapeRequest(op, variant, device, seed)])
    sizes = np.array([problem.sizes for problem in problems])
    times = np.column_stack(
        [estimated_us(op, device, op.view(sizes.T.astype(float), variant), k) for k in kernels]
    )
    # The estimate ignores most of CK's traits; this breaks the ties.
    times *= np.random.default_rng(seed).uniform(1, 1.1, len(kernels))
    rows = np.nonzero(valid_pairs(op, kernels, sizes))
    return Dataset(op, device, problems, kernels, rows[0], rows[1], times[rows], np.zeros(len(rows[0]), bool))
