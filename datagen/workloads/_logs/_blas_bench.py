"""Reads the rocblas-bench and hipblaslt-bench commands that those libraries log for each call."""

import re

from tilepick.datagen.workloads._blas import is_transposed, row_major, shared_dtype
from tilepick.datagen.workloads._logs._numbers import size
from tilepick.datagen.workloads.workload import Record
from tilepick.errors import InputError

MARK = re.compile(r"(?:rocblas|hipblaslt)-bench(?:\.exe)?(?=\s+-)")
_FLAG = re.compile(r"(?<!\S)--?([A-Za-z]\w*)(?:(?:=|\s+)(?!--?[A-Za-z])(\S+))?")
_GEMM = re.compile(r"matmul|gemm(?:_batched|_strided_batched)?(?:_ex3?)?")
# The flags that are read, under each of their names.
_NAMES = {name: name for name in ("m", "n", "k", "a_type", "b_type", "transA", "transB", "grouped_gemm")}
_NAMES |= {"sizem": "m", "sizen": "n", "sizek": "k", "transposeA": "transA", "transposeB": "transB"}
_NAMES |= {"f": "function", "function": "function", "r": "precision", "precision": "precision"}
_NAMES |= {"batch": "batch", "batch_count": "batch"}
_PRECISIONS = {"h": "fp16", "s": "fp32", "d": "fp64"}


def parse(record: str) -> Record:
    flags = _flags(record)
    function = flags.get("function", "gemm")
    if not _GEMM.fullmatch(function):
        raise InputError(f"{function!r} is not a GEMM")
    if "grouped_gemm" in flags:
        raise InputError("a grouped GEMM is not one problem")
    m, n, k = (size(f"-{name}", flags.get(name)) for name in "mnk")
    # Both programs default to N.
    fields = row_major(m, n, k, *(is_transposed(name, flags.get(name, "N")) for name in ("transA", "transB")))
    # rocblas-bench accepts a batch count for any function, but only the batched ones use it.
    if "batched" in function or record.startswith("hipblaslt"):
        fields["batch"] = size("the batch count", flags.get("batch", "1"))
    precision = flags.get("precision")
    a, b = (flags.get(name, precision) for name in ("a_type", "b_type"))
    if types := [_PRECISIONS.get(name, name) for name in (a, b) if name is not None]:
        fields["dtype"] = shared_dtype(types[0], types[-1])
    return Record("gemm", fields)


def _flags(record: str) -> dict[str, str]:
    flags: dict[str, str] = {}
    for flag, text in _FLAG.findall(record):
        value = text.strip("\"';")
        if (name := _NAMES.get(flag)) and flags.setdefault(name, value) != value:
            raise InputError(f"{flag} is given twice, with different values")
    return flags
