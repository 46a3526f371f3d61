"""Reads a kernel's settings as they were written. Local number formats apply to measurements alone."""

import re
from collections.abc import Mapping
from contextlib import suppress

import pandas as pd

from tilepick.datagen.readers._tables import Table
from tilepick.kernel import Trait

# A longer number would overflow the floats that a model's features are.
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,37}")
_PADDED = re.compile(rf"({_WHOLE.pattern})(?:\.00?)?")
_TRUTHS = {"true": True, "false": False}


def value_of(text: str) -> Trait:
    """Return the number or truth value that a cell spells, or its text if a number would print otherwise.

    >>> [value_of(text) for text in ("64", "0.5", "TRUE", "1.10", "007", "64_128", "1e3", "inf")]
    [64, 0.5, True, '1.10', '007', '64_128', '1e3', 'inf']
    """
    if _WHOLE.fullmatch(text):
        return int(text)
    with suppress(ValueError):
        if repr(float(text)) == text and abs(float(text)) < 1e38:
            return float(text)
    return _TRUTHS.get(text.lower(), text)


def as_written(table: Table, name: str, *, declared: bool = False) -> pd.Series:
    """Read a column so that cells which differ stay apart and print as they did. An empty one is None.

    A column of whole numbers such as 64.0 loses its points. One that the user has `declared` does so only
    if it has gaps, since those are what make pandas write integers that way.
    """
    column = table.frame[name]
    codes, distinct = pd.factorize(column)
    cells = list(distinct.astype(str))
    if not declared:
        cells = _unpadded(cells, has_local_marks=table.delimiter not in (",", None))
    elif column.hasnans:
        cells = _unpadded(cells, has_local_marks=False)
    # In a column such as a bit mask, 1100 is no more a number than 0011 is.
    is_code = any(re.fullmatch("0[0-9]+", cell) for cell in cells)
    values = cells if is_code else map(value_of, cells)
    return pd.Series([*values, None], dtype=object).iloc[codes].set_axis(column.index)


def _unpadded(cells: list[str], has_local_marks: bool) -> list[str]:
    """Undo the 64.0 that pandas and spreadsheets write for 64, unless that would merge two values."""
    if has_local_marks and all(re.fullmatch("[0-9]+,0", cell) for cell in cells):
        return [cell.removesuffix(",0") for cell in cells]
    whole = {match[1]: None for cell in cells if (match := _PADDED.fullmatch(cell))}
    return list(whole) if len(whole) == len(cells) else cells


def setting_values(table: Table, name: str, is_whole: bool) -> pd.Series:
    """Read a setting's column, with a note if a number in it seems to have a thousands mark."""
    cells = table.frame[name].dropna().drop_duplicates().astype(str)
    if len(grouped := cells[cells.str.fullmatch(r"[1-9]\d{0,2}[, ]0\d\d")]):
        table.notes.append(f"kept {table.header(name)} {grouped.iloc[0]!r} as text; write a number plainly")
    return as_written(table, name, declared=not is_whole)


def with_settings(names: pd.Series, settings: Mapping[str, pd.Series]) -> pd.Series:
    """Append each row's settings to its name, as `Op.kernel` spells them. An empty one is left out."""
    for setting, column in settings.items():
        texts = column.dropna().map(str).astype(object).reindex(names.index)
        names = names.mask(texts.notna(), names + f",{setting}=" + texts.fillna(""))
    return names.str.removeprefix(",").astype(object)
