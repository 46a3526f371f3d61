"""Grows a decision tree that tells near-winners apart.

scikit-learn's weighs every kernel at every node. Looking only at a node's own contenders is several times
quicker, and lets a branch stop once its pick costs little. The `scikit_learn` suite compares the two.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tilepick.features.matrix import Array

_DEEPEST = 40
# A node is left whole if its best kernel loses less than this, summed over its examples.
_NEGLIGIBLE = 0.08
# A split's formula is chosen on this many examples, and for this many kernels.
_SAMPLE, _CONTENDERS = 320, 12
# Splits should follow who is within a few percent of the best, and only faintly how far behind the rest are.
_NEAR = 0.04


@dataclass(frozen=True)
class Split:
    formula: int
    threshold: float
    gain: float


@dataclass
class Node:
    examples: Array
    parent: int
    depth: int
    split: Split | None = None
    low: int = 0  # the child for values up to the threshold; the other child is the next node


def grow(inputs: Array, efficiency: Array, target: Array, gates: int, least: int) -> list[Node]:
    """Grow a tree and return its nodes, parents first.

    `inputs` is examples × formulas and `efficiency` examples × kernels, shuffled.

    The first `gates` formulas are true or false, and are split on before any other. Other splits leave
    `least` examples or more on each side.
    """
    nodes = [Node(np.arange(len(efficiency)), parent=0, depth=0)]
    for place, node in enumerate(nodes):
        rows = node.examples
        closed = (gate for gate in range(gates) if node.depth < gates and np.ptp(inputs[rows, gate]))
        if (gate := next(closed, None)) is not None:
            node.split = Split(gate, 0.5, 0.0)
        elif node.depth < _DEEPEST and len(rows) >= 2 * least and loss(efficiency[rows]) > _NEGLIGIBLE:
            node.split = _best_split(inputs, efficiency, target, rows, least)
        if node.split:
            low, node.low = inputs[rows, node.split.formula] <= node.split.threshold, len(nodes)
            nodes += [Node(rows[side], place, node.depth + 1) for side in (low, ~low)]
    return nodes


def leaves_of(nodes: list[Node], inputs: Array) -> Array:
    """Return the place of the leaf that each row of `inputs` reaches."""
    lows = np.array([node.low for node in nodes])
    formulas = np.array([node.split.formula if node.split else 0 for node in nodes])
    thresholds = np.array([node.split.threshold if node.split else 0 for node in nodes], inputs.dtype)
    places, rows = np.zeros(len(inputs), int), np.arange(len(inputs))
    while len(rows := rows[lows[places[rows]] > 0]):
        at = places[rows]
        places[rows] = lows[at] + ~(inputs[rows, formulas[at]] <= thresholds[at])
    return places


def closeness(efficiency: Array) -> Array:
    """Return the target that splits are chosen to predict, which favours near-winners."""
    return np.exp((efficiency - 1) / _NEAR) + efficiency


def loss(efficiency: Array) -> float:
    """Return what one kernel for all these examples loses against the best for each."""
    return efficiency.max(axis=1).sum() - efficiency.sum(axis=0).max()


def _best_split(inputs: Array, efficiency: Array, target: Array, rows: Array, least: int) -> Split | None:
    sample = rows[:_SAMPLE]
    count = _CONTENDERS if len(rows) < 15 * _SAMPLE else 4 * _CONTENDERS
    contenders = np.argsort(-(closeness(efficiency[sample]) ** 3).sum(axis=0), kind="stable")[:count]
    values = inputs[sample].T
    varying = np.flatnonzero(values.min(axis=1) < values.max(axis=1))
    if not len(varying):
        return None
    gains = _gains(values[varying], target[np.ix_(sample, contenders)], least * len(sample) / len(rows))[0]
    formula = varying[gains.max(axis=0).argmax()]
    # All examples place the threshold, since a wave's edge is sharp.
    gains, (ordered,) = _gains(inputs[rows, formula][None], target[np.ix_(rows, contenders)], least)
    best = gains.argmax()
    below, above = ordered[best : best + 2]
    middle = (below + above) / 2
    split = Split(int(formula), float(middle if middle < above else below), float(gains.max()))
    return split if split.gain > 0 else None


def _gains(values: Array, target: Array, least: float) -> tuple[Array, Array]:
    """Return the squared error saved by a cut after each example (row) of each formula (column).

    The sorted values come second.
    """
    count, order = len(target), np.argsort(values, axis=1)
    ordered = np.take_along_axis(values, order, axis=1)
    sums = (target - target.mean(axis=0)).take(order.T, axis=0)
    # Row by row, since numpy's cumsum is slow across rows.
    if len(values) > 1:
        for earlier, row in pairwise(sums):
            row += earlier
    else:
        np.cumsum(sums, axis=0, out=sums)
    sums = sums[:-1]
    low = np.arange(1, count, dtype=np.float32)[:, None]
    allowed = (ordered[:, 1:] > ordered[:, :-1]).T & (np.minimum(low, count - low) >= least)
    return np.einsum("efk,efk->ef", sums, sums) * (count / (low * (count - low))) * allowed, ordered
