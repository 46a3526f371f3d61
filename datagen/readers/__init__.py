"""Reads other tools' measurements. Each module here reads one file format, and exposes it as `READER`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import pandas as pd

from tilepick.datagen.readers._headers import column_name as column_name
from tilepick.datagen.readers._roles import is_of_one_run as is_of_one_run
from tilepick.datagen.readers._roles import key_columns as key_columns
from tilepick.datagen.readers._tables import Table
from tilepick.datagen.readers._text import read_lines as read_lines
from tilepick.errors import InputError
from tilepick.ops.lookup import get_op
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant
from tilepick.plugins import modules


@dataclass(frozen=True)
class Choices:
    """Holds what the user says of a table's columns."""

    config: Sequence[str] = ()  # settings of the kernel, beyond those that the op declares
    where: Mapping[str, str] = field(default_factory=dict)  # the value of each row that is kept
    ignore: Sequence[str] = ()  # mean nothing, and may differ between repeats
    max_error: float | None = None  # above which a result is wrong
    top_k: bool = False  # whether each problem lists only its few fastest kernels
    chosen: frozenset[str] = frozenset()  # variant fields that the user gave, and did not leave to a default
    whole: frozenset[str] = frozenset()  # settings that the data folder holds as integers, so that 64.0 is 64


@dataclass
class Results:
    """Holds the measurements that were read from one file.

    `rows` has `kernel`, each field of the op's problem, `status`, `reason` and `time_us` (NaN for a failure),
    and may have `traits` and `original` (JSON text), `cache`, `timing_method`, `suspect` and `arch`.
    Rows that come from a `table` share its index. Its `spare` columns, which the reader had no use for,
    become traits or tell rows apart.
    """

    op: Op
    rows: pd.DataFrame
    skipped: Counter[str] = field(default_factory=Counter)  # rows, by the reason they were left out
    notes: list[str] = field(default_factory=list)
    table: Table | None = None
    spare: list[str] = field(default_factory=list)
    format: str = ""  # the name of its reader

    def leave_out(self, rows: pd.Series, why: str) -> None:
        """Drop and count the rows under a mask, which may still cover rows that were left out before."""
        gone = rows.fillna(False).astype(bool).reindex(self.rows.index, fill_value=False)
        if gone.any():
            self.skipped[why] += int(gone.sum())
            self.rows = self.rows[~gone]
            if self.table:
                self.table.frame = self.table.frame.loc[self.rows.index]


class Reader(Protocol):
    name: str
    # Readers are asked in rising order, so a special format comes before a general one.
    order: int
    # The built-in op that the format holds, or None if it may hold any.
    op_name: str | None

    def recognises(self, path: Path) -> bool: ...

    def read(self, path: Path, op: Op, variant: Variant, choices: Choices) -> Results:
        """Read a file's measurements of `op`. `variant` applies where the file does not say."""


def read_results(path: Path, op: Op, variant: Variant, choices: Choices = Choices()) -> Results:
    """Read a file in whichever format it has. One that holds another built-in op is read as that op."""
    if not path.is_file():
        raise InputError(f"{path} is not a file; check the path")
    readers: list[Reader] = sorted((module.READER for module in modules(__name__)), key=lambda r: r.order)
    # A declared op says what the columns mean, so no format's own op overrides it.
    reader = next(r for r in readers if not (op.is_declared and r.op_name) and r.recognises(path))
    held = get_op(reader.op_name) if reader.op_name else op
    if held != op:
        variant, choices = held.default_variant, replace(choices, chosen=frozenset())
    results = reader.read(path, held, variant, choices)
    results.format = reader.name
    return results
