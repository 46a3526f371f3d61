"""A model that is quick enough to fit between problems, and that ranks kernels it has no timing of."""

from collections.abc import Sequence

import numpy as np

from tilepick.devices.description import Device
from tilepick.features.derived import DerivedOp
from tilepick.features.matrix import Array, Encoder, stack
from tilepick.kernel import Kernel
from tilepick.models.dataset import Dataset, Row
from tilepick.models.training.boosting import lightgbm_parameters
from tilepick.models.training.derive import derive
from tilepick.ops.op import Op

_MOST_ROWS, _TREES, _THREADS = 30_000, 120, 4
# Finding features takes as long as several fits, so it waits until the problems have grown by this factor.
_FEATURES_LAST = 2.5


class Surrogate:
    """Predicts the efficiency of one variant's kernels, each of which is known by its place in the pool."""

    def __init__(self, op: Op, device: Device, pool: Sequence[Kernel], threads: int = _THREADS) -> None:
        self._op, self._device, self._threads = op, device, threads
        self.pool, self.places = pool, {kernel.name: place for place, kernel in enumerate(pool)}
        self._derived_at = 0

    @property
    def is_fitted(self) -> bool:
        return self._derived_at > 0

    def fit(self, timings: Sequence[Row], rng: np.random.Generator) -> None:
        import lightgbm

        data, seed = Dataset.from_rows(self._op, self._device, timings), int(rng.integers(1 << 30))
        (self._variant,) = data.variants
        if len(data.problems) > _FEATURES_LAST * self._derived_at:
            op, self._derived_at = DerivedOp(data.op, derive({self._variant: data}, seed)), len(data.problems)
            self._encoder = Encoder.fitted(op, data.device, self.pool, data.variants)
            self._table = self._encoder.table(self.pool)
        places = np.array([self.places[kernel.name] for kernel in data.kernels])
        rows = np.random.default_rng(seed).permutation(len(data))[:_MOST_ROWS]
        features = self._features(data.sizes[data.problem_index[rows]], places[data.kernel_index[rows]])
        parameters = lightgbm_parameters(
            seed,
            objective="cross_entropy",
            num_leaves=int(np.clip(len(rows) // 60, 8, 48)),
            learning_rate=0.15,
            min_data_in_leaf=5,
            feature_fraction=0.4,
            max_bin=63,
            extra_trees=True,
            num_threads=self._threads,
        )
        # Squared, so that the trees are spent on near-winners.
        table = lightgbm.Dataset(features, data.efficiency[rows] ** 2, params=parameters)
        self._model = lightgbm.train(parameters, table, _TREES)

    def efficiency(self, sizes: Array, places: Array) -> Array:
        """Predicts a table with a row for each problem and a column for each kernel."""
        features = self._features(np.repeat(sizes, len(places), axis=0), np.tile(places, len(sizes)))
        squared = self._model.predict(features, num_threads=self._threads if len(sizes) > 1 else 1)
        return np.sqrt(squared).reshape(len(sizes), len(places))

    def _features(self, sizes: Array, places: Array) -> Array:
        return stack(self._encoder.pair_columns(self._variant, sizes, self._table, places), len(places))
