"""Reads what hipblaslt-bench prints. Its tuning file is a plain table in BLAS terms."""

import re
from pathlib import Path

import pandas as pd

from tilepick.datagen.readers import Choices, Reader, Results
from tilepick.datagen.readers._delimited import numbered_lines
from tilepick.datagen.readers._headers import column_name, column_names
from tilepick.datagen.readers._tables import Table
from tilepick.datagen.readers._text import read_head
from tilepick.datagen.readers.plain import table_results
from tilepick.errors import InputError
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

# A result's header is numbered. Older releases leave out the colon, and the number of the winner's.
_NUMBERED, _HEADER = re.compile(r"\[\d+\]:?\s*transA,"), re.compile(r"\b(transA,.*)")
_DETAIL = re.compile(r"\s*--(Solution index|Solution name|kernel name):\s*(\S.*)")
_DEVICE = re.compile(r"\s*Device ID \d+ :.*\b(gfx\w+)")


class HipblasltOutput:
    name = "hipblaslt-bench output"
    order = 30
    op_name: str | None = "gemm"

    def recognises(self, path: Path) -> bool:
        return bool(_NUMBERED.search(read_head(path)))

    def read(self, path: Path, op: Op, variant: Variant, choices: Choices) -> Results:
        table = Table(path, pd.DataFrame(), ",")
        frame = pd.DataFrame.from_dict(_records(table, op), orient="index")
        if missing := [name for name in ("m", "n", "k") if name not in frame]:
            raise InputError(f"{path} has no result with {', '.join(missing)}; is it cut short?")
        if "solution_index" not in frame:
            raise InputError(f"{path} names no solution; run hipblaslt-bench with --print_kernel_info")
        # Several solutions may launch one kernel in different ways, so the solution's name is the better.
        names = frame.reindex(columns=["solution_name", "kernel"]).astype(object)
        table.frame = frame.drop(columns="solution_name", errors="ignore").assign(
            kernel=names["solution_name"].fillna(names["kernel"])
        )
        table.leave_out(frame["solution_index"].isna(), "no solution is named")
        return table_results(table, op, variant, choices)


def _records(table: Table, op: Op) -> dict[int, dict[str, str | None]]:
    """Return the results by line. Each is a header, a row, and lines that name its solution."""
    records: dict[int, dict[str, str | None]] = {}
    record: dict[str, str | None] = {}
    names, arch, repeated = list[str](), None, False
    for number, line in numbered_lines(table.path):
        if header := _HEADER.search(line):
            names = column_names(header[1].split(","), op)
        elif names:
            cells = [cell.strip() or None for cell in line.split(",")]
            if len(cells) != len(names):
                raise table.error(
                    number, f"it has {len(cells)} values for {len(names)} columns; mend or remove it"
                )
            # The winner may be the only one whose solution is named.
            repeated &= bool(record.get("solution_index"))
            record = {name: cell for name, cell in zip(names, cells, strict=True) if name} | {"gfx": arch}
            records |= {} if repeated else {number: record}
            names, repeated = [], False
        elif detail := _DETAIL.match(line):
            record[column_name(detail[1])] = detail[2].strip()
        elif device := _DEVICE.match(line):
            arch = device[1]
        # "Winner:" repeats the best result.
        repeated |= line.strip().startswith("Winner")
    return records


READER: Reader = HipblasltOutput()
