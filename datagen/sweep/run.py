"""The sweep: build, verify, time and store, resuming what an earlier run left."""

import threading
import time
import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from rich.progress import Progress

from tilepick.datagen.store.folder import Writer
from tilepick.datagen.store.journal import Journal
from tilepick.datagen.sweep.agenda import Agenda, measuring_order
from tilepick.datagen.sweep.guide import Guide
from tilepick.datagen.sweep.plan import SweepPlan, make_plan
from tilepick.datagen.sweep.pools import OutOfTimeError, build_pool
from tilepick.datagen.sweep.rows import row
from tilepick.errors import DeviceError, TilepickWarning, last_words
from tilepick.kernel import Kernel
from tilepick.kernels.op_files.version import source_version
from tilepick.kernels.runner import Build, Measurement, Runner, Timing
from tilepick.ops.estimate import roofline_us
from tilepick.ops.file_op import FileOp
from tilepick.ops.problem import Problem, Variant
from tilepick.ops.version import remember_measured
from tilepick.search import exhaustive, search

# A pair costs a fixed time plus some multiple of its roofline time. The run corrects the scale as it goes.
_PAIR_SECONDS, _ROOFLINES_A_PAIR = 5e-4, 8
# A kernel that has taken down its worker this often is set aside for the rest of the run.
_MOST_FAULTS = 3
_LONGEST_REASON = 300


@dataclass(frozen=True)
class SweepOptions:
    timing: Timing = field(default_factory=Timing)
    jobs: int = 1
    max_kernels: int | None = None
    deadline: float | None = None  # on time.monotonic's clock
    guide: Guide | None = None
    again: Collection[Problem] = ()  # those of the problems to measure even if they are stored
    calls: Mapping[Problem, int] = field(default_factory=dict)  # how often the user's workload has each


@dataclass
class SweepSummary:
    problems: int = 0
    already_stored: int = 0
    due_again: int = 0  # stored problems whose rows are stale or suspect, or that were asked for again
    out_of_time: int = 0
    skipped: dict[str, str] = field(default_factory=dict)  # problem: why
    statuses: Counter[str] = field(default_factory=Counter)
    first_failures: dict[str, tuple[str, str | None]] = field(default_factory=dict)  # status: kernel, why
    build_seconds: float = 0.0
    measure_seconds: float = 0.0
    set_aside: dict[str, str] = field(default_factory=dict)  # kernel: its last fault
    suspect: dict[str, int] = field(default_factory=dict)  # why: how many rows
    workers: dict[str, int] = field(default_factory=dict)  # worker: how many problems
    left_out: dict[str, str] = field(default_factory=dict)  # worker: why
    failure: str | None = None  # why the run as a whole has failed

    def raise_if_failed(self) -> None:
        if self.failure:
            raise DeviceError(self.failure)


def sweep(
    runner: Runner, folder: Path, problems: Sequence[Problem], options: SweepOptions, progress: Progress
) -> SweepSummary:
    writer, guided = Writer(folder, runner.op, runner.device), options.guide is not None
    plan = make_plan(
        runner, folder, problems, options.timing.cache, options.max_kernels, guided, options.again
    )
    if isinstance(op := runner.op, FileOp) and op.file:
        remember_measured(op, source_version(op))
    if plan.marks:
        writer.write(plan.marks)
    with closing(Journal(writer.write)) as journal:
        return _Sweep(runner, writer.run, journal, plan, options, progress).run()


