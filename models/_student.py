"""A decision tree over formulas that imitates the ranker."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilepick._op import Op
from tilepick.features._matrix import Array
from tilepick.models._validity import evaluate_formula

_LEAVES = 5000
_DEEPEST = 40
_LEAF_RANKING = 6
# Splits should tell near-winners apart, not follow how far behind the others are.
_SHARPNESS = 4


class Student:
    """`efficiency` has a row for each row of `sizes` and a column for each kernel, 0 where it cannot run."""

    def __init__(self, op: Op, formulas: Sequence[str], sizes: Array, efficiency: Array, seed: int) -> None:
        from sklearn.tree import DecisionTreeRegressor

        self._op, self._formulas = op, _distinct(op, formulas, sizes)
        inputs = self._inputs(sizes)
        self._tree = DecisionTreeRegressor(
            max_leaf_nodes=_LEAVES, min_samples_leaf=3, max_depth=_DEEPEST, random_state=seed
        ).fit(inputs, efficiency**_SHARPNESS)
        leaves, nodes = self._tree.apply(inputs), self._tree.tree_.node_count
        totals, runs = np.zeros((2, nodes, efficiency.shape[1]))
        np.add.at(totals, leaves, efficiency)
        np.add.at(runs, leaves, efficiency > 0)
        self._counts = np.bincount(leaves, minlength=nodes)
        self._totals, self._runs = totals, runs
        # Kernels are ranked by their mean where they can run, since validity is tested when a pick is made.
        means = totals / (runs + 1e-3)
        reached = efficiency[
            np.arange(len(sizes)), np.where(efficiency > 0, means[leaves], -1).argmax(axis=1)
        ]
        # A leaf with few examples looks better than it is, so each counts one extra that it gets 3% wrong.
        regret = np.bincount(leaves, efficiency.max(axis=1) - reached, nodes) + 0.03
        self._doubt = regret / (self._counts + 1)

    def _inputs(self, sizes: Array) -> Array:
        columns = [evaluate_formula(self._op, text, sizes).astype(np.float32) for text in self._formulas]
        return np.column_stack(columns)

    def doubt(self, sizes: Array) -> Array:
        """The loss to expect on each problem."""
        return self._doubt[self._tree.apply(self._inputs(sizes))]

    def _merged(self) -> tuple[Array, Array]:
        """Each node's mean efficiencies, and whether it can stand for all the leaves below it.

        It can when they agree on a winner that always runs. That saves steps on every pick.
        """
        tree = self._tree.tree_
        totals, runs, counts = self._totals.copy(), self._runs.copy(), self._counts.copy()
        winners = (totals / (runs + 1e-3)).argmax(axis=1)
        settled = tree.children_left < 0
        for node in np.flatnonzero(~settled)[::-1]:
            children = [tree.children_left[node], tree.children_right[node]]
            for sums in (totals, runs, counts):
                sums[node] = sums[children].sum(axis=0)
            winner = winners[node] = (totals[node] / (runs[node] + 1e-3)).argmax()
            agreed = settled[children].all() and (winners[children] == winner).all()
            settled[node] = agreed and runs[node, winner] == counts[node]
        return totals / (runs + 1e-3), settled

    def to_json(self) -> dict[str, Any]:
        """The arguments of `tilepick._tree.Tree`."""
        tree = self._tree.tree_
        means, settled = self._merged()
        used: dict[str, int] = {}
        nodes: list[list[Any]] = []
        leaves: dict[tuple[int, ...], int] = {}

        def add(node: int) -> int:
            low, high = tree.children_left[node], tree.children_right[node]
            if settled[node]:
                best = np.argsort(-means[node], kind="stable")[:_LEAF_RANKING]
                return ~leaves.setdefault(tuple(best[means[node][best] > 0].tolist()), len(leaves))
            place = len(nodes)
            nodes.append([used.setdefault(self._formulas[tree.feature[node]], len(used))])
            nodes[place] += [float(tree.threshold[node]), add(low), add(high)]
            return place

        add(0)
        return {"formulas": list(used), "nodes": nodes, "leaves": list(leaves)}


def _distinct(op: Op, formulas: Sequence[str], sizes: Array) -> list[str]:
    """Of formulas that put the problems in the same order, the shortest, which is the quickest to compute."""
    orders: dict[bytes, str] = {}
    for text in sorted(formulas, key=len):
        ranks = np.unique(evaluate_formula(op, text, sizes), return_inverse=True)[1]
        orders.setdefault(ranks.astype(np.int32).tobytes(), text)
    return list(orders.values())
