"""Reads what aiter prints, inside vLLM or SGLang, when it looks a GEMM up."""

import re

from tilepick.datagen.workloads._logs._numbers import size
from tilepick.datagen.workloads.workload import Fields, Record
from tilepick.errors import InputError
from tilepick.features.names.aiter import dtype_in

MARK = re.compile(r"shape\s+is\s+[BM]\s*:")
# A size runs on through "7,168" or "7.5", so that those are refused and not cut short.
_SIZE = r"\s*:\s*([^\s,\"\\]+(?:,\d+)*)[\s,]*"
_SIZES = re.compile(rf"shape\s+is\s+(?:B{_SIZE})?M{_SIZE}N{_SIZE}K{_SIZE}")
_WEIGHTS, _DTYPE = (re.compile(rf"\b{name}\s*[:=]\s*['\"]?([\w.]*\w)") for name in ("q_dtype_w", "dtype"))


def parse(record: str) -> Record:
    if not (match := _SIZES.match(record)):
        raise InputError("it does not give M, N and K")
    fields: Fields = {name: size(name, text) for name, text in zip("mnk", match.groups()[1:], strict=True)}
    weights, plain = (
        found[1] if (found := pattern.search(record)) else None for pattern in (_WEIGHTS, _DTYPE)
    )
    # Where the operands are quantised, `dtype` is the output's. The table named bf16 holds fp16 problems too.
    table = dtype_in(record)
    dtype = weights or (plain or table if table in (None, "bf16") else table)
    return Record("gemm", fields | {"batch": size("batch", match[1] or "1"), "dtype": dtype})
