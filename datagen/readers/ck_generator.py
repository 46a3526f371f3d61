"""Reads the JSON of CK's benchmark generator, whole or `_partial`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from tilepick.datagen.readers import Choices, Reader, Results
from tilepick.datagen.readers._ck import as_warm
from tilepick.datagen.readers._delimited import plain_text
from tilepick.datagen.readers._tables import Table
from tilepick.datagen.readers._text import read_head, read_text
from tilepick.datagen.readers.plain import table_results
from tilepick.errors import InputError
from tilepick.kernels.ck.output import stated_failure
from tilepick.kernels.runner import FAILURES
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

_KEYS = re.compile(r'"(?:kernel_config|benchmarks|problem_sizes)"\s*:')
_COLUMNS = ["kernel", "m", "n", "k", "batch", "avg_time_ms", "tflops", "status", "reason"]
# The generator's own messages. It says the last when a kernel refuses a problem, as the exit code is then 0.
_STATUSES = {"executable not found": "build_failed", "timeout": "timeout", "could not parse": "unsupported"}


class CkGeneratorJson:
    name = "CK generator JSON"
    order = 20
    op_name: str | None = "gemm"

    def recognises(self, path: Path) -> bool:
        return _KEYS.search(read_head(path)) is not None

    def read(self, path: Path, op: Op, variant: Variant, choices: Choices) -> Results:
        content = _load(path)
        whole = content if isinstance(content, dict) else {"results": content}
        try:
            defaults = zip(op.problem.variant_fields, variant, strict=True)
            stated = {name: (whole.get("metadata") or {}).get(name) or value for name, value in defaults}
            frame = pd.DataFrame(list(_rows(whole["results"])), columns=_COLUMNS)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path} is not laid out as CK's generator writes it ({type(error).__name__}: {error}); "
                "it needs results, each with benchmarks of m, n and k"
            ) from error
        if frame.empty:
            raise InputError(f"{path} holds no benchmarks; wait for the generator to finish a kernel")
        try:
            variant = tuple(op.problem.canonical(name, value) for name, value in stated.items())
        except InputError as error:
            raise InputError(f"{path}, metadata: {error}") from None
        return as_warm(table_results(Table(path, frame.set_axis(frame.index + 1)), op, variant, choices))


def _load(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}); copy it again") from error


def _rows(results: Any) -> Iterator[tuple[Any, ...]]:
    for entry in results:
        for run in entry["benchmarks"]:
            name = run.get("kernel_name") or entry["kernel_config"]["name"]
            values = [
                plain_text(name) if isinstance(name, str) else name,
                run["m"],
                run["n"],
                run["k"],
                run.get("batch", 1),
            ]
            values += [run.get("avg_time_ms"), run.get("tflops")]
            if any(isinstance(value, bool | list | dict) for value in values):
                raise TypeError(f"a size or time of {str(name)[:200]} is not a number")
            yield *values, *_outcome(run)


def _outcome(run: dict[str, Any]) -> tuple[str, str | None]:
    if str(run.get("is_valid", True)).lower() in ("true", "1"):
        if any(re.search("[1-9]", str(run.get(name))) for name in ("avg_time_ms", "tflops")):
            return "ok", None
        return "unsupported", "it is marked valid, but its time and TFLOPS are 0"
    error = str(run.get("error") or "").strip()
    status, _, reason = error.partition(": ")
    if status in FAILURES:  # as tilepick's own export writes it
        return status, reason
    if stated := stated_failure(error):
        return stated
    known = (status for words, status in _STATUSES.items() if words in error.lower())
    return next(known, "crashed" if error else "unsupported"), error or "it is marked invalid"


READER: Reader = CkGeneratorJson()
