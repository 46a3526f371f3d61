"""What a run has left to measure, given what its data folder holds."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

from tilepick.datagen.store.folder import parts_for, read_parts
from tilepick.datagen.store.newest import newest_source
from tilepick.datagen.store.parts import Part
from tilepick.datagen.store.retirement import PoolChanges, pool_changes
from tilepick.datagen.sweep.history import State, pair_states
from tilepick.datagen.sweep.pools import pool_for
from tilepick.features.matrix import Array
from tilepick.formula import function
from tilepick.kernel import Kernel
from tilepick.kernels.runner import Measurement, Runner
from tilepick.ops.problem import Problem, Variant


@dataclass
class SweepPlan:
    kernels: dict[Problem, list[Kernel]] = field(default_factory=dict)  # what to measure
    first: set[Problem] = field(default_factory=set)  # measured before: these go ahead of new problems
    already_stored: int = 0
    skipped: dict[str, str] = field(default_factory=dict)  # problem: why
    timed: set[Variant] = field(default_factory=set)  # those with a current timing among the problems
    failed: set[Variant] = field(default_factory=set)  # those with a current failure
    marks: list[dict[str, Any]] = field(default_factory=list)  # rows for kernels that have left an op file
    _unbuilt: dict[Problem, set[str]] = field(default_factory=dict)

    def needing_rows(self, problem: Problem, results: Sequence[Measurement]) -> list[Measurement]:
        """Leaves out the failed builds that are stored already. They are tried again on each run."""
        known = self._unbuilt.get(problem, ())
        return [r for r in results if r.status != "build_failed" or r.kernel not in known]

    def _add(self, problem: Problem, pool: Sequence[Kernel], needed: Array, states: Array) -> None:
        self.kernels[problem] = [pool[place] for place in np.flatnonzero(needed).tolist()]
        if unbuilt := {pool[place].name for place in np.flatnonzero(states == State.UNBUILT).tolist()}:
            self._unbuilt[problem] = unbuilt
        if (states[needed] == State.OUTDATED).any():
            self.first.add(problem)


def make_plan(
    runner: Runner,
    folder: Path,
    problems: Sequence[Problem],
    cache: str,
    max_kernels: int | None = None,
    guided: bool = False,
    again: Collection[Problem] = (),
) -> SweepPlan:
    """Lists, for each problem, the kernels that can run it and need a row.

    A pair needs one if it has none, if what it has is stale, suspect or a failed build, or if its problem is
    in `again`.
    """
    again, plan = set(again), SweepPlan()
    members: dict[Variant, list[Problem]] = defaultdict(list)
    for problem in dict.fromkeys(problems):
        members[problem.variant].append(problem)
    pools = {variant: pool_for(runner, variant, max_kernels) for variant in members}
    parts = parts_for(folder, runner.op, runner.device)
    is_behind = _is_behind(runner, parts)
    plan.marks, returned = _pool_changes(runner, parts, members)
    for variant, states in pair_states(runner, parts, members, pools, cache).items():
        pool, chosen = pools[variant], members[variant]
        if returned:
            states[:, [(variant, kernel.name) in returned for kernel in pool]] = State.OUTDATED
        timed = (states == State.TIMED).any(axis=1)
        plan.timed |= {variant} if timed.any() else set()
        plan.failed |= {variant} if np.isin(states, (State.UNBUILT, State.FAILED)).any() else set()
        if timed.any() and is_behind:
            again.add(chosen[timed.argmax()])
            is_behind = False
        if again:
            repeated = np.array([problem in again for problem in chosen])
            states[repeated[:, None] & (states >= State.FAILED)] = State.OUTDATED
        able, settled = _able(pool, chosen), states >= State.FAILED
        needed = able & ~settled
        if guided:
            needed[settled.any(axis=1)] = False
        runnable, unfinished = able.any(axis=1), needed.any(axis=1)
        plan.already_stored += int((runnable & ~unfinished).sum())
        for index in np.flatnonzero(~runnable).tolist():
            plan.skipped[str(chosen[index])] = "no kernel in the pool can run it"
        for index in np.flatnonzero(unfinished).tolist():
            plan._add(chosen[index], pool, needed[index], states[index])
    return plan


def _is_behind(runner: Runner, parts: Sequence[Part]) -> bool:
    """Say whether an op file has other rules, hints or code than the folder's newest rows.

    Training goes by those rows, so a problem is then measured again even if all are stored.
    """
    if not (parts and runner.op.runner):
        return False
    newest = newest_source(read_parts(parts, ["run", "driver", "source"]))
    is_edited = newest not in (None, runner.source_version(Kernel("")))
    return is_edited or parts[-1].fields.stored != runner.op.declaration


def _pool_changes(runner: Runner, parts: Sequence[Part], variants: Collection[Variant]) -> PoolChanges:
    if not (parts and runner.op.runner):
        return PoolChanges([], set())
    return pool_changes(parts, {v: {kernel.name for kernel in runner.pool(v)} for v in variants})


def _able(pool: Sequence[Kernel], problems: Sequence[Problem]) -> Array:
    """Evaluates `Kernel.supports` for every pair of one variant. A rule that kernels share is tested once."""
    kind = type(problems[0])
    variant = dict(zip(kind.variant_fields, problems[0].variant, strict=True))
    tests = {rule.test for kernel in pool for rule in kernel.rules}
    # As Python's integers, since products of sizes overflow numpy's.
    sizes = [problem.sizes for problem in problems] if tests else []
    holds = {test: np.fromiter(starmap(function(test, kind.size_fields), sizes), bool) for test in tests}
    able = np.empty((len(pool), len(problems)), bool)
    for row, kernel in zip(able, pool, strict=True):
        row[:] = kind.built_for(kernel.traits).items() <= variant.items()
        for rule in kernel.rules:
            row &= holds[rule.test]
    return able.T
