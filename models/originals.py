"""A model keeps the rows of aiter's tables that it was trained on, so that it can write them back."""

import json
from typing import Any, NamedTuple

from tilepick.models.dataset import Dataset
from tilepick.models.ranker import RANKER_FILE
from tilepick.ops.problem import Problem
from tilepick.selection.model_folder import ModelFolder


class Original(NamedTuple):
    problem: Problem
    kernel: str
    won: bool
    row: dict[str, str]


def originals_to_keep(data: Dataset) -> list[Any]:
    """Return as JSON each problem's fastest row, and one row of each other kernel, which shows its ids."""
    if not data.originals:
        return []
    rows = [row for row in data.rows() if (row.problem, row.kernel.name) in data.originals]
    rows.sort(key=lambda row: (row.problem.variant, row.problem.sizes[::-1], row.time_us))
    kept, problems, kernels = [], set(), set()
    for problem, kernel, _, _ in rows:
        won = problem not in problems
        if won or (kernel.name, problem.variant) not in kernels:
            row = json.loads(data.originals[problem, kernel.name])
            kept.append([problem.as_dict(), kernel.name, won, row])
        problems.add(problem)
        kernels.add((kernel.name, problem.variant))
    return kept


def load_originals(folder: ModelFolder) -> list[Original]:
    with folder.reading(RANKER_FILE):
        stored = json.loads(folder.read(RANKER_FILE)).get("originals", ())
        return [Original(folder.op.problem(**fields), *rest) for fields, *rest in stored]
