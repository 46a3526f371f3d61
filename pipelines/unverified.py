"""Ranks the configurations of an op file that a model may not name, such as those never built."""

from typing import Any

from tilepick.models import load_ranker
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem
from tilepick.selection.selector import TreeSelector


def best_unverified(op: Op, selector: TreeSelector, problem: Problem, count: int) -> list[dict[str, Any]]:
    """Return the op's configurations that the model may not name, with predicted times, fastest first."""
    known, pool = set(selector.names), op.pool(selector.device, problem.variant)
    others = [kernel for kernel in pool if kernel.name not in known and kernel.supports(problem)]
    ranked = load_ranker(selector.folder.path).rank(problem, others) if others else []
    return [{"kernel": entry.kernel.name, "time_us": entry.time_us} for entry in ranked[:count]]
