"""Reads numbers and problems from a table's columns, refusing what is ambiguous."""

import math
import re
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import pandas as pd

from tilepick.datagen.readers._roles import ERROR_RATIO, NUMERIC_TRAITS
from tilepick.datagen.readers._tables import Table
from tilepick.datagen.spreadsheets import unescaped
from tilepick.errors import InputError
from tilepick.kernel import Trait
from tilepick.ops.op import Op
from tilepick.ops.problem import LARGEST_SIZE, Variant

_NO_VALUE = {"nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "\u2013", "\u2014"}
_SPACES_IN_NUMBERS = "[ '_\u00a0\u2019\u202f]"


def _grouped(mark: str) -> str:
    """Return a pattern for digits with `mark` between the thousands."""
    return rf"[-+]?[1-9]\d{{0,2}}(?:{re.escape(mark)}\d{{3}})+"


def numbers(table: Table, name: str) -> pd.Series:
    """Read a column as floats, with NaN where a cell is empty."""
    column = table.frame[name]
    if pd.api.types.is_numeric_dtype(column):
        return column.astype("float64")
    text = column.dropna().astype(str)
    text = text[~text.str.lower().isin(_NO_VALUE)].str.replace("\u2212", "-")
    text = text.str.replace(rf"(\d){_SPACES_IN_NUMBERS}(\d{{3}})", r"\1\2", regex=True)
    text = text.str.replace(rf"(\d){_SPACES_IN_NUMBERS}(\d{{3}})", r"\1\2", regex=True)
    decimal = _decimal_mark(table, name, text)
    thousands = "." if decimal == "," else ","
    is_grouped = text.str.fullmatch(rf"{_grouped(thousands)}(?:{re.escape(decimal)}\d*)?")
    text = text.mask(is_grouped, text.str.replace(thousands, "", regex=False))
    values = pd.to_numeric(text.str.replace(decimal, ".", regex=False), errors="coerce").astype("float64")
    if (unread := values.isna() | text.str.contains(thousands, regex=False)).any():
        line = unread.idxmax()
        raise table.error(
            line, f"{name} is {column[line]!r}, which is not a number like the others; correct it"
        )
    return values.reindex(column.index)


def _decimal_mark(table: Table, name: str, text: pd.Series) -> str:
    """Find a column's decimal mark from the values that can be read only one way."""
    doubtful = text.str.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
    clear = text[~doubtful]
    votes = {}
    for mark, other in (".,", ",."):
        last = clear.str.contains(rf"{re.escape(mark)}[^.,]*$") & ~clear.str.fullmatch(_grouped(mark))
        votes[mark] = (last | clear.str.fullmatch(_grouped(other))).sum()
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    # Where semicolons part the columns, either mark may be the decimal one.
    unsure = doubtful & (text.str.contains(",", regex=False) | (table.delimiter == ";"))
    if unsure.any():
        line = unsure.idxmax()
        raise table.error(
            line, f"{name} is {text[line]!r}, which could be thousands or a fraction; write it plainly"
        )
    return "."


def sizes(table: Table, name: str) -> pd.Series:
    column = table.frame[name]
    if not pd.api.types.is_numeric_dtype(column):
        # 4,096 and 4.096 cannot be fractions here. 1.000 can, unless the others show the mark's use.
        text = column.astype(str)
        if text.str.fullmatch("[1-9][0-9]{0,13}", na=False).all():
            return text.astype("int64")
        for mark in ".,":
            grouped = text.str.fullmatch(_grouped(mark)).fillna(False)
            if (grouped & ~text.str.fullmatch(r"\d+[.,]000")).any():
                column = column.mask(grouped, text.str.replace(mark, "", regex=False))
        if (unsure := column.astype(str).str.fullmatch(r"[1-9]\d{0,2}[.,]000").fillna(False)).any():
            line = unsure.idxmax()
            raise table.error(
                line, f"{name} is {column[line]!r}, which could be thousands or not; write it plainly"
            )
    values = numbers(Table(table.path, column.to_frame(), table.delimiter), name)
    if (bad := ~(values.between(1, LARGEST_SIZE) & (values % 1 == 0))).any():
        line = bad.idxmax()
        shown = "empty" if pd.isna(column[line]) else repr(str(column[line]))
        raise table.error(line, f"{name} is {shown}; it must be a whole number from 1 to 2**48")
    return values.astype("int64")


def typed(table: Table, name: str) -> pd.Series:
    """Read a column as Python's whole numbers, fractions, booleans or text, with None for an empty cell."""
    codes, distinct = pd.factorize(table.frame[name])
    lines = table.frame.index[~table.frame[name].duplicated() & (codes >= 0)]
    cells = pd.Series(distinct, lines)
    if name not in NUMERIC_TRAITS and cells.astype(str).str.fullmatch(r"0\d+").any():  # such as a bit mask
        return table.frame[name].astype(object).where(codes >= 0, None)
    # "64,64" is a tile as often as it is a fraction.
    is_list = (
        table.delimiter == ","
        and name not in NUMERIC_TRAITS
        and cells.astype(str).str.fullmatch(r"\d+,\d\d?").any()
    )
    try:
        if not (is_list or pd.api.types.infer_dtype(cells) == "boolean"):
            cells = numbers(replace(table, frame=cells.to_frame(name)), name)
    except InputError:
        if name in NUMERIC_TRAITS:
            raise
    return (
        pd.Series([*map(typed_value, cells.tolist()), None], dtype=object)
        .iloc[codes]
        .set_axis(table.frame.index)
    )


def _setting_values(table: Table, name: str) -> pd.Series:
    """Read a setting's column. It reaches a launch, so a doubtful number in it must not pass for text."""
    cells = table.frame[name].dropna().drop_duplicates().astype(str)
    are_pairs = cells.str.fullmatch(r"\d+,[1-9]\d*").all()  # such as the tile "64,128"
    if cells.str.fullmatch(r"\d+(?:[.,]\d{3})?").all() and not are_pairs:
        numbers(table, name)
    return typed(table, name)


def with_settings(table: Table, names: pd.Series, settings: Sequence[str]) -> pd.Series:
    """Append each row's settings to its name, as `Op.kernel` spells them. An empty one is left out."""
    for setting in settings:
        values = _setting_values(table, setting)
        names = names.mask(values.notna(), names + f",{setting}=" + values.dropna().map(str).astype(object))
    return names.str.removeprefix(",").astype(object)


def typed_value(cell: object) -> Trait | None:
    """Return the number, truth value or text that a cell stands for.

    >>> [typed_value(cell) for cell in (64.0, "64", "TRUE", "0.5", "007", "mem", float("nan"))]
    [64, 64, True, 0.5, '007', 'mem', None]
    """
    if isinstance(cell, str) and re.fullmatch(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?", cell, re.ASCII):
        cell = float(cell)
    if isinstance(cell, float):
        return None if not math.isfinite(cell) else int(cell) if cell.is_integer() else cell
    return cell if isinstance(cell, int) else {"true": True, "false": False}.get(str(cell).lower(), str(cell))


def error_ratios(table: Table) -> dict[str, pd.Series]:
    """Read the columns that give the share of a result that is wrong.

    A bare `err` may mean something else.
    """
    found = {}
    for name in filter(ERROR_RATIO.fullmatch, table.frame):
        text = table.frame[name].dropna().astype(str)
        percent = text.str.endswith("%").reindex(table.frame.index, fill_value=False)
        if percent.any() or "ratio" in name or "cu_num" in table.frame:
            values = numbers(replace(table, frame=text.str.rstrip("% ").to_frame(name)), name)
            # A spreadsheet may drop the sign, and leave shares above 1.
            is_percent = percent | ("ratio" not in name and not percent.any() and values.max() > 1)
            found[name] = values.reindex(percent.index) / is_percent.map({True: 100, False: 1})
    return found


def problem_columns(table: Table, op: Op, variant: Variant) -> pd.DataFrame:
    """Return a column for each field of the op's problem. `variant` fills in what the table leaves out."""
    problem: Any = op.problem
    defaults = {field.name: field.default for field in fields(problem)}
    defaults |= dict(zip(problem.variant_fields, variant, strict=True))
    columns = pd.DataFrame(index=table.frame.index)
    for name in problem.size_fields:
        source = name if name in table.frame else problem.size_fallbacks.get(name, name)
        columns[name] = sizes(table, source) if source in table.frame else defaults[name]
    # Sizes that are each fine may not fit together, if the problem has checks of its own.
    if "checked_sizes" in vars(problem):
        for line, *row in columns.drop_duplicates().itertuples():
            try:
                problem.checked_sizes(row)
            except InputError as error:
                raise table.error(line, str(error)) from None
    for name in problem.variant_fields:
        columns[name] = (
            canonical_values(table, op, name, name).fillna(defaults[name])
            if name in table.frame
            else defaults[name]
        )
    return columns


def canonical_values(table: Table, op: Op, field: str, name: str) -> pd.Series:
    """Read the column `name` as values of a variant field."""
    column = table.frame[name].astype(object)
    whole = all(type(typed_value(value)) is int for value in column.dropna().unique())
    spellings, firsts = {}, dict[tuple[type, object], object]()
    for line, value in column.dropna().drop_duplicates().items():
        # A spreadsheet may write TRUE for True, and 1.0 for 1.
        meant = typed_value(value)
        first = firsts.setdefault(
            (type(meant), meant), meant if whole or value in ("TRUE", "FALSE") else value
        )
        if table.delimiter and isinstance(first, str):
            first = unescaped(first)
        try:
            spellings[value] = op.problem.canonical(field, first)
        except InputError as error:
            raise table.error(line, str(error)) from None
    return column.map(spellings).astype(object)
