"""A tuned table as aiter loads it, and the look-ups that its rows serve."""

import csv
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tilepick.datagen.readers import column_name, key_columns, read_lines
from tilepick.datagen.spreadsheets import csv_text, unescaped
from tilepick.devices.capabilities import bare_arch
from tilepick.devices.description import Device
from tilepick.errors import InputError
from tilepick.integrations.aiter.families import A8W8, Family
from tilepick.integrations.aiter.padding import (
    WIDEST_NARROW_N,
    Padding,
    padded,
    padded_in_a8w8_module,
    reach,
)

# Cells are kept as text, so that they are written back as they were read.
Row = dict[str, str]

_FLAGS = ("bias", "scaleAB", "bpreshuffle")
_KNOWN_CONDITIONS = ("dtype", "outdtype", "q_dtype_w", *_FLAGS)
# What aiter takes a row's architecture to be in a table that has only `cu_num`.
_ARCH_BY_UNITS = {80: "gfx942", 304: "gfx942", 256: "gfx950"}


class Card(NamedTuple):
    """aiter tells cards apart by these two alone."""

    arch: str
    units: int

    @classmethod
    def of(cls, device: Device) -> "Card":
        return cls(bare_arch(device.arch), device.compute_units)

    def distance_to(self, other: "Card") -> tuple[bool, int]:
        return other.arch != self.arch, abs(other.units - self.units)

    def __str__(self) -> str:
        return f"{self.arch} with {self.units} CUs"


class Line(NamedTuple):
    """A line is all of a row's key but M: one layer on one card."""

    card: Card
    n: int
    k: int
    conditions: tuple[tuple[str, str], ...] = ()  # further columns of the key, such as `bias`

    @property
    def layer(self) -> tuple[int, int]:
        return self.n, self.k

    @property
    def is_wide(self) -> bool:
        return self.n > WIDEST_NARROW_N


class Key(NamedTuple):
    line: Line
    m: int


class Table:
    """A table holds at most one row for a key. `card` stands in where it has no column for the card."""

    def __init__(self, family: Family | None, columns: Sequence[str], card: Card) -> None:
        self.family, self.columns, self.card = family, list(columns), card
        in_key = key_columns(map(column_name, columns))
        conditions = {*_KNOWN_CONDITIONS, *(name for name in columns if column_name(name) in in_key)} - {
            *"MNK"
        }
        self.conditions = [name for name in columns if name in conditions]
        self.rows: dict[Key, Row] = {}
        self._lines: dict[Line, dict[int, Row]] = defaultdict(dict)
        # The a8w8 module has the table compiled in, without its dtypes. Python passes it only splitK.
        self._compiled: dict[Line, dict[int, Row]] = defaultdict(dict)

    @classmethod
    def merged(
        cls, family: Family | None, files: Sequence[tuple[list[str], list[Row]]], card: Card
    ) -> "Table":
        """Merge files as aiter does: with the columns of all, and the fastest row of each key."""
        columns = dict.fromkeys(name for header, _ in files for name in header)
        table = cls(family, sorted(columns, key=lambda name: name != "gfx"), card)
        for _, rows in files:
            for row in map(table.completed, rows):
                key = table.key_of(row)
                if key not in table.rows or time_of(row) < time_of(table.rows[key]):
                    table.put(key, row)
        return table

    def copy(self) -> "Table":
        table = Table(self.family, self.columns, self.card)
        for key, row in self.rows.items():
            table.put(key, row)
        return table

    def completed(self, row: Row) -> Row:
        """Give a row this table's columns, filling those that it lacks as aiter's merge does."""
        card = self._card_of(row)
        usual = {"gfx": card.arch, "cu_num": str(card.units)}
        return {
            name: row.get(name, usual.get(name, "False" if name in _FLAGS else "0")) for name in self.columns
        }

    def key_of(self, row: Mapping[str, str]) -> Key:
        conditions = tuple((name, _spelt(name, row[name])) for name in self.conditions)
        return Key(Line(self._card_of(row), whole(row["N"]), whole(row["K"]), conditions), whole(row["M"]))

    def _card_of(self, row: Mapping[str, str]) -> Card:
        units = whole(row["cu_num"]) if "cu_num" in row else self.card.units
        usual = self.card.arch if units == self.card.units else _ARCH_BY_UNITS.get(units, self.card.arch)
        return Card(row.get("gfx", usual), units)

    def put(self, key: Key, row: Row) -> None:
        self.rows[key] = self._lines[key.line][key.m] = row
        if self.family == A8W8:
            self._compiled[key.line._replace(conditions=())][key.m] = row

    def _look_ups(self, line: Line) -> Iterator[tuple[Padding, Mapping[int, Row]]]:
        yield padded, self._lines[line]
        if self.family == A8W8:
            yield padded_in_a8w8_module, self._compiled[line._replace(conditions=())]

    def serving(self, key: Key) -> Row | None:
        """Return the row that aiter finds for a problem, or None if it falls back on its default."""
        for padding, rows in self._look_ups(key.line):
            for m in padding(key.m, key.line.is_wide):
                if m in rows:
                    return rows[m]
        return None

    def sharing_kernel(self, key: Key) -> Row | None:
        """Return the row of another dtype whose kernel aiter cannot tell from that of a row at `key`."""
        return self._compiled[key.line._replace(conditions=())].get(key.m)

    def would_change(self, key: Key) -> bool:
        """Say whether a row at `key` would change the look-up of any problem that the table serves."""
        line = key.line
        for padding, rows in self._look_ups(line):
            for m in reach(padding, key.m, line.is_wide) if self._has_rows(line) else ():
                tried = padding(m, line.is_wide)
                is_reached = not any(earlier in rows for earlier in tried[: tried.index(key.m)])
                if is_reached and self.serving(Key(line, m)):
                    return True
        return False

    def _has_rows(self, line: Line) -> bool:
        return any(rows for _, rows in self._look_ups(line))

    def span(self, key: Key) -> tuple[int, int]:
        """Return the least and the greatest M that a row at `key` may be asked to run."""
        reaches = [reach(padding, key.m, key.line.is_wide) for padding, _ in self._look_ups(key.line)]
        return min(each[0] for each in reaches), max(each[-1] for each in reaches)

    def text(self) -> str:
        return csv_text([self.columns, *(map(row.get, self.columns) for row in self.rows.values())])


