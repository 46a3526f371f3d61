"""The baseline to beat: the LightGBM recipe of Composable Kernel's heuristics, from its description."""

from collections.abc import Sequence
from itertools import combinations
from math import prod

import numpy as np

from tilepick.features.matrix import Array, Encoder, KernelTable, stack
from tilepick.formula import Number, cdiv
from tilepick.kernel import Kernel
from tilepick.models.dataset import Dataset
from tilepick.models.scoring.methods import from_scores
from tilepick.models.scoring.scores import Method
from tilepick.models.training.boosting import lightgbm_parameters
from tilepick.models.training.train import trusted_parts
from tilepick.ops.problem import Variant

NAME = "CK's recipe"
_TREES = 2000
_PARAMETERS = {
    "num_leaves": 255,
    "max_depth": 15,
    "learning_rate": 0.02,
    "min_data_in_leaf": 10,
    "feature_fraction": 0.85,
    "lambda_l1": 0.05,
    "lambda_l2": 0.5,
}


def fit_ck_recipe(data: Dataset, seed: int = 0) -> Method:
    """Fit CK's recipe, which predicts log1p(TFLOPS) from sizes and tiles.

    It gets the same kernels and rules as our model.
    """
    import lightgbm

    parts = trusted_parts(data)
    encoder = Encoder.fitted(data.op, data.device, data.kernels, list(parts))
    blocks, targets = [], []
    for variant, part in parts.items():
        timed = ~np.isnan(part.time_us)
        sizes = part.sizes[part.problem_index[timed]].astype(float)
        blocks.append(
            _features(encoder, variant, sizes, encoder.table(part.kernels), part.kernel_index[timed])
        )
        targets.append(np.log1p(data.op.flops(data.op.view(sizes.T, variant)) / part.time_us[timed] / 1e6))
    parameters = lightgbm_parameters(seed, **_PARAMETERS)
    booster = lightgbm.train(
        parameters,
        lightgbm.Dataset(np.concatenate(blocks), np.concatenate(targets), params=parameters),
        _TREES,
    )

    def scores(variant: Variant, sizes: Array, kernels: Sequence[Kernel]) -> Array:
        table, every = encoder.table(kernels), np.arange(len(kernels))
        rows = (
            _features(encoder, variant, np.tile(row, (len(every), 1)).astype(float), table, every)
            for row in sizes
        )
        return np.array([booster.predict(features) for features in rows])

    return from_scores(scores, {variant: part.kernels for variant, part in parts.items()})


def _features(encoder: Encoder, variant: Variant, rows: Array, table: KernelTable, kernels: Array) -> Array:
    op = encoder.op
    p = op.view(rows.T, variant)
    sizes = dict(zip(op.problem.size_fields, rows.T, strict=True))
    traits = {name: values[kernels] for name, values in table.working.items()}
    tiled = [(size, traits[f"tile_{name}"]) for name, size in sizes.items() if f"tile_{name}" in traits]
    counts = [cdiv(size, tile) for size, tile in tiled]
    last_fills = [((size - 1) % tile + 1) / tile for size, tile in tiled]
    tiles = [tile for _, tile in tiled]
    columns: list[Number] = [*sizes.values(), *map(np.log2, sizes.values()), np.log2(op.flops(p))]
    columns += [a / b for a, b in combinations([sizes[name] for name in op.export_fields], 2)]
    columns += [op.flops(p) / op.bytes_moved(p), *table.encoded[kernels].T]
    columns += [prod(tiles[:2]), prod(tiles), op.work(p, traits).step_bytes]
    columns += [*counts, prod(counts[:2]), *last_fills, prod(last_fills)]
    columns += [size / tile for size, tile in tiled] + [size % tile == 0 for size, tile in tiled]
    columns += [getattr(p, name) == value for name, value in encoder.variant_columns]
    return stack({str(index): column for index, column in enumerate(columns)}, len(rows))
