"""Reads the results of PyTorch's TunableOp: a line for each GEMM, with the solution that won and its time."""

import csv
import re
from pathlib import Path
from typing import Any

import pandas as pd

from tilepick.datagen.readers import Choices, Reader, Results
from tilepick.datagen.readers._delimited import numbered_lines
from tilepick.datagen.readers._tables import Table
from tilepick.datagen.readers._text import read_head
from tilepick.datagen.readers.plain import table_results
from tilepick.dtypes import DTYPE_SPELLINGS
from tilepick.errors import InputError
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

_START = re.compile(r"^\W*\w*Gemm\w*TunableOp_\w+[\"' ]*([,;\t|])", re.MULTILINE)
_ROUTINE = re.compile(r"(?P<routine>\w+?)TunableOp_(?P<types>[\w:<>]+)_[NT]{2}")
_SIGNATURE = re.compile(
    r"(?P<trans_a>[nt])(?P<trans_b>[nt])_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_B_(?P<batch>\d+))?"
    r"(?:_ld_(?P<lda>\d+)_(?P<ldb>\d+)_(?P<ldc>\d+))?(?:_(?P<scaled_by>[a-z]\w*))?"
)
_BIAS = re.compile(r"bias_(?!None)")
_TYPE = re.compile(r"Float8_[^_]+|Float4_e2m1fn_x2|[^_]+")


class TunableOpResults:
    name = "TunableOp results"
    order = 30
    op_name: str | None = "gemm"

    def recognises(self, path: Path) -> bool:
        return bool(_START.search(read_head(path)))

    def read(self, path: Path, op: Op, variant: Variant, choices: Choices) -> Results:
        start = _START.search(read_head(path))
        assert start
        table, records, arch = Table(path, pd.DataFrame(), start[1]), {}, None
        for number, line in numbered_lines(path):
            if "TunableOp_" in line or "GCN_ARCH_NAME" in line:
                cells = [cell.strip(" '") for cell in next(csv.reader([line[:10_000]], delimiter=start[1]))]
                if "TunableOp_" in line:
                    records[number] = _record(table, number, list(filter(None, cells))) | {"gfx": arch}
                else:
                    arch = next((cell for cell in cells if cell.startswith("gfx")), None)
        if not records:
            raise InputError(f"{path} holds no result of TunableOp")
        table.frame = pd.DataFrame.from_dict(records, orient="index")
        for name in sorted(set(table.frame["a_type"]) | set(table.frame["b_type"])):
            if name.lower() not in DTYPE_SPELLINGS:
                is_of_it = table.frame[["a_type", "b_type"]].eq(name).any(axis="columns")
                table.leave_out(is_of_it, f"there is no dtype for {name[:40]}")
        return table_results(table, op, variant, choices)


def operand_types(text: str) -> list[str]:
    """Split a routine's types. A scaled GEMM lists those of A, B and C; the others list one for all."""
    return _TYPE.findall(text) or [text]


def _record(table: Table, line: int, cells: list[str]) -> dict[str, Any]:
    if len(cells) < 4:
        raise table.error(line, "it has no solution and time; an untuned file is for `tilepick shapes`")
    routine, signature = _ROUTINE.fullmatch(cells[0]), _SIGNATURE.fullmatch(cells[1])
    if not (routine and signature):
        raise table.error(line, "it has no GEMM signature such as tn_4096_72_11008; mend or remove it")
    if len(cells) > 4 and cells[4][0].isdigit():
        raise table.error(line, "it has a value after its time; quote any that holds a delimiter")
    types = operand_types(routine["types"])
    return signature.groupdict() | {
        "batch": signature["batch"] or "1",
        "routine": routine["routine"].removesuffix("StridedBatched"),
        "a_type": types[0],
        "b_type": types[:2][-1],
        "c_type": types[-1],
        "bias": "AndBias" in routine["routine"] or bool(_BIAS.search(signature["scaled_by"] or "")) or None,
        "kernel": cells[2],
        "time_ms": cells[3],
    }


READER: Reader = TunableOpResults()
