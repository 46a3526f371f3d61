"""What a run has left to measure, given what its data folder holds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilepick._kernel import Kernel
from tilepick._problem import Problem
from tilepick.datagen._pools import pool_for
from tilepick.datagen._store import list_parts, read_parts
from tilepick.kernels._family import Build, Family


@dataclass
class Plan:
    kernels: dict[Problem, list[Kernel]] = field(default_factory=dict)  # what to measure
    first: set[Problem] = field(default_factory=set)  # measured before: these go ahead of new problems
    already_stored: int = 0
    skipped: dict[str, str] = field(default_factory=dict)  # problem: why
    _unbuilt: dict[Problem, set[str]] = field(default_factory=dict)

    def needing_rows(self, problem: Problem, builds: Sequence[Build]) -> list[Build]:
        """A build is tried again on each run, as its cause may be mended, but its failure is stored once."""
        known = self._unbuilt.get(problem, ())
        return [b for b in builds if b.status != "build_failed" or b.kernel.name not in known]


def make_plan(
    family: Family,
    folder: Path,
    problems: Sequence[Problem],
    cache: str,
    max_kernels: int | None = None,
    guided: bool = False,
    again: Collection[Problem] = (),
) -> Plan:
    """For each problem, the kernels that can run it and need a row. Those in `again` need all of theirs."""
    pools = {
        variant: pool_for(family, variant, max_kernels)
        for variant in dict.fromkeys(problem.variant for problem in problems)
    }
    (stored, unbuilt), plan = _stored(family, folder, cache), Plan()
    for problem in problems:
        key = problem.sizes + problem.variant
        done = set() if problem in again else set(stored.get(key, ()))
        able = [kernel for kernel in pools[problem.variant] if kernel.supports(problem)]
        missing = [kernel for kernel in able if kernel.name not in done]
        if not able:
            plan.skipped[str(problem)] = "no kernel in the pool can run it"
        elif not missing or (done and guided):
            plan.already_stored += 1
        else:
            plan.kernels[problem], plan._unbuilt[problem] = missing, set(unbuilt.get(key, ()))
            if problem in again:
                plan.first.add(problem)
    return plan


def _stored(family: Family, folder: Path, cache: str) -> list[dict[tuple[Any, ...], Any]]:
    """Kernel names by problem: those that are settled, and those whose build failed."""
    parts = [part for part in list_parts(folder) if part.device.name == family.device.name]
    if not parts:
        return [{}, {}]
    fields = [*family.op.problem.size_fields, *family.op.problem.variant_fields]
    frame = read_parts(parts, [*fields, "kernel", "cache", "status"])
    frame = frame[frame["cache"] == cache]
    failed = frame["status"] == "build_failed"
    return [
        {key: names.array for key, names in rows.groupby(fields, observed=True)["kernel"]}
        for rows in (frame[~failed], frame[failed])
    ]
