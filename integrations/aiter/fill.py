"""The work of `tilepick aiter`: learn from aiter's tables, score that, and write them back with more rows."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from joblib import Parallel, cpu_count, delayed

from tilepick.datagen.workloads.aiter import Lookup
from tilepick.errors import InputError
from tilepick.integrations.aiter.extend import NO_KERNEL, Extension, Written, start_from
from tilepick.integrations.aiter.families import Family
from tilepick.integrations.aiter.held_out import Agreement, Outcome, agreement, folds_of, outcomes_of
from tilepick.integrations.aiter.learner import Learner, lessons_in
from tilepick.integrations.aiter.table import Card, Key, Row, Table
from tilepick.integrations.aiter.wanted import key_for
from tilepick.integrations.aiter.wins import Win

# Fewer wins are fitted in the time that it takes to start a process.
_MANY_WINS, _MOST_PROCESSES = 500, 8


@dataclass(frozen=True)
class Filled:
    family: Family
    path: Path | None  # None if aiter has no such table to add to
    written: Written
    # The card itself, or if it has no rows to hold out, the one most like it.
    scored_on: Card | None = None
    held_out: Agreement | None = None


class _Job(NamedTuple):
    extension: Extension
    wanted: list[Key]
    unserved: list[Key]
    wins: list[Win]
    blank: Table  # says how rows are looked up, and is quick to send to another process


def fill(wanted: Mapping[Family, Sequence[Lookup]], configs: Path, card: Card, out: Path) -> list[Filled]:
    """Write a table into the folder `out` for each family. Bad input is refused before any is written."""
    if os.pathsep in str(out.absolute()):
        raise InputError(
            f"aiter would take the {os.pathsep!r} in {out.absolute()} to part two paths; give another --out"
        )
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; give --out a folder")
    jobs = {family: _job(family, lookups, configs, card, out) for family, lookups in wanted.items()}
    tasks = {}
    for family, job in jobs.items():
        tasks[family] = [delayed(_picks)(job.blank, job.wins, job.unserved)]
        tasks[family] += [delayed(outcomes_of)(job.blank, job.wins, fold) for fold in folds_of(job.wins)]
    is_large = sum(len(job.wins) for job in jobs.values()) >= _MANY_WINS
    parallel = Parallel(min(cpu_count(), _MOST_PROCESSES) if is_large else 1, batch_size=1, max_nbytes=None)
    results, filled = iter(parallel(task for own in tasks.values() for task in own)), []
    for family, job in jobs.items():
        picks, *folds = (next(results) for _ in tasks[family])
        if not (job.extension.loaded.rows or any(job.extension.offered)):
            filled.append(Filled(family, None, Written(left=dict.fromkeys(job.wanted, NO_KERNEL))))
            continue
        written = replace(job.extension, picks=picks).write(job.wanted)
        outcomes = [outcome for fold in folds for outcome in fold]
        filled.append(Filled(family, job.extension.out.absolute(), written, *_scored(outcomes, card)))
    return filled


def _job(family: Family, lookups: Sequence[Lookup], configs: Path, card: Card, out: Path) -> _Job:
    loader = configs.parent / "jit" / "core.py"
    if loader.is_file() and family.variable.encode() not in loader.read_bytes():
        raise InputError(
            f"the aiter in {configs.parent} does not read {family.variable}; install a newer one"
        )
    loaded, shipped = start_from(family, configs, out / family.file_name, card)
    offered = [] if loaded is shipped else [list(shipped.rows.values())]
    extension = Extension(out / family.file_name, loaded, offered)
    measured = extension.measured()
    usual = dict.fromkeys(("dtype", "q_dtype_w"), family.dtype)
    wanted = list(dict.fromkeys(key_for(measured, lookup, usual) for lookup in lookups))
    unserved = [key for key in wanted if not measured.serving(key)]
    blank = Table(family, shipped.columns, card)
    return _Job(extension, wanted, unserved, lessons_in(shipped), blank)


def _picks(blank: Table, wins: Sequence[Win], keys: Sequence[Key]) -> dict[Key, Row]:
    return Learner(blank, wins).picks(keys)


def _scored(outcomes: Sequence[Outcome], card: Card) -> tuple[Card | None, Agreement | None]:
    cards = sorted({outcome.win.key.line.card for outcome in outcomes})
    if not (closest := min(cards, key=card.distance_to, default=None)):
        return None, None
    return closest, agreement([outcome for outcome in outcomes if outcome.win.key.line.card == closest])
