"""Reads logs that have problems on lines of their own, among other output. One file may mix the formats.

Each format's module has `MARK`, a pattern that finds where one of its records starts, and `parse`, which
takes the text from there to the next record or the line's end. It returns a Record, or raises InputError
with the reason that it cannot.
"""

from collections.abc import Iterator
from pathlib import Path

from tilepick.datagen.readers._text import COLOUR_CODE, LONGEST_LINE, stream_lines
from tilepick.datagen.workloads._left_out import LeftOut
from tilepick.datagen.workloads._logs import _aiter, _blas_bench, _cublaslt, _own, _rocm_profile, _tunable_op
from tilepick.datagen.workloads.workload import Key, Workload
from tilepick.errors import InputError

_FORMATS = (_aiter, _blas_bench, _cublaslt, _own, _rocm_profile, _tunable_op)
_MOST_REMEMBERED = 1 << 16


def recognises(path: Path) -> bool:
    """Search the whole file for a record, since a server may print for hours before its first GEMM."""
    return any(form.MARK.search(line) for _, line in _lines(path) for form in _FORMATS)


def read(workload: Workload) -> None:
    left_out = LeftOut("line")
    understood: dict[str, tuple[Key, int]] = {}
    for number, line in _lines(workload.path):
        for form in _FORMATS:
            # Ranks that share a terminal can put two records on one line.
            starts = [match.start() for match in form.MARK.finditer(line)]
            for start, end in zip(starts, [*starts[1:], len(line)], strict=False):
                if known := understood.get(record := line[start:end]):
                    workload.calls[known[0]] += known[1]
                    continue
                try:
                    op, fields, calls = form.parse(record)
                    if op != workload.op.name:
                        raise InputError(f"the op is {op}, which needs --op {op}")
                    key = workload.add(fields, calls)
                except InputError as error:
                    left_out.add(number, str(error))
                else:
                    if len(understood) < _MOST_REMEMBERED:
                        understood[record] = key, calls
    workload.notes += left_out.notes()
    if "dtype" in workload.op.problem.variant_fields:
        workload.note_unstated("dtype")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield lines with their numbers, less comments. A command continued with a backslash is one line."""
    held: list[str] = []
    length, number, first = 0, 1, 1
    for piece in stream_lines(path):
        number += piece.endswith("\n")
        text = COLOUR_CODE.sub("", piece).strip()
        length += len(text)
        if (text.endswith(" \\") or (held and text == "\\")) and length < LONGEST_LINE:
            held.append(text[:-1])
            continue
        if not (line := "".join([*held, text])).startswith("#"):
            yield first, line
        held, length, first = [], 0, number
    yield first, "".join(held)
