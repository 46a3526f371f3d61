"""Scores where only winners were timed: a pick agrees with the tuner, or else its speed is unknown."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tilepick.models.scoring.scores import Method, Outcome
from tilepick.models.winners.lines import line_keys, running_size
from tilepick.models.winners.neighbours import Neighbours
from tilepick.ops.problem import Problem, Variant
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.overrides import Overrides
from tilepick.selection.selector import TreeSelector

ALL, GAPS, NEW_LINES = "all", "gaps in a line", "new lines"
_NEIGHBOURS = 50


class MeasuredLines:
    """The problems that a model was trained on, as lines."""

    def __init__(self, folder: ModelFolder) -> None:
        self._selectors = {v: TreeSelector(folder, v, "model", Overrides()) for v in folder.variants}
        self._near: dict[Variant, Neighbours] = {}
        for variant, selector in self._selectors.items():
            won = {sizes: selector.names[best[0]] for sizes, best in selector.measured.items() if best}
            running = running_size(folder.op, np.array(list(won)))
            self._near[variant] = Neighbours(list(won), list(won.values()), running)

    def among(self, problems: Sequence[Problem]) -> set[Problem]:
        """Return the problems that lie on a measured line."""
        keys = {v: set(line_keys(np.array(near.sizes), near.running)) for v, near in self._near.items()}
        return {
            p
            for p in problems
            if p.variant in keys
            and line_keys(np.array([p.sizes]), self._near[p.variant].running)[0] in keys[p.variant]
        }

    def nearest(self) -> Method:
        """Return the baseline that takes the nearest winner on a problem's line, or else anywhere."""

        def ranking(problem: Problem) -> Iterable[str]:
            if (near := self._near.get(problem.variant)) is None:
                return ()
            selector = self._selectors[problem.variant]
            (order,) = near.nearest_first(np.array([problem.sizes]), _NEIGHBOURS, line_first=True)
            winners = [selector.measured[tuple(near.sizes[index])][0] for index in order]
            indices = dict.fromkeys([*winners, *selector.by_mean_efficiency])
            return (selector.names[index] for index in indices if selector.allows(index, problem.sizes))

        return lambda problems: map(ranking, problems)


def agreement(results: Sequence[Outcome], gaps: Collection[Problem]) -> dict[str, dict[str, Any]]:
    """Return how often picks are the tuner's, for all problems, those in `gaps`, and the rest."""
    parts: Mapping[str, Sequence[Outcome]] = {
        ALL: results,
        GAPS: [result for result in results if result.problem in gaps],
        NEW_LINES: [result for result in results if result.problem not in gaps],
    }
    return {
        label: {
            "problems": len(part),
            "top1": float(np.mean([result.efficiency for result in part])),
            "top5": float(np.mean([result.top5 for result in part])),
            "no_pick": sum(result.state == "none" for result in part),
        }
        for label, part in parts.items()
        if part
    }
