"""Reads a plain table, which has a row with a time for each kernel on each problem."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from tilepick.datagen.readers import Choices, Reader, Results
from tilepick.datagen.readers._columns import numbers, problem_columns, trait_values
from tilepick.datagen.readers._originals import original_rows
from tilepick.datagen.readers._settings import as_written, setting_values, value_of, with_settings
from tilepick.datagen.readers._tables import Table, has_header, is_parquet, read_table
from tilepick.datagen.readers._terms import terms_of
from tilepick.datagen.readers._times import DURATIONS, RATES, flops_of, times_us
from tilepick.datagen.readers._variants import fill_gaps, refuse_contrary, take_stated
from tilepick.datagen.readers._verdicts import Verdicts, error_ratios
from tilepick.datagen.spreadsheets import unescaped
from tilepick.errors import InputError
from tilepick.features.names import describe
from tilepick.kernels.runner import CACHE_MODES, TIMING_METHODS
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

# A failure in one of these counts even if the user ignores what else the column says.
_ALWAYS_VERDICTS = ("status", "is_valid", "valid", "verified")
_LONGEST_NAME = 10_000


class PlainTable:
    name = "plain table"
    order = 100
    op_name: str | None = None

    def recognises(self, path: Path) -> bool:
        """Accept any file, since this is the last resort and its errors say what a table must have."""
        return True

    def read(self, path: Path, op: Op, variant: Variant, choices: Choices) -> Results:
        try:
            table = read_table(path, op, [*choices.config, *choices.ignore])
        except InputError as error:
            if op.is_declared or is_parquet(path) or has_header(path, op):
                raise
            raise InputError(f"{error}; a table of another op needs --op NAME and --sizes") from None
        if op.is_declared and "cu_num" in table.frame:  # one of aiter's
            table.frame = table.frame.assign(original=original_rows(table, op))
        return table_results(table, op, variant, choices)


def table_results(table: Table, op: Op, variant: Variant, choices: Choices) -> Results:
    """Read a table's rows. What the user has declared comes first, then what the rows say, then defaults."""
    fields = [*op.problem.size_fields, *op.problem.variant_fields]
    where, ignore = dict(choices.where), list(choices.ignore)
    settings = [*op.declaration.config, *choices.config]
    table.declared = {*filter(None, map(table.get, settings)), *(fields if op.is_declared else ())}
    # The file's own columns are dealt with first, so that nothing is concluded from what is left out.
    settled = set()
    for header in [header for header in where if table.get(header) not in (None, *fields)]:
        settled.add(_keep_where(table, header, where.pop(header)))
    for header in [header for header in ignore if table.get(header) not in (None, *fields)]:
        settled.add(_ignore(table, header))
        ignore.remove(header)
    rows = _pairs(table, op, variant, choices)
    # The problem's fields, and columns that restating has added, are known only now.
    table.frame = table.frame.assign(**rows[fields])
    for header, wanted in where.items():
        is_variant = (name := table.find(header)) in op.problem.variant_fields
        _keep_where(table, header, op.problem.canonical(name, wanted) if is_variant else wanted)
    for header in ignore:
        _ignore(table, header)
    # No guess may take a size or a setting for something else, as `ns` for a time or `valid` for a verdict.
    table.frame = table.frame.drop(columns=[*fields, *table.settings], errors="ignore")
    rows = rows.loc[table.frame.index]
    times = times_us(table, flops_of(op, rows))
    table.used.update(DURATIONS, RATES)
    problems = rows.groupby(fields, observed=True).ngroup()
    verdicts = Verdicts(table, times.notna(), problems, choices.max_error, settled)
    rows = rows.assign(status=verdicts.status, reason=verdicts.reason)
    if op.is_declared or error_ratios(table):
        # Tuners write -1, inf or nothing for a kernel that did not run.
        failed = (rows["status"] == "ok") & times.isna()
        rows.loc[failed, ["status", "reason"]] = "unsupported", "it has no time"
    rows["time_us"] = times.where(rows["status"] == "ok")
    _take_own_columns(table, rows)
    spare = [name for name in table.frame if name not in table.used]
    results = Results(op, rows, +table.skipped, table.notes, table, spare)
    results.leave_out((rows["status"] == "ok") & rows["time_us"].isna(), "no positive, finite time")
    return results


