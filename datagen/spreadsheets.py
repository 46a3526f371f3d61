"""Writes CSV in which a spreadsheet finds no formula, and reads its cells back as they were."""

import csv
import re
from collections.abc import Iterable
from types import SimpleNamespace

# A leading apostrophe makes a cell text. What has some already gets one more, so that it can be undone.
_FORMULA = re.compile(r"'*(?:\s*[-=+@\uff0d\uff1d\uff0b\uff20]|[\t\r\n])")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def escaped(cell: str) -> str:
    """Returns the cell as a spreadsheet will leave it alone.

    >>> [escaped(cell) for cell in ("=SUM(A1)", "'=SUM(A1)", "-1e-05", "'tis")]
    ["'=SUM(A1)", "''=SUM(A1)", '-1e-05', "'tis"]
    """
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def unescaped(cell: str) -> str:
    return cell[1:] if escaped(cell[1:]) == cell else cell


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    # The writer quotes a carriage return only if its own lines end in one.
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n")
    writer.writerows(["" if cell is None else escaped(str(cell)) for cell in row] for row in rows)
    return "".join(f"{line[:-2]}\n" for line in lines)
