"""Finds a variant field, such as the dtype, that a table states under another name than the op's.

A default must never label rows that say otherwise. So what a row clearly states is taken, and what it only
mentions stops the reading until the user has chosen.
"""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress

import pandas as pd

from tilepick.datagen.readers._columns import canonical_values
from tilepick.datagen.readers._tables import Table
from tilepick.datagen.readers._terms import Signs, terms_of
from tilepick.errors import InputError
from tilepick.ops.op import Op

# These hold no statement about the problem, whatever words are in them.
_RECORDS = ("original", "traits", "reason", "toolchain", "driver", "source", "run")
_SET, _UNSET = ("true", "yes", "1", "1.0"), ("false", "no", "0", "0.0")


def take_stated(table: Table, op: Op, fields: Collection[str], chosen: Collection[str]) -> None:
    """Fill the gaps in these fields' columns from the columns that state them under other names."""
    for field, signs in terms_of(op).signs.items():
        if field not in fields or not _gaps(table, field).any():
            continue
        if (combined := signs.combine(table, field in chosen)) is not None:
            fill_gaps(table, field, combined)
        gaps, stated = _gaps(table, field), pd.DataFrame(index=table.frame.index)
        for name in _candidates(table, op, signs):
            if _states(table, op, field, name, signs):
                stated[name] = canonical_values(table, op, field, name)
        if len(stated.columns):
            _require_one_value(table, field, stated[gaps])
            fill_gaps(table, field, stated.bfill(axis="columns").iloc[:, 0])
            table.used.update(stated)


def refuse_contrary(table: Table, op: Op, defaults: Mapping[str, str]) -> None:
    """Refuse to give one of these defaults to a row that seems to tell of another value."""
    for field, signs in terms_of(op).signs.items():
        if not defaults.get(field) or not (gaps := _gaps(table, field)).any():
            continue
        for name in _candidates(table, op, signs):
            if name in table.declared:
                continue
            cells = table.frame[name][gaps].dropna().drop_duplicates().astype(str)
            is_flag = cells.str.lower().isin((*_SET, *_UNSET)).all()
            for line, cell in cells.items():
                # A flag that is set, such as `use_fp8`, says it in its name.
                text = name if is_flag and cell.lower() in _SET else cell
                said = [cell] if re.fullmatch(signs.names, name) else _mentions(signs, text)
                if said and defaults[field] not in {_canonical(op, field, word) for word in said}:
                    raise table.error(
                        line,
                        f"{table.header(name)} is {cell!r}, so its {field} may not be the default, "
                        f"{defaults[field]}; give --{field}, or add a column named {field}",
                    )


def fill_gaps(table: Table, field: str, values: pd.Series) -> None:
    column = table.frame.reindex(columns=[field])[field].astype(object)
    table.frame = table.frame.assign(**{field: column.where(column.notna(), values.astype(object))})


def _gaps(table: Table, field: str) -> pd.Series:
    return table.frame.reindex(columns=[field])[field].isna()


def _candidates(table: Table, op: Op, signs: Signs) -> list[str]:
    others = {*op.problem.size_fields, *op.problem.variant_fields, *_RECORDS, *table.used}
    return [name for name in table.frame if name not in others and not re.search(signs.unrelated, name)]


def _states(table: Table, op: Op, field: str, name: str, signs: Signs) -> bool:
    """Tell whether a column is the field's, by its name and some of its cells or by all of its cells."""
    cells = table.frame[name].dropna().drop_duplicates().astype(str)
    if cells.empty or name == "kernel" or re.search(signs.indirect, name):
        return False
    if re.fullmatch(signs.names, name):
        return any(_canonical(op, field, cell) for cell in cells)
    return name not in table.declared and all(
        _mentions(signs, cell) and _canonical(op, field, cell) for cell in cells
    )


def _require_one_value(table: Table, field: str, stated: pd.DataFrame) -> None:
    for line, row in stated.drop_duplicates().iterrows():
        if len(values := row.dropna().drop_duplicates()) > 1:
            said = " and ".join(f"{table.header(name)} is {value}" for name, value in values.items())
            raise table.error(line, f"{said}; rename the column that is the problem's to {field}")


def _mentions(signs: Signs, cell: str) -> list[str]:
    return re.findall(rf"(?<![a-z0-9])(?:{signs.words})(?![a-z0-9])", cell.lower())


def _canonical(op: Op, field: str, text: str) -> str | None:
    with suppress(InputError):
        return op.problem.canonical(field, text)
    return None
