"""Guided datagen for a large space of configurations, where the guide also chooses which to build at all."""

import math
import threading
from collections.abc import Sequence

import numpy as np

from tilepick.datagen.sweep.pools import spread
from tilepick.datagen.sweep.surrogate import Surrogate
from tilepick.features.matrix import Array
from tilepick.kernel import Kernel
from tilepick.kernels.runner import Measurement, Runner
from tilepick.models.dataset import Row
from tilepick.models.validity import valid_pairs
from tilepick.ops.problem import Problem, Variant
from tilepick.search import Strategy

# The first build is a spread of the pool, and all of it runs on the first few problems.
_FIRST_BUILD, _FIRST_PROBLEMS = 96, 8
# The model is fitted again, and a smaller batch is built, whenever the problems have grown by this factor.
_GROWTH, _FIRST_BATCH, _BATCH_DECAY, _LEAST_BATCH = 1.45, 64, 0.8, 12
_PER_PROBLEM, _FEWEST = 32, 4
# A kernel's predicted efficiency gains _OPTIMISM over the root of its timings, and random noise.
_OPTIMISM, _NOISE = 0.15, 0.05
_SURVEYED_PROBLEMS, _SURVEYED_PAIRS = 64, 100_000


class SpaceGuide:
    """Builds a spread of the pool, then batches of what a quick model expects to win somewhere."""

    per_problem: int | None = _PER_PROBLEM

    def __init__(self, runner: Runner, seed: int, known: Sequence[Row] = ()) -> None:
        self._runner, self._rng, self._known = runner, np.random.default_rng(seed), known
        self._spaces: dict[Variant, _Space] = {}
        self._lock = threading.Lock()

    def strategy(self, problem: Problem, kernels: Sequence[Kernel]) -> Strategy[Kernel, Measurement]:
        with self._lock:
            if problem.variant not in self._spaces:
                self._spaces[problem.variant] = _Space(self._runner, problem.variant, self._known, self._rng)
            space = self._spaces[problem.variant]
            chosen = space.choose(problem, kernels)
        results = yield chosen
        with self._lock:
            space.learn([Row(problem, kernel, r.time_us or np.nan) for kernel, r in results.items()])


class _Space:
    """What has been built and timed of one variant's pool. A kernel is known by its place in the pool."""

    def __init__(
        self, runner: Runner, variant: Variant, known: Sequence[Row], rng: np.random.Generator
    ) -> None:
        self._op, self._rng, self._pool = runner.op, rng, runner.pool(variant)
        self._model = Surrogate(runner.op, runner.device, self._pool)
        self._places = self._model.places
        self._problems: dict[Problem, None] = {}  # those on which something ran
        self._rows: list[Row] = []
        self._timings, self._built = np.zeros(len(self._pool)), np.zeros(len(self._pool), bool)
        # A pool that is hardly larger than the first build is not worth a search.
        first = spread(self._pool, _FIRST_BUILD if len(self._pool) > 1.5 * _FIRST_BUILD else None)
        self._built[[self._places[kernel.name] for kernel in first]] = True
        self.learn(
            [row for row in known if row.problem.variant == variant and row.kernel.name in self._places]
        )
        # How many problems there were at the last build, and at the last fit.
        self._built_at, self._fitted_at = len(self._problems), 0

    def learn(self, rows: Sequence[Row]) -> None:
        self._rows += rows
        self._problems |= dict.fromkeys(row.problem for row in rows if row.time_us > 0)
        places = np.array([self._places[row.kernel.name] for row in rows], int)
        np.add.at(self._timings, places, 1)
        self._built[places] = True

    def choose(self, problem: Problem, kernels: Sequence[Kernel]) -> list[Kernel]:
        valid = np.array([self._places[kernel.name] for kernel in kernels], int)
        return [self._pool[place] for place in self._choose_places(problem, valid).tolist()]

    def _choose_places(self, problem: Problem, valid: Array) -> Array:
        count = len(self._problems)
        if count >= max(_FIRST_PROBLEMS, _GROWTH * self._fitted_at):
            self._model.fit(self._rows, self._rng)
            self._fitted_at = count
        if self._fitted_at >= max(1, _GROWTH * self._built_at):
            self._build_more()
            self._built_at = self._fitted_at
        ready = valid[self._built[valid]]
        # Rules, or failures, may leave a problem with little of what has been built.
        if len(ready) < _FEWEST or (self._rows and not count):
            others = self._rng.permutation(valid[~self._built[valid]])
            ready = np.concatenate([ready, others[: _PER_PROBLEM // 2]])
        if not self._fitted_at or len(ready) <= _PER_PROBLEM:
            return ready
        scores = self._noisy_efficiency(np.array([problem.sizes]), ready)[0]
        scores += _OPTIMISM / np.sqrt(1 + self._timings[ready])
        # A new batch is taken whole, so that it is built at once, on every core.
        new = self._timings[ready] < 2
        return np.concatenate([ready[new], ready[~new][np.argsort(-scores[~new])[:_PER_PROBLEM]]])

    def _build_more(self) -> None:
        """Adds each problem's best unbuilt kernel in turn, and one in eight at random."""
        rounds = math.log(len(self._problems) / _FIRST_PROBLEMS, _GROWTH)
        batch, unbuilt = round(_FIRST_BATCH * _BATCH_DECAY**rounds), np.flatnonzero(~self._built)
        if batch < _LEAST_BATCH or not len(unbuilt):
            return
        surveyed = min(_SURVEYED_PROBLEMS, max(4, _SURVEYED_PAIRS // len(unbuilt)))
        sizes = self._rng.permutation(np.array([problem.sizes for problem in self._problems]))[:surveyed]
        scores = self._noisy_efficiency(sizes, unbuilt)
        scores[~valid_pairs(self._op, [self._pool[place] for place in unbuilt], sizes)] = -1
        for turn in range(min(batch, len(unbuilt))):
            row = scores[turn % len(sizes)]
            best = np.argmax(row if turn % 8 < 7 else np.where(row > -1, self._rng.random(len(row)), row))
            self._built[unbuilt[best]], scores[:, best] = True, -np.inf

    def _noisy_efficiency(self, sizes: Array, places: Array) -> Array:
        return self._model.efficiency(sizes, places) + self._rng.normal(0, _NOISE, (len(sizes), len(places)))