def read_table(family: Family | None, paths: Iterable[Path], card: Card) -> Table:
    return Table.merged(family, list(map(read_file, paths)), card)


def read_file(path: Path) -> tuple[list[str], list[Row]]:
    """Return the header and the rows of a tuned table, which must be one that aiter could load."""
    reader = csv.DictReader(filter(str.strip, read_lines(path)), restval="")
    try:
        header, rows = list(reader.fieldnames or ()), list(reader)
    except csv.Error as error:
        raise InputError(f"{path} is not one of aiter's tuned tables ({error})") from None
    if not {"M", "N", "K"} <= set(header) or not {"kernelId", "solidx", "kernelName"} & set(header):
        raise InputError(
            f"{path} is not one of aiter's tuned tables, whose first line has M,N,K and a kernel"
        )
    numbers = [name for name in ("M", "N", "K", "cu_num") if name in header]
    for number, row in enumerate(rows, 1):
        if None in row:
            raise InputError(f"{path}, row {number}: it has more values than the header; correct it")
        for name in numbers:
            if whole(row[name]) < 1:
                raise InputError(
                    f"{path}, row {number}: {name} is {row[name][:40]!r}, not a size; correct it"
                )
    return header, [{name: unescaped(cell) for name, cell in row.items()} for row in rows]


@cache
def whole(cell: str) -> int:
    """Return a cell's whole number, which pandas may have written as a float, or -1 if it has none."""
    number = number_in(cell)
    return int(number) if number % 1 == 0 and abs(number) < 2**31 else -1


def number_in(cell: str) -> float:
    """Return a cell's number, or NaN."""
    try:
        return float(cell)
    except ValueError:
        return math.nan


def time_of(row: Row) -> float:
    """Return a row's time in microseconds, or infinity if it has none."""
    time = number_in(row.get("us", ""))
    return math.inf if math.isnan(time) else time


def is_predicted(row: Row) -> bool:
    return row.get("us") == ""


def _spelt(name: str, cell: str) -> str:
    return str(cell.strip().lower() in ("true", "1")) if name in _FLAGS else cell
