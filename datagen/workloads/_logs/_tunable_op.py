"""Reads the problems in PyTorch TunableOp's files, tuned or untuned."""

import re

from tilepick.datagen.readers.tunable_op import operand_types
from tilepick.datagen.workloads._blas import row_major, shared_dtype
from tilepick.datagen.workloads._logs._numbers import size
from tilepick.datagen.workloads.workload import Record
from tilepick.errors import InputError

MARK = re.compile(r"TunableOp_")
_RECORD = re.compile(
    r"TunableOp_(?P<types>\w{1,100})_[NT]{2}[\s\"',;|]+(?P<a>[nt])(?P<b>[nt])_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)"
    r"(?:_B_(?P<batch>\d+))?(?=_[a-z]|[\s\"',;|]|$)"
)


def parse(record: str) -> Record:
    if not (match := _RECORD.match(record)):
        raise InputError("it has no GEMM signature such as tn_4096_72_11008")
    m, n, k = (size(name, match[name]) for name in "mnk")
    operands = operand_types(match["types"])[:2]
    return Record(
        "gemm",
        row_major(m, n, k, match["a"] == "t", match["b"] == "t")
        | {
            "batch": size("batch", match["batch"] or "1"),
            "dtype": shared_dtype(operands[0], operands[-1]),
        },
    )
