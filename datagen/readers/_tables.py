"""Opens a table, CSV or parquet, as people save it, and gives its columns one spelling."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tilepick.datagen.readers._delimited import cells_below, plain_text, possible_headers
from tilepick.datagen.readers._headers import column_name, column_names, letters, spelling
from tilepick.datagen.readers._text import read_head
from tilepick.errors import InputError, unknown
from tilepick.ops.op import Op

# The last three come of damage to what pandas notes in the footer.
_PARQUET_ERRORS = (pa.ArrowException, OSError, ValueError, LookupError, TypeError)
_MOST_COLUMNS, _LONGEST_MESSAGE = 1000, 400
_SUMMARY = r"(?i)(?:(?:grand )?totals?|sum|average|mean|geomean):?"


@dataclass
class Table:
    """Holds a file's cells, indexed by line number (for parquet, row number). An empty cell is NaN."""

    path: Path
    frame: pd.DataFrame
    delimiter: str | None = None
    headers: dict[str, str] = field(default_factory=dict)  # each column's name in the file
    skipped: Counter[str] = field(default_factory=Counter)  # rows, by the reason they were left out
    notes: list[str] = field(default_factory=list)
    keys: Sequence[str] = ()  # columns that the format makes part of the problem, whatever they are called
    declared: set[str] = field(default_factory=set)  # columns that the user has given a meaning
    used: set[str] = field(default_factory=set)  # columns whose content has gone into another
    settings: dict[str, pd.Series] = field(default_factory=dict)  # the kernels' own, as they were written

    @property
    def unit(self) -> str:
        return "line" if self.delimiter else "row"

    def header(self, name: str) -> str:
        return self.headers.get(name, name)

    def get(self, header: str) -> str | None:
        """Return the column that a user means by `header`, if there is one."""
        exact = (name for name, written in self.headers.items() if written == header)
        alike = (name for name in self.frame if letters(name) == letters(header))
        names = (*exact, header, spelling(header), column_name(header), *alike)
        return next((name for name in names if name in self.frame), None)

    def find(self, header: str) -> str:
        if (name := self.get(header)) is None:
            raise InputError(f"{self.path}: {unknown('column', header, map(self.header, self.frame))}")
        return name

    def leave_out(self, rows: pd.Series, why: str) -> None:
        self.skipped[why] += int(rows.sum())
        self.frame = self.frame[~rows]
        if self.frame.empty:
            raise InputError(f"{self.path} has no usable row ({'; '.join(+self.skipped)})")

    def error(self, where: Any, message: str) -> InputError:
        if len(message) > _LONGEST_MESSAGE:  # it quotes a cell
            message = f"{message[: _LONGEST_MESSAGE // 2]}...{message[-_LONGEST_MESSAGE // 2 :]}"
        return InputError(f"{self.path}, {self.unit} {where}: {message}")


def required_columns(op: Op) -> list[str]:
    problem: Any = op.problem
    needed = [field.name for field in fields(problem) if field.default is MISSING]
    return [name for name in needed if name in problem.size_fields]


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def has_header(path: Path, op: Op) -> bool:
    try:
        _find_header(path, op)
    except InputError:
        return False
    return True


def names_columns(path: Path, *columns: str) -> bool:
    """Tell whether a line near the top names all the columns, however it spells and parts them."""
    lines = [" ".join(_parquet_columns(path))] if is_parquet(path) else read_head(path).splitlines()[:50]
    return any(all(letters(name) in line for name in columns) for line in map(letters, lines))


def _parquet_columns(path: Path) -> list[str]:
    """Return no names for a damaged file, which the reader of last resort then refuses."""
    try:
        return pq.read_schema(path).names
    except _PARQUET_ERRORS:
        return []


def read_table(path: Path, op: Op, named: Collection[str] = ()) -> Table:
    """Read a table of `op`. The `named` headers are those that the user has given another meaning."""
    required = required_columns(op)
    table = _read_parquet(path, op, named) if is_parquet(path) else _read_text(path, op, named)
    frame = table.frame
    if missing := [name for name in required if name not in frame.columns]:
        raise InputError(f"{path} has no column {', '.join(missing)}; a table needs {', '.join(required)}")
    frame = frame.loc[:, frame.columns != ""]
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{path} has two columns that both mean {twice}; remove one")
    declared = map(
        letters, (*op.declaration.config, *(op.declaration.variants if op.is_declared else ()), *named)
    )
    table.frame = _without_summaries(frame.dropna(how="all"), required, set(declared))
    if table.frame.empty:
        raise InputError(f"{path} has a header but no rows")
    return table


