"""Reads the GEMM CSV of CK's Python driver."""

from pathlib import Path

from tilepick.datagen.readers import Choices, Reader, Results
from tilepick.datagen.readers._ck import as_warm, name_split_k
from tilepick.datagen.readers._settings import as_written
from tilepick.datagen.readers._tables import names_columns, read_table
from tilepick.datagen.readers.plain import table_results
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

# `device` is the index of a GPU within one host.
_NOT_TRAITS = ["problem_idx", "device", "non_zero", "max_rel"]


class CkDriverCsv:
    name = "CK driver CSV"
    order = 30
    op_name: str | None = "gemm"

    def recognises(self, path: Path) -> bool:
        return names_columns(path, "kernel", "problem_idx", "non_zero")

    def read(self, path: Path, op: Op, variant: Variant, choices: Choices) -> Results:
        table = read_table(path, op)
        name_split_k(table)
        if "non_zero" in table.frame:
            # Without --verify, this is the driver's only check: the inputs never multiply to all zeros.
            blank = as_written(table, "non_zero") == 0
            table.frame = table.frame.assign(
                status=blank.map({True: "wrong", False: None}),
                reason=blank.map({True: "its output is all zero"}),
            )
        table.frame = table.frame.drop(columns=_NOT_TRAITS, errors="ignore")
        return as_warm(table_results(table, op, variant, choices))


READER: Reader = CkDriverCsv()
