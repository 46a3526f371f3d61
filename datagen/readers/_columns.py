"""Reads numbers and problems from a table's columns, refusing what is ambiguous."""

import re
from dataclasses import fields
from typing import Any

import pandas as pd

from tilepick.datagen.readers._roles import NUMBERS, NUMERIC_TRAITS
from tilepick.datagen.readers._settings import as_written
from tilepick.datagen.readers._tables import Table
from tilepick.datagen.spreadsheets import unescaped
from tilepick.errors import InputError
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


def trait_values(table: Table, name: str) -> pd.Series:
    """Read a column that the user has not declared, with None where a cell is empty.

    It is read as written, unless its name shows that it holds plain numbers.
    """
    values = as_written(table, name)
    texts = {value for value in values.unique() if isinstance(value, str)}
    if texts and name in NUMBERS:
        try:
            column = numbers(table, name).dropna()
        except InputError:
            if name in NUMERIC_TRAITS:
                raise
        else:
            read = [int(value) if value.is_integer() else value for value in column.tolist()]
            return pd.Series(read, column.index, object).reindex(values.index).where(pd.notna, None)
    # Among numbers, a word such as n/a is a gap.
    if texts and all(text.lower() in _NO_VALUE for text in texts):
        return values.where(~values.isin(texts), None)
    return values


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
    written = as_written(table, name, declared=op.is_declared).dropna().map(str)
    spellings = {}
    for line, text in written.drop_duplicates().items():
        try:
            spellings[text] = op.problem.canonical(field, unescaped(text) if table.delimiter else text)
        except InputError as error:
            where = "" if name == field else f"in {table.header(name)}, "
            raise table.error(line, f"{where}{error}") from None
    return written.map(spellings).astype(object).reindex(table.frame.index)
