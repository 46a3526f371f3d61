"""Guided datagen for a large space of configurations, where the guide also chooses which to build at all."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tilepick.datagen.sweep.guide import ModelGuide, stored_rows
from tilepick.datagen.sweep.pools import spread
from tilepick.datagen.sweep.run import Guide
from tilepick.datagen.sweep.surrogate import Surrogate
from tilepick.features.matrix import Array
from tilepick.kernel import Kernel
from tilepick.kernels.runner import Measurement, Runner
from tilepick.models.dataset import Dataset, Row
from tilepick.models.validity import valid_pairs
from tilepick.ops.problem import Problem, Variant

# The first build is a spread of the pool, and all of it runs on the first few problems.
_FIRST_BUILD, _FIRST_PROBLEMS = 96, 8
# The model is fitted again, and a smaller batch is built, whenever the problems have grown by this factor.
_GROWTH, _FIRST_BATCH, _BATCH_DECAY, _LEAST_BATCH = 1.45, 64, 0.8, 12
_PER_PROBLEM, _FEWEST = 32, 4
# A kernel's predicted efficiency is raised by this over the root of its timings, and blurred by the other.
_OPTIMISM, _BLUR = 0.15, 0.05
_SURVEYED_PROBLEMS, _SURVEYED_PAIRS = 64, 100_000


def guide_for(runner: Runner, folder: Path, cache: str, seed: int) -> Guide:
    """Each starts from what the folder holds. tilepick's own pools are small enough to build whole."""
    if runner.builds_on_demand:
        return SpaceGuide(runner, seed, stored_rows(folder, runner.op, runner.device, cache))
    return ModelGuide.for_folder(folder, runner.op, runner.device, cache, seed)


class SpaceGuide:
    """Builds a spread of the pool, then batches of what a quick model expects to win somewhere."""

    per_problem: int | None = _PER_PROBLEM

    def __init__(self, runner: Runner, seed: int, known: Sequence[Row] = ()) -> None:
        self._runner, self._rng, self._known = runner, np.random.default_rng(seed), known
        self._searches: dict[Variant, _Search] = {}

    def choose(self, problem: Problem, kernels: Sequence[Kernel]) -> list[Kernel]:
        search = self._search(problem.variant)
        valid = np.array([search.places[kernel.name] for kernel in kernels], int)
        return [search.pool[place] for place in search.choose(problem, valid).tolist()]

    def observe(self, problem: Problem, kernels: Sequence[Kernel], results: Sequence[Measurement]) -> None:
        search = self._search(problem.variant)
        search.learn(
            [Row(problem, search.pool[search.places[r.kernel]], r.time_us or np.nan) for r in results]
        )

    def _search(self, variant: Variant) -> "_Search":
        if variant not in self._searches:
            self._searches[variant] = search = _Search(self._runner, variant, self._rng)
            search.learn(
                [r for r in self._known if r.problem.variant == variant and r.kernel.name in search.places]
            )
            search.built_at = len(search.problems)
        return self._searches[variant]


class _Search:
    """One variant's. A kernel is known by its place in the pool."""

    def __init__(self, runner: Runner, variant: Variant, rng: np.random.Generator) -> None:
        self._op, self._device, self._rng, self.pool = runner.op, runner.device, rng, runner.pool(variant)
        self.places = {kernel.name: place for place, kernel in enumerate(self.pool)}
        self.problems: dict[Problem, None] = {}  # those on which something ran
        self.built_at = self._fitted_at = 0  # how many there were then
        self._rows: list[Row] = []
        self._model = Surrogate(self.pool)
        self._timings, self._built = np.zeros(len(self.pool)), np.zeros(len(self.pool), bool)
        # A pool that is hardly larger than the first build is not worth a search.
        first = spread(self.pool, _FIRST_BUILD if len(self.pool) > 1.5 * _FIRST_BUILD else None)
        self._built[[self.places[kernel.name] for kernel in first]] = True

    def learn(self, rows: Sequence[Row]) -> None:
        self._rows += rows
        self.problems |= dict.fromkeys(row.problem for row in rows if row.time_us > 0)
        places = np.array([self.places[row.kernel.name] for row in rows], int)
        np.add.at(self._timings, places, 1)
        self._built[places] = True

    def choose(self, problem: Problem, valid: Array) -> Array:
        count = len(self.problems)
        if count >= max(_FIRST_PROBLEMS, _GROWTH * self._fitted_at):
            data = Dataset.from_rows(self._op, self._device, self._rows)
            self._model.fit(data, int(self._rng.integers(1 << 30)))
            self._fitted_at = count
        if self._fitted_at >= max(1, _GROWTH * self.built_at):
            self._build_more()
            self.built_at = self._fitted_at
        ready = valid[self._built[valid]]
        # Rules, or failures, may leave a problem with little of what has been built.
        if len(ready) < _FEWEST or (self._rows and not count):
            others = self._rng.permutation(valid[~self._built[valid]])
            ready = np.concatenate([ready, others[: _PER_PROBLEM // 2]])
        if not self._fitted_at or len(ready) <= _PER_PROBLEM:
            return ready
        scores = self._blurred(np.array([problem.sizes]), ready)[0]
        scores += _OPTIMISM / np.sqrt(1 + self._timings[ready])
        # A new batch is taken whole, so that it is built at once, on every core.
        new = self._timings[ready] < 2
        return np.concatenate([ready[new], ready[~new][np.argsort(-scores[~new])[:_PER_PROBLEM]]])

    def _build_more(self) -> None:
        """Problem by problem, the best of the kernels never built. One in eight is taken at random."""
        rounds = math.log(len(self.problems) / _FIRST_PROBLEMS, _GROWTH)
        batch, unbuilt = round(_FIRST_BATCH * _BATCH_DECAY**rounds), np.flatnonzero(~self._built)
        if batch < _LEAST_BATCH or not len(unbuilt):
            return
        surveyed = min(_SURVEYED_PROBLEMS, max(4, _SURVEYED_PAIRS // len(unbuilt)))
        sizes = self._rng.permutation(np.array([problem.sizes for problem in self.problems]))[:surveyed]
        scores = self._blurred(sizes, unbuilt)
        scores[~valid_pairs(self._op, [self.pool[place] for place in unbuilt], sizes)] = -1
        for turn in range(min(batch, len(unbuilt))):
            row = scores[turn % len(sizes)]
            best = np.argmax(row if turn % 8 < 7 else np.where(row > -1, self._rng.random(len(row)), row))
            self._built[unbuilt[best]], scores[:, best] = True, -np.inf

    def _blurred(self, sizes: Array, places: Array) -> Array:
        return self._model.efficiency(sizes, places) + self._rng.normal(0, _BLUR, (len(sizes), len(places)))
