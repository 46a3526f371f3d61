"""Reads the line that cuBLASLt traces for each call. hipBLASLt's has the same form."""

import re
from typing import NamedTuple

from tilepick.datagen.workloads._blas import row_major, shared_dtype
from tilepick.datagen.workloads._logs._numbers import size
from tilepick.datagen.workloads.workload import Record
from tilepick.errors import InputError

# Higher log levels describe the same call again under [Api], and queries that run nothing.
MARK = re.compile(r"\[Trace\]\s*\[(?:cublasLt\w*Matmul|rocblaslt_matmul)\]")
_DESCRIPTOR = re.compile(r"\b([ABD]desc|computeDesc)=\[([^\[\]]*)\]")
_TYPES = {"R_16F": "fp16", "R_16BF": "bf16", "R_16B": "bf16", "R_32F": "fp32", "R_64F": "fp64"}
_TYPES |= {"R_8F_E4M3": "fp8", "R_8F_E5M2": "bf8", "R_4F_E2M1": "fp4", "R_8I": "int8"}


class _Matrix(NamedTuple):
    """Describes an operand as it enters the product, after any transpose."""

    rows: int
    columns: int
    by_row: bool
    batch: int
    dtype: str


def parse(record: str) -> Record:
    stated = {
        name: {key.lower(): value for key, _, value in (pair.partition("=") for pair in text.split())}
        for name, text in _DESCRIPTOR.findall(record)
    }
    if missing := [name for name in ("Adesc", "Bdesc", "Ddesc", "computeDesc") if name not in stated]:
        raise InputError(f"{missing[0]} is missing")
    a, b, d = (
        _matrix(stated[f"{name}desc"], stated["computeDesc"].get(f"trans{name.lower()}", "OP_N"))
        for name in "ABD"
    )
    if (a.rows, a.columns, b.columns) != (d.rows, b.rows, d.columns):
        raise InputError("the sizes of A, B and D do not agree")
    if d.by_row:
        fields = row_major(d.columns, d.rows, a.columns, not b.by_row, not a.by_row)
    else:
        fields = row_major(d.rows, d.columns, a.columns, a.by_row, b.by_row)
    return Record("gemm", fields | {"batch": d.batch, "dtype": shared_dtype(a.dtype, b.dtype)})


def _matrix(stated: dict[str, str], operation: str) -> _Matrix:
    """Read a matrix's descriptor, which leaves out whatever has its default value."""
    order, dtype = stated.get("order", "COL").removeprefix("ORDER_"), stated.get("type", "")
    if order not in ("COL", "ROW"):
        raise InputError(f"the order {order} is neither row- nor column-major")
    if operation not in ("OP_N", "OP_T", "OP_C"):
        raise InputError(f"a transpose is {operation!r}, not OP_N or OP_T")
    rows, columns = size("rows", stated.get("rows")), size("cols", stated.get("cols"))
    if transposed := operation != "OP_N":
        rows, columns = columns, rows
    batch = size("the batch count", stated.get("batchcount", stated.get("batch_count", "1")))
    dtype = _TYPES.get(dtype.removesuffix("_FNUZ"), dtype)
    return _Matrix(rows, columns, (order == "ROW") != transposed, batch, dtype)
