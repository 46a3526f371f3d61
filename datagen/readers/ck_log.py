"""Reads a log of tile-engine runs, with its `Shape` headings and JSON blocks. It may be gigabytes long."""

import re
from array import array
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tilepick.datagen.readers import Choices, Reader, Results
from tilepick.datagen.readers._ck import as_warm
from tilepick.datagen.readers._text import read_head, stream_chunks
from tilepick.errors import InputError
from tilepick.features.split_k import with_split_k
from tilepick.kernels.ck import output
from tilepick.ops.gemm.problem import Gemm
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

_CHUNK = 1 << 20
_HEADING = r"Shape\s+\d+:\s*M=(?P<m>\d+)\s+N=(?P<n>\d+)\s+K=(?P<k>\d+)"
_EVENT = re.compile(
    rf"{output.BLOCK_START}"
    rf"|{_HEADING}(?:[ \t]+dtype=(?P<dtype>\w+))?(?:[ \t]+layout=(?P<layout>\w+))?"
    rf"|{output.WRONG_RESULT}, skip kernel: *(?P<wrong>\w+)"
    r"|Benchmark failed: (?P<failure>.*)"
)
_SIGNATURE = re.compile(rf'{_HEADING}|"perf_result"\s*:')


class CkLog:
    name = "CK benchmark log"
    order = 25
    op_name: str | None = "gemm"

    def recognises(self, path: Path) -> bool:
        # A build's output may come first.
        return _SIGNATURE.search(read_head(path, 4 * _CHUNK)) is not None

    def read(self, path: Path, op: Op, variant: Variant, choices: Choices) -> Results:
        log = _Log(variant)
        log.scan(stream_chunks(path, _CHUNK))
        return as_warm(log.results(op))


class _Log:
    """Collects a log's rows as three numbers each, which keeps a million of them small."""

    def __init__(self, variant: Variant) -> None:
        self._defaults = dict(zip(Gemm.variant_fields, variant, strict=True))
        self._heading: dict[str, Any] = {}
        self._skipped: Counter[str] = Counter()
        self._kernels: dict[str, int] = {}
        self._problems: dict[Gemm, int] = {}
        self._kernel_codes, self._problem_codes, self._times = array("i"), array("i"), array("d")
        # Thousands of blocks in a row state the same problem, so what follows from it is kept.
        self._stated: object = None
        self._problem_code, self._unit_times, self._split_k = 0, (0.0, 0.0), 1

    def scan(self, chunks: Iterator[str]) -> None:
        text = ""
        while True:
            chunk = next(chunks, "")
            text += chunk
            # What starts near the end of a chunk may finish in the next.
            limit, position = len(text) - (output.LONGEST_BLOCK if chunk else 0), 0
            while (event := _EVENT.search(text, position)) and event.start() < limit:
                position = self._take(event, text)
            if not chunk:
                return
            text = text[max(position, limit) :]

    def _take(self, event: re.Match[str], text: str) -> int:
        """Record one event, and return where to read on."""
        if event.lastgroup is None:
            return self._take_block(event, text)
        if event["m"]:
            self._heading = {name: event[name] for name in ("m", "n", "k", "dtype", "layout") if event[name]}
            self._stated = None
        elif event["wrong"]:
            self._add(event["wrong"], {}, None)
        elif "Empty instances" not in event["failure"]:  # which follows a wrong result
            self._skipped["a failed run that does not name its kernel"] += 1
        return event.end()

    def _take_block(self, event: re.Match[str], text: str) -> int:
        found = output.block_at(text, event.start())
        if found is None:
            self._skipped["a JSON block that is cut short or damaged"] += 1
            return event.end()
        block, end = found
        self._add(block.get("name"), block.get("problem") or {}, block["perf_result"])
        return end

    def _add(self, name: object, stated: Any, figures: dict[str, Any] | None) -> None:
        """Record one run. A run without figures gave a wrong result."""
        if not isinstance(name, str) or not (name := name.strip("{} \n")):
            self._skipped["a result with no kernel name"] += 1
        elif stated != self._stated and not self._adopt(stated):
            self._skipped["a result whose sizes, dtype or layout cannot be read"] += 1
        elif time_us := np.nan if figures is None else output.precise_time_us(figures, self._unit_times):
            name = with_split_k(name, self._split_k)
            self._kernel_codes.append(self._kernels.setdefault(name, len(self._kernels)))
            self._problem_codes.append(self._problem_code)
            self._times.append(time_us)
        else:
            self._skipped["no positive, finite time"] += 1

    def _adopt(self, stated: Any) -> bool:
        """Make a block's problem the current one. The heading fills in what the block leaves out."""
        try:
            given = {"batch_count": 1} | self._defaults | self._heading | stated
            letters = "".join(given.get(f"layout_{tensor}", "")[:1] for tensor in "abc")
            m, n, k, batch = (int(str(given[size])) for size in ("m", "n", "k", "batch_count"))
            layout = letters + given["layout"][len(letters) :]
            problem = Gemm(m, n, k, batch, given.get("dtype_a", given["dtype"]), layout)
            self._split_k = int(str(given.get("split_k", 1)))
        except (InputError, KeyError, TypeError, ValueError):
            return False
        self._stated, self._unit_times = stated, output.unit_times_us(problem)
        self._problem_code = self._problems.setdefault(problem, len(self._problems))
        return True

    def results(self, op: Op) -> Results:
        fields = [*Gemm.size_fields, *Gemm.variant_fields]
        problems = pd.DataFrame([problem.as_dict() for problem in self._problems], columns=fields)
        problems = problems.astype(dict.fromkeys(Gemm.variant_fields, "category"))
        times = np.asarray(self._times)
        wrong = np.isnan(times).astype(np.int8)
        rows = problems.iloc[np.asarray(self._problem_codes)].reset_index(drop=True)
        rows = rows.assign(
            kernel=pd.Categorical.from_codes(np.asarray(self._kernel_codes), list(self._kernels)),
            status=pd.Categorical.from_codes(wrong, ["ok", "wrong"]),
            reason=pd.Categorical.from_codes(wrong - 1, [output.WRONG_RESULT]),
            time_us=times,
        )
        notes = [f"{wrong.sum()} rows are marked as failures: wrong"] if wrong.any() else []
        return Results(op, rows, self._skipped, notes)


READER: Reader = CkLog()