class _Sweep:
    """One run of the sweep, with a thread for each of the runner's devices, and one that builds."""

    def __init__(
        self,
        runner: Runner,
        run_id: str,
        journal: Journal,
        plan: SweepPlan,
        options: SweepOptions,
        progress: Progress,
    ) -> None:
        self._runner, self._run_id, self._journal, self._plan = runner, run_id, journal, plan
        self._options, self._progress = options, progress
        self._summary = SweepSummary(
            already_stored=plan.already_stored, due_again=len(plan.first), skipped=dict(plan.skipped)
        )
        self._per_problem = options.guide.per_problem if options.guide else None
        # A spare thread chooses the next problem's kernels, and stores the last one's, while the GPUs work.
        self._threads = runner.size + (runner.builds_while_timing and not self._per_problem)
        self._costs = {problem: self._cost(problem, kernels) for problem, kernels in plan.kernels.items()}
        self._task = progress.add_task("measuring", total=sum(self._costs.values()))
        order = measuring_order(runner, self._costs, options.calls, plan.first, self._seconds_left())
        self._agenda = Agenda(order, options.deadline)
        self._builds: dict[str, Build] = {}
        self._outcomes: dict[Variant, dict[str, Measurement]] = defaultdict(dict)  # a new row of each status
        self._faults: Counter[str] = Counter()
        self._predicted_seconds = self._spent_seconds = 0.0
        self._lock = threading.Lock()  # for the summary
        self._building = threading.Lock()

    def run(self) -> SweepSummary:
        runner, agenda, summary = self._runner, self._agenda, self._summary
        try:
            if self._per_problem:
                agenda.release(agenda.variants)
            else:
                self._in_thread(self._build_all)
            threads = [self._in_thread(self._measure_all) for _ in range(1, self._threads)]
            self._measure_all()
            for thread in threads:
                thread.join()
        finally:
            agenda.stop()
        if agenda.error:
            raise agenda.error
        summary.out_of_time += len(agenda)
        summary.workers, summary.left_out = dict(runner.measured), dict(runner.left_out)
        summary.failure = self._failure()
        return summary

    def _failure(self) -> str | None:
        """Say why some variant got no timing, if all that ran in it failed or it has only failures."""
        for variant in sorted({*self._outcomes, *self._plan.failed}):
            outcomes = self._outcomes[variant]
            faults = [result for status, result in outcomes.items() if status != "unsupported"]
            if "ok" in outcomes or (variant in self._plan.timed and not faults):
                continue
            kernels = f"{self._runner.op.problem.label(variant)} kernel".strip()
            if first := next(iter(faults or outcomes.values()), None):
                why = last_words(first.reason or "", _LONGEST_REASON)
                return f"no {kernels} worked in this run; {first.kernel}, for one, is {first.status}: {why}"
            return f"no {kernels} has worked on these problems; the data's reason column says why"
        return None

    def _in_thread(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._agenda.stop(error)

        # Not waited for after an interrupt or the deadline: closing the runner ends what it is waiting for.
        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _build_all(self) -> None:
        variants = self._agenda.variants
        for batch in [[variant] for variant in variants] if self._runner.builds_while_timing else [variants]:
            if self._agenda.stopped:
                return
            try:
                planned = (kernels for p, kernels in self._plan.kernels.items() if p.variant in batch)
                self._build(list({kernel.name: kernel for kernels in planned for kernel in kernels}.values()))
            except OutOfTimeError:
                return
            self._agenda.release(batch)

    def _build(self, kernels: Sequence[Kernel]) -> None:
        with self._building:
            started, options = time.monotonic(), self._options
            if new := [kernel for kernel in kernels if kernel.name not in self._builds]:
                builds = build_pool(self._runner, new, options.jobs, self._progress, options.deadline)
                self._builds |= {build.kernel.name: build for build in builds}
                self._summary.build_seconds += time.monotonic() - started

    def _measure_all(self) -> None:
        while problem := self._agenda.take():
            cost, started = self._costs[problem], time.monotonic()
            fits = cost * (self._spent_seconds + 1) / (self._predicted_seconds + 1) <= self._seconds_left()
            results = self._measure(problem) if fits else []
            with self._lock:
                seconds = time.monotonic() - started
                self._summary.measure_seconds += seconds / self._threads
                self._summary.out_of_time += not fits
                # The time that it takes to trace a fault says nothing of the next problem's.
                if results and not any(result.fatal for result in results):
                    self._predicted_seconds += cost
                    self._spent_seconds += seconds
            self._progress.advance(self._task, cost)

    def _measure(self, problem: Problem) -> list[Measurement]:
        """Searches one problem, and stores all its rows together."""
        guide, summary = self._options.guide, self._summary
        kernels = [k for k in self._plan.kernels[problem] if k.name not in summary.set_aside]
        results: list[Measurement] = []
        if not self._per_problem:
            kernels, results = self._runnable(kernels)
        timing = replace(self._options.timing, seed=zlib.crc32(f"{self._run_id} {problem}".encode()))
        strategy = guide.strategy(problem, kernels) if guide else exhaustive(kernels)
        try:
            results += search(strategy, partial(self._measure_batch, problem, timing)).values()
        except MemoryError:
            summary.skipped[str(problem)] = "it does not fit in the device's memory"
            return []
        if new := self._plan.needing_rows(problem, results):
            self._journal.add([row(self._runner, timing, problem, self._builds[r.kernel], r) for r in new])
        with self._lock:
            if new:
                self._count(problem, new)
            elif self._seconds_left() <= 0:
                summary.out_of_time += 1
            elif results:
                summary.already_stored += 1
        return new

    def _measure_batch(
        self, problem: Problem, timing: Timing, kernels: Sequence[Kernel]
    ) -> dict[Kernel, Measurement]:
        """Builds what it must, then verifies and times. What the deadline cuts off has no result."""
        if self._per_problem:
            try:
                self._build(kernels)
            except OutOfTimeError:
                return {}
        runnable, results = self._runnable(kernels)
        if runnable:
            results += self._runner.measure(problem, runnable, timing, self._options.deadline)
        by_name = {kernel.name: kernel for kernel in kernels}
        return {by_name[result.kernel]: result for result in results}

    def _runnable(self, kernels: Sequence[Kernel]) -> tuple[list[Kernel], list[Measurement]]:
        """Splits kernels into those that were built, with their resources, and the failures of the rest."""
        builds = [self._builds[kernel.name] for kernel in kernels]
        return (
            [build.described_kernel for build in builds if build.status == "ok"],
            [Measurement(b.kernel.name, b.status, b.reason) for b in builds if b.status != "ok"],
        )

    def _count(self, problem: Problem, results: Sequence[Measurement]) -> None:
        summary = self._summary
        summary.problems += 1
        for result in results:
            summary.statuses[result.status] += 1
            self._outcomes[problem.variant].setdefault(result.status, result)
            if result.status != "ok":
                summary.first_failures.setdefault(result.status, (result.kernel, result.reason))
            if result.suspect:
                summary.suspect[result.suspect] = summary.suspect.get(result.suspect, 0) + 1
            if result.fatal:
                self._faults[result.kernel] += 1
                if self._faults[result.kernel] == _MOST_FAULTS:
                    summary.set_aside[result.kernel] = str(result.reason)
                    message = f"{result.kernel} is set aside after {_MOST_FAULTS} faults: {result.reason}"
                    warnings.warn(message, TilepickWarning, stacklevel=1)

    def _cost(self, problem: Problem, kernels: Sequence[Kernel]) -> float:
        roofline_seconds = roofline_us(self._runner.op, self._runner.device, problem) / 1e6
        count = min(len(kernels), self._per_problem or len(kernels))
        return count * (_PAIR_SECONDS + _ROOFLINES_A_PAIR * roofline_seconds)

    def _seconds_left(self) -> float:
        deadline = self._options.deadline
        return float("inf") if deadline is None else deadline - time.monotonic()