def _ignore(table: Table, header: str) -> str:
    """Drop a column unless it is needed, and return its name."""
    if (name := table.find(header)) not in (*table.declared, "kernel", *_ALWAYS_VERDICTS):
        table.frame = table.frame.drop(columns=name)
    return name


def _keep_where(table: Table, header: str, wanted: str) -> str:
    """Keep the rows that have a value in a column, and return the column's name."""
    name = table.find(header)
    cells = as_written(table, name).map(str, "ignore").fillna("")
    kept = cells == str(value_of(wanted))
    if not kept.any():
        # The user may write 0.5 for 0.50, or 4096 for 4,096.
        with suppress(InputError, ValueError):
            kept = numbers(table, name) == float(wanted)
    table.leave_out(~kept, f"{header} is not {wanted}")
    return name


def _pairs(table: Table, op: Op, variant: Variant, choices: Choices) -> pd.DataFrame:
    """Return each row's problem and kernel."""
    if restated := terms_of(op).restate(table, op):
        table.notes.append(restated)
    for name in map(table.find, (*op.declaration.config, *choices.config)):
        if name not in table.settings:
            table.settings[name] = setting_values(table, name, name in choices.whole)
    fields = op.problem.variant_fields
    take_stated(table, op, fields, choices.chosen)
    kernels = _names(table, op)
    _take_variant_from_names(table, op, kernels)
    defaults = {
        name: value for name, value in zip(fields, variant, strict=True) if name not in choices.chosen
    }
    refuse_contrary(table, op, defaults)
    rows = problem_columns(table, op, variant).assign(kernel=with_settings(kernels, table.settings))
    _require_variants(table, op, rows)
    if (long := rows["kernel"].str.len() > _LONGEST_NAME).any():
        raise table.error(long.idxmax(), f"the kernel's name has over {_LONGEST_NAME} characters; shorten it")
    return rows


def _names(table: Table, op: Op) -> pd.Series:
    """Return each row's kernel without its settings, which is empty where they alone name it."""
    frame, settings = table.frame, op.declaration.config
    names = frame["kernel"] if "kernel" in frame and "kernel" not in settings else pd.Series("", frame.index)
    names = names.astype(object).fillna("").map(unescaped if table.delimiter else str).astype(object)
    if "solution_index" in frame and not settings:
        names = names.mask(names == "", "solution_" + trait_values(table, "solution_index").dropna().map(str))
    return names.fillna("")


def _require_variants(table: Table, op: Op, rows: pd.DataFrame) -> None:
    """Refuse a row that leaves out a variant field for which the op has no default."""
    for name in op.problem.variant_fields:
        if (unstated := rows[name] == "").any():
            remedy = f"give it a column, or a value with --field {name}=VALUE"
            raise table.error(unstated.idxmax(), f"it states no {name}; {remedy}")


def _take_variant_from_names(table: Table, op: Op, kernels: pd.Series) -> None:
    """Take the variant fields that no column states from the kernels' names, where those state them."""
    stated = table.frame.reindex(columns=list(op.problem.variant_fields))
    if gaps := list(stated.columns[stated.isna().any()]):
        traits = {kernel: op.problem.built_for(describe(kernel).traits) for kernel in kernels.unique()}
        for name in gaps:
            fill_gaps(table, name, kernels.map({kernel: found.get(name) for kernel, found in traits.items()}))


def _take_own_columns(table: Table, rows: pd.DataFrame) -> None:
    """Take the columns that a data folder has too. One whose words are not ours tells rows apart instead."""
    frame = table.frame
    table.used.update(("kernel", "reason", "original", "traits", "suspect", "run", "samples", "spread"))
    for name, known in (("cache", CACHE_MODES), ("timing_method", TIMING_METHODS)):
        if name in frame:
            said = frame[name].dropna().astype(str).str.lower().astype(object)
            rows[name] = said.where(said.isin(known))
            if said.isin(known).all():
                table.used.add(name)
            else:
                table.notes.append(f"took a {name} other than {' or '.join(known)} for unstated")
    if "reason" in frame:
        stated = rows["reason"].notna() & frame["reason"].notna()
        rows["reason"] = rows["reason"].mask(stated, frame["reason"].astype(object))
    if "suspect" in frame:
        said = as_written(table, "suspect").dropna()
        rows["suspect"] = said[~said.isin([False, "no"])].map(str)
    if "original" in frame:
        rows["original"] = frame["original"]


READER: Reader = PlainTable()
