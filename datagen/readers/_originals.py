"""Keeps the rows of aiter's tables as they were, so that `export --format aiter` can write them back."""

import json
import re
from contextlib import suppress

import pandas as pd

from tilepick.datagen.readers._columns import numbers, sizes, trait_values
from tilepick.datagen.readers._headers import column_name
from tilepick.datagen.readers._roles import NUMBERS, is_of_one_run
from tilepick.datagen.readers._settings import as_written
from tilepick.datagen.readers._tables import Table
from tilepick.errors import InputError
from tilepick.ops.op import Op

# aiter's loaders know its columns by these spellings only. Those not listed are in lower case.
_HEADERS = (
    *("B", "M", "N", "K", "kernelId", "splitK", "kernelName", "kernelName1", "kernelName2"),
    *("errRatio", "scaleAB"),
)
_USUAL = ("gfx", "cu_num", "bias", "dtype", "libtype", "solidx", "us", "tflops", "bw")
_SPELLINGS = {column_name(header).replace("_", ""): header for header in _HEADERS}
# aiter refuses to merge tables whose columns differ.
_REMARKS = re.compile(r"note|comment|remark|unnamed_")


def original_rows(table: Table, op: Op) -> pd.Series:
    """Return each row as a JSON object of text, less what a spreadsheet may have done to its spelling."""
    headers = {name: _header(table, name) for name in table.frame if not _REMARKS.match(name)}
    # A file that spells the known columns as aiter does is trusted with the rest, such as `_tag`.
    if all(
        table.header(name) == header for name, header in headers.items() if header in (*_HEADERS, *_USUAL)
    ):
        headers = {name: table.header(name) for name in headers}
    cells = {header: _cells(table, op, name) for name, header in headers.items()}
    rows = zip(*cells.values(), strict=True)
    texts = [json.dumps(dict(zip(cells, row, strict=True)), separators=(",", ":")) for row in rows]
    return pd.Series(texts, table.frame.index, object)


def _header(table: Table, name: str) -> str:
    plain = column_name(name)
    if plain == "err_ratio" and "solidx" in table.frame:
        return plain
    return _SPELLINGS.get(plain.replace("_", ""), plain)


def _cells(table: Table, op: Op, name: str) -> list[str]:
    written = table.frame[name].astype(object).fillna("").map(str)
    if name == "libtype":
        return [cell.lower() for cell in written]
    values = as_written(table, name)
    with suppress(InputError):
        if name in op.problem.size_fields:
            values = sizes(table, name)
        elif name in NUMBERS and name not in op.declaration.config:
            values = trait_values(table, name)
        elif is_of_one_run(name) and name not in op.declaration.config:
            read = numbers(table, name)
            values = written.where(pd.to_numeric(written, errors="coerce") == read, read.dropna().map(repr))
    return ["" if pd.isna(value) else str(value) for value in values.tolist()]
