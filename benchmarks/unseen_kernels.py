"""How well the ranker places kernels that it never saw, from their traits alone."""

from dataclasses import asdict
from typing import Any

import numpy as np

from benchmarks._options import Data, Seed, StoredDevice
from tilepick.datagen.store.load import load_dataset
from tilepick.errors import InputError
from tilepick.models.scoring.methods import from_scores
from tilepick.models.scoring.scores import outcomes, score, time_errors
from tilepick.models.scoring.splits import FOLDS, held_out_masks
from tilepick.models.training.fit import Settings, fit
from tilepick.models.training.train import trusted_parts


def run(*, data: Data, device: StoredDevice = None, seed: Seed = 0) -> dict[str, Any]:
    """A fifth of the kernels and a fifth of the problems are held out together."""
    dataset = load_dataset(data, device)
    masks = held_out_masks(dataset, seed)
    if not masks or len(dataset.kernels) < FOLDS:
        raise InputError("the data has too few problems or kernels to hold any out; measure more")
    new_kernels = np.random.default_rng(seed).permutation(len(dataset.kernels)) % FOLDS == 0
    new_kernel, new_problem = new_kernels[dataset.kernel_index], masks[0][dataset.problem_index]
    predictor = fit(trusted_parts(dataset.with_rows(~new_kernel & ~new_problem)), Settings(seed=seed))
    result: dict[str, Any] = {"kernels_held_out": int(new_kernels.sum())}
    for name, rows in {"among unseen kernels": new_problem & new_kernel, "among all": new_problem}.items():
        unseen = dataset.with_rows(rows)
        method = from_scores(
            predictor.scores, {variant: part.kernels for variant, part in unseen.by_variant()}
        )
        errors = {"median_time_error": float(np.nanmedian(time_errors(predictor, unseen)))}
        result[name] = asdict(score(outcomes(method, unseen))) | errors
    return result
