"""Reads a table with a column for each size, such as aiter's, DeepBench's, or our own."""

import pandas as pd

from tilepick.datagen.readers._columns import problem_columns, sizes
from tilepick.datagen.readers._tables import Table
from tilepick.datagen.readers._terms import terms_of
from tilepick.datagen.readers._variants import refuse_contrary, take_stated
from tilepick.datagen.workloads.workload import Workload, WorkloadSettings
from tilepick.features.names import aiter

_CALLS = ("calls", "call_count", "count", "counts", "num_calls", "ncalls", "frequency", "occurrences")
# DeepBench's, and what `tilepick shapes --calls` derives.
_PASSED_OVER = ("set", "time_share")
_EIGHT_BITS = "its name means int8 or fp8; without --dtype, it is read as int8 if there are such kernels"


def read(table: Table, workload: Workload, settings: WorkloadSettings) -> None:
    op, terms = workload.op, terms_of(workload.op)
    terms.restate(table, op)
    # An optional field, such as the epilogue, is read under its own name alone.
    defaults = op.problem.stated(op.default_variant)
    take_stated(table, op, defaults, settings.chosen)
    workload.notes += [f"left out {count} rows: {why}" for why, count in (+table.skipped).items()]
    if terms.listed_by_aiter and "dtype" not in table.frame:
        table.frame["dtype"] = stated = aiter.dtype_in(table.path.name)
        if not stated and "a8w8_" in table.path.name:
            workload.suggested["dtype"] = "int8"
            workload.notes.append(_EIGHT_BITS)
    settled = {*settings.chosen, *workload.suggested}
    refuse_contrary(table, op, {name: value for name, value in defaults.items() if name not in settled})
    calls = _calls(table, workload)
    columns = _stated_columns(table, workload).dropna(axis="columns", how="all")
    alike = columns.groupby(list(columns), dropna=False, sort=False, observed=True).ngroup()
    totals = calls.groupby(alike).transform("sum")[~alike.duplicated()].tolist()
    columns = columns[~alike.duplicated()]
    names, gaps = tuple(columns), columns.isna().any(axis="columns").tolist()
    rows = zip(*(columns[name].tolist() for name in names), strict=True)
    for gap, values, total in zip(gaps, rows, totals, strict=True):
        if gap:
            workload.add(dict(zip(names, values, strict=True)), total)
        else:
            workload.add_checked(names, values, total)


def _calls(table: Table, workload: Workload) -> pd.Series:
    """Take the column of counts out of the table. A row with no count is one call."""
    calls = pd.Series(1, table.frame.index)
    own = workload.op.problem.size_fields + workload.op.problem.variant_fields
    if name := next((name for name in _CALLS if name in table.frame and name not in own), None):
        column = table.frame.pop(name).dropna()
        # A size is at least 1. A problem that was never called is still wanted, and weighs next to nothing.
        column = column[~column.astype(str).str.fullmatch(r"0(?:[.,]0*)?")]
        calls.update(sizes(Table(table.path, column.to_frame(), table.delimiter), name))
    return calls


def _stated_columns(table: Table, workload: Workload) -> pd.DataFrame:
    """Return the problem's fields, with None where the table is silent. A note names the other columns."""
    op = workload.op
    columns = problem_columns(table, op, op.default_variant)
    for name in op.problem.variant_fields:
        columns[name] = columns[name].where(table.frame[name].notna(), None) if name in table.frame else None
    if ignored := [name for name in table.frame if name not in {*columns, *table.used, *_PASSED_OVER}]:
        workload.notes.append(f"ignored the columns {', '.join(ignored)}")
    return columns
