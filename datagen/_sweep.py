"""The sweep: build, verify, time and store, resuming what an earlier run left."""

import time
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from rich.progress import Progress

from tilepick._estimate import roofline_us
from tilepick._kernel import Kernel
from tilepick._problem import Problem
from tilepick.datagen._plan import Plan, make_plan
from tilepick.datagen._pools import OutOfTimeError, build_pool
from tilepick.datagen._rows import row
from tilepick.datagen._shapes import in_useful_order
from tilepick.datagen._store import Writer
from tilepick.kernels._family import Build, Family, Measurement, Timing

_FLUSH_SECONDS = 4.0
# A pair costs a fixed time plus some multiple of its roofline time. The run corrects the scale as it goes.
_PAIR_SECONDS, _ROOFLINES_A_PAIR = 5e-4, 8
# Problems that would each take more than this share of the budget wait until the others are done.
_LARGE_SHARE = 0.02


class Guide(Protocol):
    """Chooses which pairs are worth measuring."""

    def choose(self, problem: Problem, kernels: Sequence[Kernel]) -> list[Kernel]: ...

    def observe(
        self, problem: Problem, kernels: Sequence[Kernel], results: Sequence[Measurement]
    ) -> None: ...


@dataclass(frozen=True)
class SweepOptions:
    timing: Timing = field(default_factory=Timing)
    jobs: int = 1
    max_kernels: int | None = None
    deadline: float | None = None  # on time.monotonic's clock
    guide: Guide | None = None
    again: Collection[Problem] = ()  # those of the problems to measure even if they are stored


@dataclass
class SweepSummary:
    problems: int = 0
    already_stored: int = 0
    out_of_time: int = 0
    skipped: dict[str, str] = field(default_factory=dict)  # problem: why
    statuses: Counter[str] = field(default_factory=Counter)
    build_seconds: float = 0.0
    measure_seconds: float = 0.0


def sweep(
    family: Family, folder: Path, problems: Sequence[Problem], options: SweepOptions, progress: Progress
) -> SweepSummary:
    writer, guided = Writer(folder, family.op, family.device), options.guide is not None
    plan = make_plan(
        family, folder, problems, options.timing.cache, options.max_kernels, guided, options.again
    )
    run = _Sweep(family, writer, plan, options, progress)
    try:
        run.measure_all()
    finally:
        run.flush()
    return run.summary


class _Sweep:
    def __init__(
        self, family: Family, writer: Writer, plan: Plan, options: SweepOptions, progress: Progress
    ) -> None:
        self.summary = SweepSummary(already_stored=plan.already_stored, skipped=dict(plan.skipped))
        self._family, self._writer, self._options, self._progress = family, writer, options, progress
        self._builds: dict[str, Build] = {}
        self._plan = plan
        self._rows: list[dict[str, Any]] = []
        self._flushed = time.monotonic()

    def measure_all(self) -> None:
        plan, first = self._plan.kernels, self._plan.first
        costs = {problem: self._cost(problem, kernels) for problem, kernels in plan.items()}
        large = _LARGE_SHARE * self._seconds_left()
        order = sorted(
            in_useful_order(plan), key=lambda problem: (max(costs[problem], large), problem not in first)
        )
        try:
            self._build({kernel.name: kernel for kernels in plan.values() for kernel in kernels})
        except OutOfTimeError:
            self.summary.out_of_time = len(plan)
            return
        task = self._progress.add_task("measuring", total=sum(costs.values()))
        predicted = 0.0
        for problem in order:
            scale = (self.summary.measure_seconds + 1) / (predicted + 1)
            if costs[problem] * scale > self._seconds_left():
                self.summary.out_of_time += 1
            else:
                self._measure(problem, plan[problem])
                predicted += costs[problem]
            self._progress.advance(task, costs[problem])

    def _build(self, kernels: dict[str, Kernel]) -> None:
        started, options = time.monotonic(), self._options
        builds = build_pool(
            self._family, list(kernels.values()), options.jobs, self._progress, options.deadline
        )
        self._builds = {build.kernel.name: build for build in builds}
        self.summary.build_seconds = time.monotonic() - started

    def _measure(self, problem: Problem, kernels: list[Kernel]) -> None:
        started, family, guide = time.monotonic(), self._family, self._options.guide
        builds = self._plan.needing_rows(problem, [self._builds[kernel.name] for kernel in kernels])
        if not builds:
            self.summary.already_stored += 1
            return
        unbuilt = [Measurement(b.kernel.name, b.status, b.reason) for b in builds if b.status != "ok"]
        runnable = [build.described_kernel for build in builds if build.status == "ok"]
        chosen = guide.choose(problem, runnable) if guide else runnable
        timing = replace(self._options.timing, seed=zlib.crc32(f"{self._writer.run} {problem}".encode()))
        try:
            results = family.measure(problem, chosen, timing, self._options.deadline)
        except MemoryError:
            self.summary.skipped[str(problem)] = "it does not fit in the device's memory"
            return
        for result in unbuilt + results:
            self._rows.append(row(family, timing, problem, self._builds[result.kernel], result))
            self.summary.statuses[result.status] += 1
        self.summary.problems += 1
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self.flush()
        if guide:
            guide.observe(problem, chosen, results)
        self.summary.measure_seconds += time.monotonic() - started

    def flush(self) -> None:
        # Cleared only afterwards, so that the last flush stores what an interrupted one did not.
        self._writer.write(self._rows)
        self._rows, self._flushed = [], time.monotonic()

    def _cost(self, problem: Problem, kernels: Sequence[Kernel]) -> float:
        roofline_seconds = roofline_us(self._family.op, self._family.device, problem) / 1e6
        return len(kernels) * (_PAIR_SECONDS + _ROOFLINES_A_PAIR * roofline_seconds)

    def _seconds_left(self) -> float:
        deadline = self._options.deadline
        return float("inf") if deadline is None else deadline - time.monotonic()
