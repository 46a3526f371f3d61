"""Times a new model's picks beside the current ones, live, as evidence for the gate."""

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import exp, isnan, log
from pathlib import Path
from statistics import fmean

from rich.progress import Progress

from tilepick.datagen.shapes import time_shares
from tilepick.datagen.store.load import stored_timings
from tilepick.datagen.sweep.run import SweepOptions, sweep
from tilepick.errors import NoKernelError, TilepickWarning
from tilepick.kernel import Kernel
from tilepick.kernels.runner import Measurement, Runner
from tilepick.ops.problem import Problem
from tilepick.pipelines.gate import Criterion, Evidence
from tilepick.search import Strategy, exhaustive
from tilepick.selection.select import select_for

# A model that is faster on the user's workload may be this much slower on other problems.
_TOLERATED = 0.01
# Stands for the speed-up where only the new model has a pick that works.
_RESCUE = 2.0


@dataclass(frozen=True)
class Speedups:
    """The current picks' times over the new ones'. A speed-up is None if no such problem was timed."""

    new_problems: int
    speedup: float | None  # their geometric mean
    workload_problems: int
    workload_speedup: float | None  # by where the workload's time goes
    failed: int  # problems on which the current pick works and the new one does not

    @property
    def evidence(self) -> Evidence:
        scores = [
            (self.workload_speedup, 0.0, f"{self.workload_problems} of your problems"),
            (self.speedup, _TOLERATED, f"{self.new_problems} unseen problems"),
        ]
        criteria = [
            Criterion(speedup - 1, margin, f"{speedup:.3f}× as fast on {problems}")
            for speedup, margin, problems in scores
            if speedup is not None
        ]
        return Evidence(criteria, self.failed)


@dataclass
class _Picks:
    """A guide that measures only the two picks."""

    names: Mapping[Problem, Sequence[str | None]]
    per_problem: int | None = 2

    def strategy(self, problem: Problem, kernels: Sequence[Kernel]) -> Strategy[Kernel, Measurement]:
        return exhaustive([kernel for kernel in kernels if kernel.name in self.names[problem]])


def time_picks(
    runner: Runner, model: Path, unseen: Sequence[Problem], options: SweepOptions, progress: Progress
) -> Speedups:
    """Times a model's picks and the default ones, on `unseen` and the problems in `options.calls`."""
    calls = {problem: count for problem, count in options.calls.items() if count}
    names = {p: (_pick(runner, p, None), _pick(runner, p, model)) for p in (*calls, *unseen)}
    contested = [problem for problem, (current, new) in names.items() if current != new]
    with tempfile.TemporaryDirectory() as scratch:
        if contested:
            sweep(runner, Path(scratch), contested, replace(options, guide=_Picks(names)), progress)
        rows = stored_timings(Path(scratch), runner.op, runner.device, options.timing.cache)
    times = {(row.problem, row.kernel.name): row.time_us for row in rows}
    timed, failed = {}, 0
    for problem in {row.problem for row in rows}:
        current, new = (times.get((problem, name or "")) for name in names[problem])
        # A pick that has a name and no row ran out of time, or is not in this backend's pool.
        works = current is not None and not isnan(current)
        if names[problem][1] is None or (new is not None and isnan(new)):
            failed += works
        elif new is not None and (current is not None or _lacks(runner, problem, names[problem][0])):
            timed[problem] = (current if current and works else _RESCUE * new), new
    agreed = [problem for problem in unseen if problem not in contested]
    gains = [log(timed[p][0] / timed[p][1]) for p in unseen if p in timed]
    # Where the budget cut the timing short, the problems with one pick count in the same proportion.
    gains += [0.0] * round(len(agreed) * (len(gains) + 1) / (len(unseen) - len(agreed) + 1))
    return Speedups(
        len(gains), exp(fmean(gains)) if gains else None, *_workload(runner, calls, names, timed), failed
    )


def _workload(
    runner: Runner,
    calls: Mapping[Problem, int],
    names: Mapping[Problem, Sequence[str | None]],
    timed: Mapping[Problem, tuple[float, float]],
) -> tuple[int, float | None]:
    shares = time_shares(runner.op, runner.device, calls)
    relative = {p: 1.0 for p in calls if len(set(names[p])) == 1} | {
        p: timed[p][1] / timed[p][0] for p in calls if p in timed
    }
    if not relative:
        return 0, None
    return len(relative), sum(shares[p] for p in relative) / sum(shares[p] * x for p, x in relative.items())


def _lacks(runner: Runner, problem: Problem, name: str | None) -> bool:
    return all(kernel.name != name for kernel in runner.pool(problem.variant))


def _pick(runner: Runner, problem: Problem, model: Path | None) -> str | None:
    with warnings.catch_warnings(action="ignore", category=TilepickWarning):
        try:
            return select_for(runner.op, problem, runner.device, model).name
        except NoKernelError:
            return None
