"""Cuts text into lines and cells, keeping the file's line numbers."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from tilepick.datagen.readers._text import COLOUR_CODE, read_lines, stream_lines
from tilepick.errors import InputError

_DELIMITERS = (",", ";", "\t", "|")
_HEADER_WITHIN_LINES = 50
# Python's strings take several times the memory of a frame's, so rows are converted a batch at a time.
_BATCH_ROWS = 50_000
# Comments and code fences. A spreadsheet's #DIV/0! is a value that went wrong, and must not hide its row.
_REMARK = re.compile(r"\s*(?:```|#(?!N/A\b|[A-Z/0]+[!?]))")
# Spaces that look like any other, and marks that cannot be seen.
_ODD_SPACES = dict.fromkeys(map(ord, "\u00a0\u2007\u2009\u202f\u3000"), " ")
_ODD_SPACES |= dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff"), "")

_IsRow = Callable[[int, str], bool]


def plain_text(text: str) -> str:
    """Spell text so that what looks the same is the same."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_ODD_SPACES)
    return text.strip()


def possible_headers(path: Path) -> Iterator[tuple[int, str, list[str]]]:
    """Yield the number and the cells of each line near the top, once for each delimiter."""
    for number, line in enumerate(islice(stream_lines(path), _HEADER_WITHIN_LINES), 1):
        if len(line) >= csv.field_size_limit():
            raise InputError(f"{path}, line {number}: too long for a header; is this a table?")
        line = COLOUR_CODE.sub("", line)
        for delimiter in _DELIMITERS:
            yield number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def cells_below(path: Path, header_line: int, delimiter: str, width: int) -> tuple[pd.DataFrame, list[int]]:
    """Return the cells below the header as text, indexed by line number, and the lines that may be remarks.

    Those start with a # that no space follows, and have a cell for each column.
    """
    hashed = []

    def is_row(number: int, line: str) -> bool:
        if re.match(r"\s*#[^ #]", line) and _cell_count(line, delimiter) == width:
            hashed.append(number)
            return True
        return False

    rows, batches = _rows(path, header_line, delimiter, width, is_row), []
    while True:
        batch = dict(islice(rows, _BATCH_ROWS))
        batches.append(pd.DataFrame(list(batch.values()), list(batch), range(width), dtype=str))
        if len(batch) < _BATCH_ROWS:
            return pd.concat(batches), hashed


def _cell_count(line: str, delimiter: str) -> int:
    """Count a line's cells, or return 0 if it is no whole row."""
    try:
        return len(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True)))
    except csv.Error:
        return 0


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines that are neither empty nor remarks, for a format that is not one table."""
    for number, line in enumerate(_without_remarks(path, read_lines(path), 1), 1):
        if plain := plain_text(line):
            yield number, plain


def _rows(
    path: Path, header_line: int, delimiter: str, width: int, is_row: _IsRow
) -> Iterator[tuple[int, list[str]]]:
    lines = _without_remarks(path, islice(read_lines(path), header_line, None), header_line + 1, is_row)
    # The empty line at the end is a row of its own, unless an open quote takes it in.
    reader = csv.reader(chain(lines, ["\n"]), delimiter=delimiter, skipinitialspace=True)
    number, last = header_line + 1, (0, [""])
    try:
        for cells in reader:
            if any(map(plain_text, cells[width:])):
                raise csv.Error("it has more values than the header; quote any that hold a delimiter")
            if cells:
                yield number, cells[:width] + [""] * (width - len(cells))
            last, number = (number, cells), header_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: {error}") from error
    if last[1]:
        raise InputError(f"{path}, line {last[0]}: a quoted value never ends; check the quotes")


def _without_remarks(
    path: Path, lines: Iterable[str], first_line: int, is_row: _IsRow = lambda *_: False
) -> Iterator[str]:
    """Turn each remark into an empty line, so that the other lines keep their numbers."""
    for number, line in enumerate(lines, first_line):
        if "\0" in line:
            raise InputError(f"{path}, line {number}: it holds a NUL byte; the file may be damaged")
        line = COLOUR_CODE.sub("", line).lstrip("\ufeff")
        yield "\n" if _REMARK.match(line) and not is_row(number, line) else line
