"""Reads what a file of shapes says of each problem beyond its fields, such as `bias` in aiter's tables."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tilepick.datagen.readers._columns import problem_columns, trait_values
from tilepick.datagen.readers._headers import column_name
from tilepick.datagen.readers._roles import key_columns
from tilepick.datagen.readers._tables import has_header, is_parquet, read_table
from tilepick.datagen.readers._terms import terms_of
from tilepick.datagen.readers._text import stream_lines
from tilepick.dtypes import DTYPE_SPELLINGS
from tilepick.home import is_file
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Sizes
from tilepick.selection.model_folder import ModelFolder

# The cells of columns such as `bias`, which are part of aiter's key though not of the problem.
Conditions = Mapping[str, str]
# A GEMM's sizes, its dtype if that is stated, and its conditions.
_Stated = tuple[Sizes, str | None, Conditions]

_LOOKUP = re.compile(r"shape is M:(\d{1,15}), N:(\d{1,15}), K:(\d{1,15})(.*)")
_ARGUMENT = re.compile(r"\b(dtype|otype|bias|scaleAB|bpreshuffle)=\W{0,2}([\w.]+)")


def with_conditions(
    problems: Sequence[Problem], shapes: str, model: ModelFolder
) -> list[tuple[Problem, Conditions]]:
    """List each problem once for each set of conditions that the files among `shapes` state for it."""
    op, stated = model.op, defaultdict(list)
    for path in map(Path, [shapes] if is_file(Path(shapes)) else shapes.split(",")):
        if terms_of(op).listed_by_aiter and is_file(path):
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
    names = {*terms_of(op).conditions, *key_columns(table.frame)} - {*op.problem.size_fields, "dtype"}
    terms_of(op).restate(table, op)
    cells = {name: trait_values(table, name) for name in table.frame if name in names}
    has_dtype = table.frame.reindex(columns=["dtype"])["dtype"].notna()
    for line, fields in problem_columns(table, op, op.default_variant).to_dict("index").items():
        row = {name: str(values[line]) for name, values in cells.items() if values[line] is not None}
        yield op.problem(**fields).sizes, fields["dtype"] if has_dtype[line] else None, row


def _in_log(path: Path) -> Iterator[_Stated]:
    """Yield the look-ups in a log of aiter's. That of the bf16 table prints its whole key."""
    for found in map(_LOOKUP.search, stream_lines(path)):
        if found:
            said = {column_name(name): value for name, value in _ARGUMENT.findall(found[4])}
            dtype = DTYPE_SPELLINGS.get(said.pop("dtype", "").removeprefix("torch."))
            row = {"outdtype" if name == "otype" else name: value for name, value in said.items()}
            yield (*map(int, found.groups()[:3]), 1), dtype, row
