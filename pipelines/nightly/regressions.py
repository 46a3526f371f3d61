"""Keeps earlier nights' measurements honest: which to take again, and which kernels got slower."""

from collections.abc import Collection
from functools import reduce
from operator import and_
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tilepick.datagen.store.folder import parts_for, read_each
from tilepick.datagen.store.newest import run_order
from tilepick.datagen.store.parts import VERSIONS
from tilepick.datagen.sweep.plan import make_plan
from tilepick.kernels.runner import NETWORK, Runner
from tilepick.ops.problem import Problem, Variant

# Repeats on a quiet GPU differ by under 1%, but a slow kernel's time is a single sample.
_SLOWER, _FEWEST_PROBLEMS = 1.10, 3
# With hundreds of kernels, a median must stand far out before it is news.
_DEVIATIONS = 4.5
# Three quarters of normal values lie within this many deviations of their mean.
_THREE_QUARTERS = 1.15


class Slowdowns(NamedTuple):
    kernels: list[dict[str, Any]]  # those that lost more than the others, worst first
    machine: float | None = None  # the ratio that most kernels share, if they are slower


class Revisit(NamedTuple):
    outdated: list[Problem]  # with stale or suspect rows
    sample: list[Problem]  # to time again


def to_revisit(
    runner: Runner,
    folder: Path,
    variants: Collection[Variant],
    cache: str,
    max_kernels: int | None,
    count: int,
) -> Revisit:
    """Finds the stale problems, and a sample to time again that changes little from night to night."""
    kind = runner.op.problem
    fields = [*kind.size_fields, *kind.variant_fields]
    sources = {runner.source_version(kernel) for variant in variants for kernel in runner.pool(variant)}

    def distinct(table: pa.Table) -> pd.DataFrame:
        rows = table.filter((pc.field("cache") == cache) & pc.field("driver").is_valid()).to_pandas()
        fresh = (rows["toolchain"] == runner.toolchain) & (rows["driver"] == runner.driver_version)
        fresh &= _same_method(rows, runner)
        doubtful = ~(fresh & rows["source"].isin(sources) & rows["suspect"].isna())
        return rows[fields].assign(doubtful=doubtful).drop_duplicates()

    def problems(rows: pd.DataFrame) -> list[Problem]:
        made = (kind(**row) for row in rows[fields].drop_duplicates().to_dict("records"))
        return [problem for problem in made if problem.variant in variants]

    parts = parts_for(folder, runner.op, runner.device)
    found = read_each(parts, [*fields, "cache", "timing_method", "suspect", *VERSIONS], distinct)
    if not found:
        return Revisit([], [])
    stored = pd.concat(found, ignore_index=True)
    # Most doubtful rows have been measured again since, which the plan knows.
    doubtful = problems(stored[stored["doubtful"]])
    outdated = make_plan(runner, folder, doubtful, cache, max_kernels).first
    stored = stored[fields].drop_duplicates()
    shuffled = stored.iloc[np.argsort(pd.util.hash_pandas_object(stored, index=False).to_numpy())]
    sample = (
        shuffled.groupby(list(kind.variant_fields), observed=True) if kind.variant_fields else shuffled
    ).head(count)
    return Revisit([problem for problem in doubtful if problem in outdated], problems(sample))


def slower_kernels(runner: Runner, folder: Path, cache: str, since: str) -> Slowdowns:
    """Compares the times of runs after `since` with the newest before it: of any version, but one method."""
    kind = runner.op.problem
    pair = ["kernel", *kind.size_fields, *kind.variant_fields]
    usable = (pc.field("status") == "ok") & (pc.field("cache") == cache)
    usable &= pc.field("driver").is_valid() & pc.field("suspect").is_null()
    parts = parts_for(folder, runner.op, runner.device)
    recent = pc.field("run").cast(pa.string()) > since

    def newest(wanted: pc.Expression) -> pd.DataFrame:
        columns = [*pair, "run", "time_us", "status", "cache", "timing_method", "driver", "suspect"]
        tables = read_each(parts, columns, lambda table: table.filter(usable & wanted))
        rows = pa.concat_tables(tables).to_pandas()
        rows = rows[_same_method(rows, runner)]
        return rows.iloc[np.argsort(run_order(rows), kind="stable")].drop_duplicates(pair, keep="last")

    if not parts or (now := newest(recent)).empty:
        return Slowdowns([])
    # A rough filter keeps most of a large folder out of memory.
    alike = reduce(and_, (pc.field(name).isin(now[name].unique()) for name in kind.size_fields))
    both = now.merge(newest(~recent & alike), on=pair, suffixes=("", "_before"))
    changes = np.log(both["time_us"] / both["time_us_before"])
    return _slowdowns(both["kernel"], both.groupby(pair[1:], observed=True).ngroup(), changes)


def _same_method(rows: pd.DataFrame, runner: Runner) -> pd.Series:
    return (rows["timing_method"] == NETWORK) == (runner.timing_method == NETWORK)


def _slowdowns(kernels: pd.Series, problems: pd.Series, changes: pd.Series) -> Slowdowns:
    """Tells a kernel's own slowdown from the machine's, which all the kernels of a problem share."""
    if problems.nunique() < _FEWEST_PROBLEMS:
        return Slowdowns([])
    shared = changes.groupby(problems).transform("quantile", 0.5, interpolation="lower")
    own, threshold = changes - shared, np.log(_SLOWER)
    # A kernel that is slower throughout adds no scatter.
    scatter = (own - own.groupby(kernels, observed=True).transform("median")).abs()
    deviation = scatter.quantile(0.75) / _THREE_QUARTERS
    slower = []
    for name, values in own.groupby(kernels, observed=True):
        bar = max(threshold, _DEVIATIONS * deviation / np.sqrt(len(values)))
        # A kernel that only failed to speed up with the others is not slower.
        if (
            len(values) >= _FEWEST_PROBLEMS
            and values.median() > bar
            and changes[values.index].median() > threshold
        ):
            slower.append({"kernel": name, "ratio": _ratio(values), "problems": len(values)})
    machine = shared.groupby(problems).first()
    return Slowdowns(
        sorted(slower, key=lambda entry: -entry["ratio"]),
        _ratio(machine) if machine.median() > threshold else None,
    )


def _ratio(changes: pd.Series) -> float:
    return round(float(np.exp(changes.median())), 3)
