"""Keeps earlier nights' measurements honest: which to take again, and which kernels got slower."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tilepick._problem import Problem, Variant
from tilepick.datagen._newest import run_order
from tilepick.datagen._parts import Part
from tilepick.datagen._plan import make_plan
from tilepick.datagen._shapes import in_useful_order
from tilepick.datagen._store import list_parts, read_each
from tilepick.kernels._family import Family

# Repeats on a quiet GPU differ by under 1%, but a slow kernel's time is a single sample.
_SLOWER, _FEWEST_PROBLEMS = 1.10, 3


class Revisit(NamedTuple):
    outdated: list[Problem]  # with stale or suspect rows
    sample: list[Problem]  # to time again


def to_revisit(
    family: Family,
    folder: Path,
    variants: Collection[Variant],
    cache: str,
    max_kernels: int | None,
    count: int,
) -> Revisit:
    """The sample changes little from night to night, so that most of it was timed by the last run too."""
    kind = family.op.problem
    fields = [*kind.size_fields, *kind.variant_fields]

    def distinct(table: pa.Table) -> list[dict[str, Any]]:
        measured = table.filter((pc.field("cache") == cache) & pc.field("driver").is_valid())
        return measured.select(fields).to_pandas().drop_duplicates().to_dict("records")

    found = read_each(_parts(family, folder), [*fields, "cache", "driver"], distinct)
    stored = in_useful_order({kind(**row) for rows in found for row in rows})
    stored = [problem for problem in stored if problem.variant in variants]
    outdated = make_plan(family, folder, stored, cache, max_kernels).first
    sample = [p for variant in variants for p in [p for p in stored if p.variant == variant][:count]]
    return Revisit([problem for problem in stored if problem in outdated], sample)


def slower_kernels(family: Family, folder: Path, cache: str, since: str) -> list[dict[str, Any]]:
    """Compares the times of runs after `since` with the newest before it, whatever their versions."""
    kind = family.op.problem
    pair = ["kernel", *kind.size_fields, *kind.variant_fields]
    usable = (pc.field("status") == "ok") & (pc.field("cache") == cache)
    usable &= pc.field("driver").is_valid() & pc.field("suspect").is_null()
    tables = read_each(
        _parts(family, folder),
        [*pair, "run", "time_us", "status", "cache", "driver", "suspect"],
        lambda table: table.filter(usable).select([*pair, "run", "time_us"]),
    )
    if not tables:
        return []
    frame = pa.concat_tables(tables).to_pandas()
    frame = frame.iloc[np.argsort(run_order(frame), kind="stable")]
    recent = frame["run"].isin([run for run in frame["run"].cat.categories if run > since])
    now, before = (rows.drop_duplicates(pair, keep="last") for rows in (frame[recent], frame[~recent]))
    both: pd.DataFrame = now.merge(before, on=pair, suffixes=("", "_before"))
    ratios = (both["time_us"] / both["time_us_before"]).groupby(both["kernel"], observed=True)
    slower = [
        {"kernel": name, "ratio": round(float(values.median()), 3), "problems": len(values)}
        for name, values in ratios
        if len(values) >= _FEWEST_PROBLEMS and values.median() > _SLOWER
    ]
    return sorted(slower, key=lambda entry: -entry["ratio"])


def _parts(family: Family, folder: Path) -> list[Part]:
    parts = list_parts(folder, family.op)
    return [part for part in parts if part.op is family.op and part.device.name == family.device.name]
