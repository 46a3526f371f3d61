"""Writes a table that aiter loads: the imported winners as they were, and a row for each new shape."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tilepick.datagen.readers._columns import problem_columns, typed
from tilepick.datagen.readers._gemm_terms import restate_gemm
from tilepick.datagen.readers._roles import conditions, is_of_one_run, key_columns
from tilepick.datagen.readers._tables import column_name, has_header, is_parquet, read_table
from tilepick.dtypes import DTYPE_SPELLINGS
from tilepick.errors import InputError
from tilepick.home import is_file
from tilepick.models.originals import Original, load_originals
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Sizes
from tilepick.selection.model_folder import ModelFolder

# The cells of columns such as `bias`, which are part of aiter's key though not of the problem.
Conditions = Mapping[str, str]
Row = dict[str, str]
# A GEMM's sizes, its dtype if that is stated, and its conditions.
_Stated = tuple[Sizes, str | None, Conditions]

_LOOKUP = re.compile(r"shape is M:(\d{1,15}), N:(\d{1,15}), K:(\d{1,15})(.*)")
_ARGUMENT = re.compile(r"\b(dtype|otype|bias|scaleAB|bpreshuffle)=\W{0,2}([\w.]+)")


@dataclass
class AiterTable:
    measured: list[Row]
    predicted: list[Row] = field(default_factory=list)
    unserved: list[Problem] = field(default_factory=list)  # no kernel was seen to run their like

    def text(self) -> str:
        rows, text = [*self.measured, *self.predicted], io.StringIO()
        writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        return text.getvalue()


def aiter_table(
    model: ModelFolder,
    wanted: Iterable[tuple[Problem, Conditions]],
    ranking: Callable[[Problem], Iterable[str]],
    denied: Collection[str] = (),
) -> AiterTable:
    """`ranking` names the kernels that may run a problem, best first."""
    originals = [original for original in load_originals(model) if original.kernel not in denied]
    if not originals:
        raise InputError(f"{model.path} holds no rows of aiter's; import a table of aiter's and train on it")
    headers = [set(original.row) for original in originals]
    if odd := set.union(*headers) - set.intersection(*headers):
        raise InputError(
            f"only some tables behind {model.path} had the column {min(odd)}; import only tables that agree"
        )
    table, by_kernel, written = AiterTable([]), defaultdict(list), defaultdict(list)
    for original in originals:
        by_kernel[original.kernel, original.problem.variant].append(original)
        if original.won:
            table.measured.append(original.row)
            written[original.problem].append(original.row)
    for problem, stated in wanted:
        if any(_meets(row, stated) for row in written[problem]):
            continue
        examples = (
            [o for o in by_kernel[name, problem.variant] if _meets(o.row, stated)]
            for name in ranking(problem)
        )
        if (like := next(filter(None, examples), None)) and (row := _predicted(problem, like)):
            table.predicted.append(row)
            written[problem].append(row)
        else:
            table.unserved.append(problem)
    if not (table.measured or table.predicted):
        raise InputError("no row is left to write; deny fewer kernels")
    return table


def _meets(row: Row, stated: Conditions) -> bool:
    return all(stated.get(column_name(header), cell) == cell for header, cell in row.items())


def _predicted(problem: Problem, examples: Sequence[Original]) -> Row | None:
    """The kernel's closest row, with other sizes. It gets no time, so a measured row outranks it in aiter."""
    nearest = min(examples, key=lambda o: np.square(np.log(o.problem.sizes) - np.log(problem.sizes)).sum())
    row = {header: "" if is_of_one_run(column_name(header)) else cell for header, cell in nearest.row.items()}
    headers = {column_name(header): header for header in row}
    for name, size, before in zip(problem.size_fields, problem.sizes, nearest.problem.sizes, strict=True):
        if column_name(name) in headers:
            row[headers[column_name(name)]] = str(size)
        elif size != before:
            return None
    return row


def with_conditions(
    problems: Sequence[Problem], shapes: str, model: ModelFolder
) -> list[tuple[Problem, Conditions]]:
    """Each problem, once for each set of conditions that the files among `shapes` state for it."""
    op, stated = model.op, defaultdict(list)
    for path in map(Path, [shapes] if is_file(Path(shapes)) else shapes.split(",")):
        if op.name == "gemm" and is_file(path):
            is_table = is_parquet(path) or has_header(path, op)
            for sizes, dtype, row in _in_table(path, op) if is_table else _in_log(path):
                stated[sizes].append((dtype, row))
    wanted: list[tuple[Problem, Conditions]] = []
    for problem in problems:
        own = (None, problem.as_dict().get("dtype"))
        rows = [row for dtype, row in stated[problem.sizes] if dtype in own]
        wanted += [(problem, dict(row)) for row in dict.fromkeys(tuple(row.items()) for row in rows or [{}])]
    return wanted


def _in_table(path: Path, op: Op) -> Iterator[_Stated]:
    table = read_table(path, op)
    names = {*conditions(op.name), *key_columns(table.frame)} - {*op.problem.size_fields, "dtype"}
    restate_gemm(table, op)
    cells = {name: typed(table, name) for name in table.frame if name in names}
    has_dtype = table.frame.reindex(columns=["dtype"])["dtype"].notna()
    for line, fields in problem_columns(table, op, op.default_variant).to_dict("index").items():
        row = {name: str(values[line]) for name, values in cells.items() if values[line] is not None}
        yield op.problem(**fields).sizes, fields["dtype"] if has_dtype[line] else None, row


def _in_log(path: Path) -> Iterator[_Stated]:
    """The look-up of the bf16 table prints its whole key."""
    with path.open(errors="replace") as file:
        for found in filter(None, map(_LOOKUP.search, file)):
            said = {column_name(name): value for name, value in _ARGUMENT.findall(found[4])}
            dtype = DTYPE_SPELLINGS.get(said.pop("dtype", "").removeprefix("torch."))
            row = {"outdtype" if name == "otype" else name: value for name, value in said.items()}
            yield (*map(int, found.groups()[:3]), 1), dtype, row
