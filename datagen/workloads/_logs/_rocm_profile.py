"""Reads the profiles of rocBLAS and hipBLASLt: a YAML mapping for each distinct call, with its count."""

import re

from tilepick.datagen.workloads._blas import is_transposed, row_major, shared_dtype
from tilepick.datagen.workloads._logs._numbers import size
from tilepick.datagen.workloads.workload import Record
from tilepick.errors import InputError

MARK = re.compile(r"\{(?=[^{}]*?(?:rocblas_function|transA|call_count|function\W+matmul))")
_PAIR = re.compile(r"""[{,]\s*["']?(\w+)["']?\s*:\s*((?:[^,{}]|,(?=\d))*)""")
_GEMM = re.compile(
    r"matmul|(?:rocblas_)?(?P<type>[hsdcz]?)gemm(?:_batched|_strided_batched)?(?:_ex3?)?(?:_64)?"
)
_TYPES = {"h": "fp16", "s": "fp32", "d": "fp64", "c": "f32_c", "z": "f64_c"}


def parse(record: str) -> Record:
    mapping, closed, _ = record.partition("}")
    if not closed:
        raise InputError("it is cut short")
    stated = {key.lower(): value.strip().strip("\"'") for key, value in _PAIR.findall(mapping)}
    function = stated.get("rocblas_function") or stated.get("function", "matmul")
    if not (gemm := _GEMM.fullmatch(function)):
        raise InputError(f"{function!r} is not a GEMM")
    if stated.get("grouped_gemm", "0").lower() not in ("0", "false"):
        raise InputError("a grouped GEMM is not one problem")
    m, n, k = (size(name, stated.get(name.lower())) for name in "MNK")
    a, b = (is_transposed(name, stated.get(name.lower(), "")) for name in ("transA", "transB"))
    fields = row_major(m, n, k, a, b)
    if "batched" in function or function == "matmul":
        fields["batch"] = size("batch_count", stated.get("batch_count", "1"))
    types = [stated.get(name, _TYPES.get(gemm["type"] or "")) for name in ("a_type", "b_type")]
    if known := [name for name in types if name is not None]:
        fields["dtype"] = shared_dtype(known[0], known[-1])
    return Record("gemm", fields, size("call_count", stated.get("call_count", "1")))
