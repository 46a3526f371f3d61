"""Reads a plain table, which has a row with a time for each kernel on each problem."""

from pathlib import Path

import pandas as pd

from tilepick.datagen.readers import Reader, Results
from tilepick.datagen.readers._columns import error_ratios, problem_columns, typed, with_settings
from tilepick.datagen.readers._originals import original_rows
from tilepick.datagen.readers._tables import Table, has_header, is_parquet, read_table
from tilepick.datagen.readers._terms import terms_of
from tilepick.datagen.readers._times import DURATIONS, RATES, flops_of, times_us
from tilepick.datagen.spreadsheets import unescaped
from tilepick.datagen.store.parts import VERSIONS, schema
from tilepick.errors import InputError
from tilepick.features.names import describe
from tilepick.kernels.runner import CACHE_MODES, FAILURES, TIMING_METHODS
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

_PASSED = ("ok", "pass", "passed", "success", "valid", "correct", "true", "yes", "y", "1")
_VERDICTS = ("is_valid", "valid", "verified")
# What `hipblaslt-bench --verify` found that a result is within.
_TOLERANCES = ("atol", "rtol")
_LONGEST_NAME = 10_000


class PlainTable:
    name = "plain table"
    order = 100
    op_name: str | None = None

    def recognises(self, path: Path) -> bool:
        """Accept any file, since this is the last resort and its errors say what a table must have."""
        return True

    def read(self, path: Path, op: Op, variant: Variant) -> Results:
        try:
            table = read_table(path, op)
        except InputError as error:
            if op.is_declared or is_parquet(path) or has_header(path, op):
                raise
            raise InputError(f"{error}; a table of another op needs --op NAME and --sizes") from None
        if op.is_declared and "cu_num" in table.frame:  # one of aiter's
            table.frame = table.frame.assign(original=original_rows(table))
        return table_results(table, op, variant)


def table_results(table: Table, op: Op, variant: Variant) -> Results:
    if restated := terms_of(op).restate(table, op):
        table.notes.append(restated)
    kernels = _names(table, op)
    _take_variant_from_names(table, op, kernels)
    frame, rows = table.frame, problem_columns(table, op, variant).assign(kernel=kernels)
    _require_variants(table, op, rows)
    times = times_us(table, flops_of(op, rows))
    rows["status"], rows["reason"] = _outcomes(frame)
    if op.is_declared or error_ratios(table):
        # Tuners write -1, inf or nothing for a kernel that did not run.
        failed = (rows["status"] == "ok") & times.isna()
        rows.loc[failed, ["status", "reason"]] = "unsupported", "it has no time"
    rows["time_us"] = times.where(rows["status"] == "ok")
    for name, known in (("cache", CACHE_MODES), ("timing_method", TIMING_METHODS)):
        if name in frame:
            said = _words(frame[name]).astype(object)
            rows[name] = said.where(said.isin(known))
            if not said.isin(known).all():
                table.notes.append(f"took a {name} other than {' or '.join(known)} for unstated")
    if "original" in frame:
        rows["original"] = frame["original"]
    if "status" in frame:
        words = _words(frame["status"].drop_duplicates())
        if unknown := [ascii(word[:40]) for word in words.unique() if word not in (*_PASSED, *FAILURES)]:
            table.notes.append(
                f"took the status {', '.join(unknown[:5])} for unsupported; write ok for a success"
            )
    used = {*schema(op).names, *DURATIONS, *RATES, *_VERDICTS} - {"op", "device", *VERSIONS}
    if "timing_method" in frame and rows["timing_method"].count() < frame["timing_method"].count():
        used.remove("timing_method")  # the times of someone else's methods are not repeats either
    spare = [name for name in frame if name not in used]
    results = Results(op, rows, +table.skipped, table.notes, table, spare)
    results.leave_out((rows["status"] == "ok") & rows["time_us"].isna(), "no positive, finite time")
    return results


def _names(table: Table, op: Op) -> pd.Series:
    """Name each row's kernel by its name and the settings that the op declares."""
    frame, settings = table.frame, op.declaration.config
    names = frame["kernel"] if "kernel" in frame and "kernel" not in settings else pd.Series("", frame.index)
    names = names.astype(object).fillna("").map(unescaped if table.delimiter else str).astype(object)
    if "solution_index" in frame and not settings:
        names = names.mask(names == "", "solution_" + typed(table, "solution_index").dropna().map(str))
    names = with_settings(table, names.fillna(""), list(map(table.find, settings)))
    if (long := names.str.len() > _LONGEST_NAME).any():
        raise table.error(long.idxmax(), f"the kernel's name has over {_LONGEST_NAME} characters; shorten it")
    return names


def _require_variants(table: Table, op: Op, rows: pd.DataFrame) -> None:
    """Refuse a row that leaves out a variant field for which the op has no default."""
    for name in op.problem.variant_fields:
        if (unstated := rows[name] == "").any():
            remedy = f"give it a column, or a value with --field {name}=VALUE"
            raise table.error(unstated.idxmax(), f"it states no {name}; {remedy}")


def _take_variant_from_names(table: Table, op: Op, kernels: pd.Series) -> None:
    """Take the variant fields that have no column from the kernels' names, where those state them."""
    absent = [name for name in op.problem.variant_fields if name not in table.frame]
    traits = (
        {kernel: op.problem.built_for(describe(kernel).traits) for kernel in kernels.unique()}
        if absent
        else {}
    )
    stated = {name: kernels.map({kernel: t.get(name) for kernel, t in traits.items()}) for name in absent}
    table.frame = table.frame.assign(**stated)


def _words(column: pd.Series) -> pd.Series:
    return column.dropna().astype(str).str.lower().str.removesuffix(".0").str.rstrip(".!")


def _outcomes(frame: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Return each row's status and, for a failure, its reason."""
    status = pd.Series("ok", index=frame.index, dtype=object)
    reason = pd.Series(None, index=frame.index, dtype=object)
    for name in (*_VERDICTS, "status"):
        if name in frame:
            said = _words(frame[name])
            failed = said[~said.isin(_PASSED)]
            status[failed.index] = failed.where(
                failed.isin(FAILURES), "wrong" if name == "verified" else "unsupported"
            )
            reason[failed.index] = f"{name} is " + failed
    for name in _TOLERANCES:
        if name in frame:
            failed = frame.index[frame[name].astype(str).str.lower() == "failed"]
            status[failed], reason[failed] = "wrong", f"{name} is failed"
    if "reason" in frame:
        reason = reason.mask(reason.notna() & frame["reason"].notna(), frame["reason"].astype(object))
    return status, reason


READER: Reader = PlainTable()
