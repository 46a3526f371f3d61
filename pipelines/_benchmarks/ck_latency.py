"""The latency suite on a pool of 4,608 CK kernels.

The model is trained on estimated times, which is good for a stopwatch only, so it is not kept.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tilepick._estimate import estimated_us
from tilepick._op import get_op
from tilepick._presets import PRESETS
from tilepick.datagen._shapes import Request, problems_in
from tilepick.features._names import describe
from tilepick.models._dataset import Dataset
from tilepick.models._fit import Settings
from tilepick.models._save import save_model
from tilepick.models._training import train
from tilepick.models._validity import valid_pairs
from tilepick.pipelines._benchmarks import Inputs, latency
from tilepick.pipelines._benchmarks._ck_pool import ck_names


def run(inputs: Inputs) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        save_model(train(_estimated(inputs.seed), Settings(seed=inputs.seed)), folder, {})
        return latency.run(replace(inputs, model=folder, device="mi350x"))


def _estimated(seed: int) -> Dataset:
    op, device, variant = get_op("gemm"), PRESETS["mi350x"], ("fp8", "rcr")
    kernels = [describe(name, device=device) for name in ck_names()]
    problems = problems_in("classic,llm", [Request(op, variant, device, seed)])
    sizes = np.array([problem.sizes for problem in problems])
    times = np.column_stack(
        [estimated_us(op, device, op.view(sizes.T.astype(float), variant), k) for k in kernels]
    )
    # The estimate ignores most of CK's traits; this breaks the ties.
    times *= np.random.default_rng(seed).uniform(1, 1.1, len(kernels))
    rows = np.nonzero(valid_pairs(op, kernels, sizes))
    return Dataset(op, device, problems, kernels, rows[0], rows[1], times[rows], np.zeros(len(rows[0]), bool))