def _without_summaries(frame: pd.DataFrame, sizes: list[str], declared: Collection[str]) -> pd.DataFrame:
    """Drop the totals below the data, which would pass for one more kernel on one more problem."""
    while len(frame) > 1 and frame.iloc[-1].astype(str).str.fullmatch(_SUMMARY).any():
        labelled = frame.iloc[-1].astype(str).str.fullmatch(_SUMMARY, na=False)
        # A word that other rows share, such as a reduction named "sum", is data.
        if any(frame.iloc[:-1][name].eq(frame.iloc[-1][name]).any() for name in frame.columns[labelled]):
            break
        # So is a declared column's word on a problem that other rows have.
        is_declared = all(letters(name) in declared for name in frame.columns[labelled])
        if (
            is_declared
            and frame.duplicated(sizes).iloc[-1]
            and frame.iloc[-1].count() >= frame.iloc[-2].count()
        ):
            break
        frame = frame.iloc[:-1]
    return frame


def _read_parquet(path: Path, op: Op, named: Collection[str]) -> Table:
    try:
        # As floats, whole numbers beside a null would be rounded.
        frame = pq.read_table(path).to_pandas(integer_object_nulls=True)
    except _PARQUET_ERRORS as error:
        raise InputError(f"{path} is a damaged parquet file ({error}); write it again") from error
    _require_few_columns(path, len(frame.columns))
    frame = frame.reset_index(drop=not any(frame.index.names))
    names = column_names(frame.columns, op, named)
    headers = dict(zip(names, map(str, frame.columns), strict=True))
    frame = frame.set_axis(names, axis="columns").apply(_tidied)
    return Table(path, frame.set_axis(frame.index + 1), headers=headers)


def _tidied(column: pd.Series) -> pd.Series:
    """Strip the spaces around text, and put NaN where nothing is left."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.dtype == object and pd.api.types.infer_dtype(column) in ("mixed", "unknown-array"):
        # Parquet has lists, and a tile may be one.
        column = column.map(lambda cell: str(cell.tolist() if hasattr(cell, "tolist") else cell), "ignore")
    if pd.api.types.infer_dtype(column) != "string":
        return column
    if odd := {cell: plain for cell in column.dropna().unique() if (plain := plain_text(cell)) != cell}:
        column = column.map(odd).fillna(column)
    return column.where(column != "")


def _read_text(path: Path, op: Op, named: Collection[str]) -> Table:
    line, delimiter, headers = _find_header(path, op)
    _require_few_columns(path, len(headers))
    frame, hashed = cells_below(path, line, delimiter, len(headers))
    frame = frame.apply(_tidied)
    names = column_names(headers, op, named)
    # The header comes again where files were joined.
    first = names.index(required_columns(op)[0])
    repeats = frame[first].astype(str).str.lower() == headers[first].lower()
    table = Table(path, frame[~repeats], delimiter, dict(zip(names, headers, strict=True)))
    if hashed:
        _drop_remarks(table, hashed, names, op)
    for number, *cells in (
        frame[repeats & ~frame.index.isin(hashed)].fillna("").drop_duplicates().itertuples()
    ):
        if list(filter(None, column_names(cells, op, named))) != list(filter(None, names)):
            raise table.error(number, f"this header differs from that on line {line}; part the file here")
    table.frame.columns = pd.Index(names)
    return table


def _drop_remarks(table: Table, hashed: list[int], names: list[str], op: Op) -> None:
    """Tell rows whose first cell starts with # from remarks, and from rows that were commented out."""
    frame = table.frame
    is_hashed, size = frame.index.isin(hashed), frame[names.index(required_columns(op)[0])]
    has_size = size.str.contains(r"\d", na=False)
    cells, others = frame[0][is_hashed & has_size], frame[0][~is_hashed & has_size].dropna()
    is_size = names[0] in op.problem.size_fields
    # Nobody comments out every row.
    if others.empty and not is_size:
        table.frame = frame[~is_hashed | has_size]
        return
    if not (is_size or (known := cells.str[1:].isin(others)).all()):
        line = (~known).idxmax()
        remedy = "quote that cell if it is a row, or else put a space after the #"
        raise table.error(line, f"it starts with {cells[line]!r}, and may be a remark or a row; {remedy}")
    table.skipped["commented out"] += len(cells)
    table.frame = frame[~is_hashed]


def _find_header(path: Path, op: Op) -> tuple[int, str, list[str]]:
    required = lacking = required_columns(op)
    for number, delimiter, cells in possible_headers(path):
        names = column_names(cells, op)
        lacking = min(lacking, [name for name in required if name not in names], key=len)
        if not lacking:
            return number, delimiter, [plain_text(cell) for cell in cells]
    closest = f"; the closest lacks {', '.join(lacking)}" if lacking != required else ""
    raise InputError(f"{path} has no header with the columns {', '.join(required)} near its top{closest}")


def _require_few_columns(path: Path, count: int) -> None:
    if count > _MOST_COLUMNS:
        raise InputError(f"{path} has over {_MOST_COLUMNS} columns; remove those not needed")
