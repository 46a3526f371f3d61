"""Writes a table that aiter loads: the imported winners as they were, and a row for each new shape."""

import csv
import io
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tilepick.datagen.readers import column_name, is_of_one_run
from tilepick.datagen.workloads.conditions import Conditions, with_conditions
from tilepick.errors import InputError, NoKernelError
from tilepick.integrations.export.request import Request
from tilepick.models.originals import Original, load_originals
from tilepick.ops.problem import Problem
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.select import select_for, selector_for

Row = dict[str, str]
_SHOWN = 5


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


def export(request: Request) -> None:
    """Writes the table, and says which rows are predicted and which shapes get none."""
    assert request.shapes
    model, say = request.model, request.say
    with warnings.catch_warnings():
        # Columns such as `bias` are no part of a problem, but the table goes by them.
        warnings.filterwarnings("ignore", ".*: ignored the columns ")
        problems = request.problems
    wanted = with_conditions(problems, request.shapes, model)
    table = aiter_table(model, wanted, partial(_ranking, model), request.deny)
    measured, predicted = len(table.measured), len(table.predicted)
    say(f"{measured} rows were measured on {model.device}, and are as imported")
    lines = f": lines {measured + 2} to {measured + predicted + 1}, whose times are empty"
    say(f"{predicted} rows are predicted and have not been run{lines if predicted else ''}")
    if table.unserved:
        say(f"{len(table.unserved)} shapes are left to aiter, as no kernel was seen to run their like:")
        for problem in table.unserved[:_SHOWN]:
            say(f"  {problem}")
        if len(table.unserved) > _SHOWN:
            say("  ...")
    request.write(table.text())


def _ranking(model: ModelFolder, problem: Problem) -> Iterator[str]:
    try:
        yield select_for(model.op, problem, model.device, model.path).name
    except NoKernelError:
        return
    selector = selector_for(model.op, problem.variant, model.device, model.path)
    yield from (selector.names[index] for index in selector.candidates(problem.sizes))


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
