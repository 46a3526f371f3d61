"""Guided datagen for a pool that is built whole: a model chooses which pairs are worth measuring."""

import threading
import warnings
from collections.abc import Sequence
from multiprocessing.connection import wait
from typing import Any

import numpy as np

from tilepick.devices.description import Device
from tilepick.errors import TilepickWarning
from tilepick.kernel import Kernel
from tilepick.kernels.runner import Measurement
from tilepick.kernels.workers.child import Child, ChildLostError
from tilepick.models.dataset import Dataset, Row
from tilepick.models.predictor import Predictor
from tilepick.models.training.fit import Settings, fit
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant
from tilepick.search import Strategy

# Each variant starts with whole problems, until its kernels have this many timings each on average.
_SEED_TIMINGS = 6
# Of a problem's kernels, the share that is measured for being predicted best, and for exploration.
_FAVOURED, _EXPLORED, _AT_LEAST = 0.10, 0.04, 6
_REFIT_GROWTH = 1.4
_QUICK = Settings(trees=80, leaves=63, learning_rate=0.2, network_steps=1500)


class ModelGuide:
    """After a seed round, measures the kernels that a quick model favours, and some that it may misjudge."""

    per_problem: int | None = None

    def __init__(
        self,
        op: Op,
        device: Device,
        seed: int,
        known: Sequence[Row] = (),
        start: Predictor | None = None,
        background: bool = False,
    ) -> None:
        """Starts from the `known` timings, and fits each quick model on from `start` if there is one.

        With `background`, measuring goes on while a model is fitted: with the last one, or on whole problems.
        """
        self._start, self._background = start, background
        self._fitting: Any = None  # the child process that is fitting a model
        self._fitted: set[Variant] = set()
        self._op, self._device, self._rng = op, device, np.random.default_rng(seed)
        self._rows: list[Row] = []
        self._known = known
        self._timings: dict[Variant, dict[str, int]] = {}
        self._predictor: Predictor | None = None
        self._refit_at = -1.0
        self._lock = threading.Lock()
        self._count(known)

    def strategy(self, problem: Problem, kernels: Sequence[Kernel]) -> Strategy[Kernel, Measurement]:
        with self._lock:
            chosen = self._choose(problem, kernels)
        results = yield chosen
        rows = [Row(problem, k, r.time_us or np.nan, r.status == "wrong") for k, r in results.items()]
        with self._lock:
            self._rows += rows
            self._count(rows)

    def _choose(self, problem: Problem, kernels: Sequence[Kernel]) -> list[Kernel]:
        counts = self._timings.get(problem.variant, {})
        timings = np.array([counts.get(kernel.name, 0) for kernel in kernels])
        if len(kernels) <= _AT_LEAST or timings.mean() < _SEED_TIMINGS:
            return list(kernels)
        if (predictor := self._current_predictor(problem.variant)) is None:
            return list(kernels)
        (scores,) = predictor.scores(problem.variant, np.array([problem.sizes]), kernels)
        order = np.argsort(-scores, kind="stable")
        favoured = max(_AT_LEAST - 2, round(_FAVOURED * len(kernels)))
        rest = order[favoured:]
        # Near misses are the likeliest to be misjudged, and so are kernels with few timings.
        odds = np.exp(2 * (scores[rest].astype(float) - scores.max())) / np.sqrt(1 + timings[rest])
        explored = self._rng.choice(
            rest, max(2, round(_EXPLORED * len(kernels))), replace=False, p=odds / odds.sum()
        )
        chosen = [kernels[index] for index in (*order[:favoured], *explored)]
        # The vendor's library is a baseline, so its time is wanted even where it loses.
        return chosen + [kernel for kernel in kernels if self._op.is_vendors(kernel) and kernel not in chosen]

    def _count(self, rows: Sequence[Row]) -> None:
        for row in rows:
            counts = self._timings.setdefault(row.problem.variant, {})
            counts[row.kernel.name] = counts.get(row.kernel.name, 0) + 1

    def _current_predictor(self, variant: Variant) -> Predictor | None:
        if self._fitting and wait([self._fitting], 0):
            fitting, self._fitting = self._fitting, None
            try:
                self._predictor = fitting.receive()
            except ChildLostError as error:
                message = f"the process that fits the guide's model {error}; measuring goes on"
                warnings.warn(message, TilepickWarning, stacklevel=1)
            finally:
                fitting.kill()
        # In the background a fit costs no measuring time, so a variant that is built late need not wait.
        due = len(self._rows) > self._refit_at or (self._background and variant not in self._fitted)
        if due and not self._fitting:
            self._refit_at = _REFIT_GROWTH * max(len(self._rows), len(self._known) / 8)
            data = self._training_data()
            self._fitted = set(data)
            if self._background:
                # A thread would take the GIL from those that feed the GPUs, and would hold up the exit.
                # OpenMP's threads spin for each other, which is very slow while compilers hold the cores.
                self._fitting = Child({"OMP_NUM_THREADS": "1"})
                self._fitting.send(fit, data, _QUICK, self._start)
            else:
                self._predictor = fit(data, _QUICK, self._start)
        return self._predictor

    def _training_data(self) -> dict[Variant, Dataset]:
        # A problem that was measured again has stored times of another version or method.
        again = {row.problem for row in self._rows}
        rows = [*(row for row in self._known if row.problem not in again), *self._rows]
        return dict(Dataset.from_rows(self._op, self._device, rows).by_variant())
