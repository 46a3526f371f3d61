"""Writes the picks for a set of problems as a table."""

from collections.abc import Callable, Sequence

from tilepick.datagen.spreadsheets import csv_text
from tilepick.devices.lookup import resolve_device
from tilepick.errors import NoKernelError
from tilepick.integrations.export.request import Request
from tilepick.kernel import Pick
from tilepick.ops.problem import Problem, table_of
from tilepick.selection.select import select_for

_SIGNATURE = r"[^\n]*,kernel,source,extrapolated\r?\n"


def export(request: Request) -> None:
    model = request.model
    device = resolve_device(request.device or model.device)
    table = csv_table(request.problems, lambda p: select_for(model.op, p, device, model.path))
    request.write(table, _SIGNATURE)


def csv_table(problems: Sequence[Problem], choose: Callable[[Problem], Pick]) -> str:
    """A problem that no kernel can run has an empty kernel and the source "none"."""
    rows = table_of(problems)
    lines = [[*rows[0], "kernel", "source", "extrapolated"]]
    for problem, row in zip(problems, rows, strict=True):
        try:
            pick = choose(problem)
        except NoKernelError:
            answer = ["", "none", ""]
        else:
            answer = [pick.name, pick.source, str(pick.extrapolated).lower()]
        lines.append([*row.values(), *answer])
    return csv_text(lines)
