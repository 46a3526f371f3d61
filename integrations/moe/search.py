"""Searches one layer's token counts together, and then times each one's finalists beside the engine's own."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from statistics import median
from typing import Any

from tilepick.datagen.sweep.rows import row
from tilepick.errors import DeviceError
from tilepick.integrations.moe.baselines import Baselines
from tilepick.integrations.moe.engines import Config
from tilepick.integrations.moe.proposals import Proposals, rows_per_expert
from tilepick.kernel import Kernel
from tilepick.kernels.op_files.torch_runner import TorchRunner
from tilepick.kernels.runner import Build, Measurement, Timing
from tilepick.models.dataset import Row
from tilepick.ops.problem import Problem
from tilepick.search import Strategy, search

_BATCH, _FINALISTS, _REPEATS = 32, 5, 2
# A gain smaller than this is taken for noise. A band is done after so many batches without a larger one.
_MARGIN, _PATIENCE = 1.01, 2

_Pair = tuple[Problem, Kernel]


@dataclass(frozen=True)
class Entry:
    """One token count's configuration. A baseline's time is None if it failed or the engine has none."""

    tokens: int
    config: Config
    time_us: float
    default_us: float | None
    tuned_us: float | None


@dataclass
class _Band:
    """Token counts that like the same tiles, and so share what is compiled for any of them."""

    problems: list[Any]
    batch: list[Kernel] = field(default_factory=list)
    proposed_at: float = 0.0
    seconds: float = 0.0  # from proposing its last batch to having timed it
    fruitless: int = 0


@dataclass
class LayerSearch:
    """Finds the fastest configuration for each token count of one layer."""

    runner: TorchRunner
    baselines: Baselines
    seed: int = 0
    known: Sequence[Row] = ()  # of earlier runs, on any layer
    store: Callable[[list[dict[str, Any]]], None] = lambda rows: None
    report: Callable[[str], None] = lambda text: None
    failures: dict[str, Measurement] = field(default_factory=dict, init=False)  # by kernel
    kernels: dict[str, Kernel] = field(default_factory=dict, init=False)  # those that were tried
    searched: set[int] = field(default_factory=set, init=False)  # the token counts that had a batch
    settled: bool = field(default=False, init=False)  # whether it ended for want of gains, not of time

    def run(self, problems: Sequence[Any], deadline: float) -> list[Entry]:
        """Searches problems that are in order of tokens. Finalists are timed even after the deadline."""
        runner, variant = self.runner, problems[0].variant
        pool = [*runner.pool(variant), *(kernel for p in problems for kernel in self._engines_own(p))]
        self._pool = {kernel.name: kernel for kernel in pool}
        known = [r for r in self.known if r.problem.variant == variant and r.kernel.name in self._pool]
        self._others = [r for r in known if r.problem not in problems]
        self._times = {
            p: {r.kernel.name: r.time_us if r.time_us > 0 else math.inf for r in known if r.problem == p}
            for p in problems
        }
        self._call_seconds: list[float] = []
        # The largest counts have the most to gain, so they go first.
        bands = [_Band(list(members)) for _, members in groupby(problems, _band_of)][::-1]
        search(self._bands_in_turn(bands, deadline), self._measure_pairs, lambda: self._fits(0, deadline))
        self.settled = all(band.fruitless >= _PATIENCE for band in bands)
        runner.stop_compiling_ahead()
        for problem in problems:
            runner.compile_ahead(problem, self._untried(problem, self._finalists(problem)))
        return [self._final(problem) for problem in problems]

    def _bands_in_turn(self, bands: Sequence[_Band], deadline: float) -> Strategy[_Pair, Measurement]:
        """Times one band's batch while those of the others are compiled, until no band gains any more."""
        proposals = Proposals(self.runner.op, self.runner.device, list(self._pool.values()), self.seed)
        proposals.learn(self._rows())
        queue = deque(band for band in bands if self._propose(band, proposals, deadline))
        while queue:
            band = queue.popleft()
            before = {p: min(self._times[p].values(), default=math.inf) for p in band.problems}
            results = yield [(p, kernel) for p in band.problems for kernel in self._untried(p, band.batch)]
            gained = any((r.time_us or math.inf) * _MARGIN < before[p] for (p, _), r in results.items())
            band.seconds = time.monotonic() - band.proposed_at
            band.fruitless = 0 if gained else band.fruitless + 1
            self.searched.update(problem.tokens for problem in band.problems)
            first, last = band.problems[0].tokens, band.problems[-1].tokens
            self.report(f"{first} to {last} tokens: tried {len(band.batch)} configurations")
            if band.fruitless < _PATIENCE:
                proposals.learn(self._rows())
                if self._propose(band, proposals, deadline):
                    queue.append(band)

    def _fits(self, seconds: float, deadline: float) -> bool:
        """Whether so many seconds of searching leave time for the finalists."""
        # Most calls compile nothing, and a count's finalists take about as long as one of those.
        finals = len(self._times) * median(self._call_seconds or [0])
        return time.monotonic() + seconds + finals < deadline

    def _propose(self, band: _Band, proposals: Proposals, deadline: float) -> bool:
        """Gives the band its next batch and starts to compile it. Returns False if there is no time."""
        if not self._fits(band.seconds, deadline):
            return False
        band.proposed_at, times = time.monotonic(), {p: self._times[p] for p in band.problems}
        own = {k.name: k for p in times for k in self._untried(p, self._engines_own(p))}
        starts = {p: self._engines_own(p)[-1] for p in times}
        band.batch = [*own.values(), *proposals.batch(times, starts, max(_BATCH - len(own), _BATCH // 2))]
        for problem in times:
            self.runner.compile_ahead(problem, self._untried(problem, band.batch))
        return True

    def _measure_pairs(self, pairs: Sequence[_Pair]) -> dict[_Pair, Measurement]:
        return {
            (problem, self._pool[name]): result
            for problem, members in groupby(pairs, itemgetter(0))
            for name, result in self._measure(problem, [kernel for _, kernel in members]).items()
        }

    def _untried(self, problem: Problem, kernels: Sequence[Kernel]) -> list[Kernel]:
        return [kernel for kernel in kernels if kernel.name not in self._times[problem]]

    def _finalists(self, problem: Problem) -> list[Kernel]:
        problems = list(self._times)
        place = problems.index(problem)
        beside = [kernel for p in problems[max(place - 1, 0) : place + 2] for kernel in self._leaders(p, 1)]
        return [*self._engines_own(problem), *self._leaders(problem, _FINALISTS), *beside]

    def _final(self, problem: Any) -> Entry:
        """Times the finalists afresh and together, since the least of many timings flatters its kernel."""
        own, finalists = self._engines_own(problem), self._finalists(problem)
        repeats = [self._measure(problem, finalists, repeat) for repeat in range(_REPEATS)]
        times = {
            name: median(sample for repeat in repeats for sample in repeat[name].samples_us)
            for name in repeats[0]
            if all(repeat[name].status == "ok" for repeat in repeats)
        }
        if not times:
            why = self.failures[own[0].name].reason
            raise DeviceError(f"no configuration passed on {problem}; the engine's default: {why}")
        default, tuned = times.get(own[0].name), times.get(own[1].name) if own[1:] else None
        winner = min(times, key=times.__getitem__)
        incumbent = min(own, key=lambda kernel: times.get(kernel.name, math.inf)).name
        if times.get(incumbent, math.inf) <= times[winner] * _MARGIN:
            winner = incumbent
        return Entry(problem.tokens, dict(self._pool[winner].traits), times[winner], default, tuned)

    def _measure(
        self, problem: Problem, kernels: Sequence[Kernel], repeat: int = 0
    ) -> dict[str, Measurement]:
        named = {kernel.name: kernel for kernel in kernels}
        runner, timing, started = self.runner, Timing(seed=self.seed + repeat), time.monotonic()
        try:
            results = runner.measure(problem, list(named.values()), timing)
        except MemoryError:
            raise DeviceError(f"{problem} does not fit in memory; free the GPU, or raise --tp") from None
        self.store(rows_of(runner, timing, problem, named, results))
        self.kernels |= named
        self.failures |= {result.kernel: result for result in results if result.status != "ok"}
        self._times[problem] |= {result.kernel: result.time_us or math.inf for result in results}
        self._call_seconds.append(time.monotonic() - started)
        return {result.kernel: result for result in results}

    def _engines_own(self, problem: Any) -> list[Kernel]:
        """Returns the engine's default for the problem, and then its tuned entry if it has one."""
        tables = self.baselines.default, self.baselines.tuned
        return [self.runner.op.kernel(table[problem.tokens]) for table in tables if table]

    def _leaders(self, problem: Problem, count: int) -> list[Kernel]:
        """Returns the fastest kernels that have not been wrong, or crashed, on any token count."""
        faulty = {name for name, result in self.failures.items() if result.status != "unsupported"}
        times = {n: us for n, us in self._times[problem].items() if us < math.inf and n not in faulty}
        return [self._pool[name] for name in sorted(times, key=times.__getitem__)[:count]]

    def _rows(self) -> list[Row]:
        return self._others + [
            Row(problem, self._pool[name], us if us < math.inf else math.nan)
            for problem, times in self._times.items()
            for name, us in times.items()
        ]


def rows_of(
    runner: TorchRunner,
    timing: Timing,
    problem: Problem,
    kernels: Mapping[str, Kernel],
    results: Sequence[Measurement],
) -> list[dict[str, Any]]:
    """Turns results into rows of the store, with no build: the op's `build` only starts a compiler."""
    builds = {name: Build(kernel, source=runner.source_version(kernel)) for name, kernel in kernels.items()}
    return [row(runner, timing, problem, builds[result.kernel], result) for result in results]


def _band_of(problem: Problem) -> int:
    """Gives 0 where most experts idle, 1 where an expert's rows fit the smallest tile, and 2 beyond."""
    return sum(rows_per_expert(problem) > limit for limit in (0.25, 16))
