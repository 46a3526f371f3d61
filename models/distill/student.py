"""A decision tree that imitates the ranker. Each leaf has a short list of kernels, ranked by fitted costs.

Splits find a problem's regime. Within one, what decides is how each kernel's tiles and waves fall, which a
formula computes exactly and a tree could only approach.
"""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilepick.features.matrix import Array
from tilepick.models.distill.costs import KernelWork, fit_weights, log_costs, rounded
from tilepick.models.distill.growth import Node, Split, closeness, grow, leaves_of
from tilepick.selection.tree import Branch

_LONGEST_LIST = 12
# A leaf's list and weights also learn from examples nearby, which count for less.
_NEARBY, _LEAST_WIDTH, _NEARBY_WEIGHT = 12, 24, 0.1
# A kernel stays in a list if it saves this much regret on the mean example.
_WORTH = 0.0002
# A kernel is considered for a list if its regret is within this of the least on some example.
_CONTENDS = 0.05
# Efficiency below this counts several times over: users remember the worst pick.
_BAD, _BAD_FACTOR = 0.88, 4
# Splits follow the winners, and by this much the errors of the overall costs.
_SURPRISE, _EXPLAINED = 3, 0.9
# A leaf's weights are pulled toward the overall ones as if by this many examples.
_PULL = 0.1
_OVERALL_EXAMPLES, _FITTED_AT_ONCE = 2000, 200_000
# A subtree of at most this many splits is one part of the file. Those above all such subtrees are another.
_PART_SPLITS = 48


class Examples(NamedTuple):
    """Shuffled problems, a row each."""

    inputs: Array  # the values of the formulas that the tree may split on
    counts: Array  # as `KernelWork.counts` gives them
    log_time: Array  # of each kernel; infinite where it cannot run

    @property
    def efficiency(self) -> Array:
        return efficiency_of(self.log_time)

    def take(self, rows: Array | slice) -> "Examples":
        return Examples(*(column[rows] for column in self))


def efficiency_of(log_time: Array) -> Array:
    return np.exp(log_time.min(axis=1, keepdims=True, initial=1e3) - log_time)


def regret(efficiency: Array) -> Array:
    return 1 - efficiency + _BAD_FACTOR * np.maximum(_BAD - efficiency, 0)


def overall_weights(work: KernelWork, examples: Examples) -> Array:
    """For each kernel, the weights that suit all problems at once."""
    some = examples.take(slice(_OVERALL_EXAMPLES))
    values = work.terms(some.counts, np.arange(some.counts.shape[1])).swapaxes(0, 1)[None]
    weights = fit_weights(values, some.log_time.T[None], np.ones(1, np.float32), None, 0)[0]
    # A kernel that ran on no example must not look free.
    return np.where(weights.any(axis=1, keepdims=True), weights, weights.max(axis=0))


class Student:
    """The first `gates` inputs are tests to make before any other. A leaf has `least` examples or more."""

    def __init__(self, work: KernelWork, overall: Array, examples: Examples, gates: int, least: int) -> None:
        self._work, self._overall, self._examples, self._gates = work, overall, examples, gates
        efficiency = examples.efficiency
        expected = efficiency_of(
            np.where(efficiency > 0, np.log(work.costs(examples.counts, overall)), np.inf)
        )
        # Mere noise, if the overall costs explain little.
        explained = bool((efficiency * (expected == 1)).max(axis=1).mean() > _EXPLAINED)
        target = closeness(efficiency) + explained * _SURPRISE * (efficiency - expected)
        self._nodes = grow(np.ascontiguousarray(examples.inputs.T), efficiency, target, gates, least)
        self._regret, self._width = regret(efficiency), max(_NEARBY * least, _LEAST_WIDTH)
        # For each node, kernels and their weights. −1 fills a list up.
        self._lists = np.full((len(self._nodes), _LONGEST_LIST), -1)
        self._weights = np.zeros((*self._lists.shape, overall.shape[1]), np.float32)
        leaves = [place for place, node in enumerate(self._nodes) if not node.split]
        for some in np.array_split(leaves, len(leaves) * self._width * _LONGEST_LIST // _FITTED_AT_ONCE + 1):
            self._fit_leaves(some)

    def _fit_leaves(self, places: Array) -> None:
        rows, weight = (
            np.zeros((len(places), self._width), int),
            np.zeros((len(places), self._width), np.float32),
        )
        for row, weights, place in zip(rows, weight, places, strict=True):
            near, counted = self._neighbourhood(self._nodes[place])
            chosen = _cover(self._regret[near], counted)
            self._lists[place, : len(chosen)] = chosen
            row[: len(near)], weights[: len(near)] = near[: self._width], counted[: self._width]
        lists = self._lists[places]
        pairs = rows[:, None, :], lists[:, :, None]
        values, absent = self._work.terms(self._examples.counts[pairs], pairs[1]), (lists < 0)[..., None]
        log_time = np.where(absent, np.inf, self._examples.log_time[pairs])
        self._weights[places] = fit_weights(values, log_time, weight[:, None], self._overall[lists], _PULL)
        costs = np.where(np.isfinite(log_time), log_costs(values, self._weights[places]), np.inf)
        lost = np.where(np.isfinite(log_time), self._regret[pairs], regret(np.zeros(1)))
        self._lists[places] = np.where(_worth_keeping(costs, lost, weight), lists, -1)

    def _neighbourhood(self, leaf: Node) -> tuple[Array, Array]:
        """A leaf's examples, then those of its nearest relatives, and what each counts for."""
        node, rows = leaf, [leaf.examples[:2000]]
        while node.depth and sum(map(len, rows)) < self._width and (parent := self._nodes[node.parent]).split:
            # Beyond a gate, other kernels run.
            if not parent.split.gain:
                break
            sibling = self._nodes[parent.low + (self._nodes[parent.low] is node)]
            node, rows = parent, [*rows, sibling.examples[: self._width - sum(map(len, rows))]]
        near = np.concatenate(rows)
        return near, np.where(np.arange(len(near)) < len(rows[0]), 1, _NEARBY_WEIGHT)

    def most_useful(self, count: int) -> list[int]:
        """The places of the gates, and of the inputs whose splits gained most."""
        gains = np.zeros(self._examples.inputs.shape[1])
        gains[: self._gates] = np.inf
        for split in (node.split for node in self._nodes if node.split):
            gains[split.formula] += split.gain
        best = np.argsort(-gains, kind="stable")[: self._gates + count]
        return sorted(best[gains[best] > 0].tolist())

    def efficiency(self, examples: Examples) -> Array:
        """Of the pick for each example. Where no kernel of its list runs, the overall costs choose."""
        leaves, every = leaves_of(self._nodes, examples.inputs.T), np.arange(len(examples.inputs))
        lists = self._lists[leaves]
        values = self._work.terms(examples.counts[every[:, None], lists], lists)
        runs = np.isfinite(examples.log_time)
        listed = runs[every[:, None], lists] & (lists >= 0)
        picks = lists[
            every, np.where(listed, (values * self._weights[leaves]).sum(axis=2), np.inf).argmin(axis=1)
        ]
        rest = ~listed.any(axis=1)
        costs = self._work.costs(examples.counts[rest], self._overall)
        picks[rest] = np.where(runs[rest], costs, np.inf).argmin(axis=1)
        return examples.efficiency[every, picks]

    def to_json(self, formulas: Sequence[str], reach: str, trust: float) -> dict[str, Any]:
        """A selector file's tree. `formulas` are those of the inputs."""
        counts, roots = [0] * len(self._nodes), [0]
        for place, node in reversed(list(enumerate(self._nodes))):
            counts[place] = 1 + counts[node.low] + counts[node.low + 1] if node.split else 0
        used: dict[str, int] = {}

        def branch(place: int, root: int) -> Branch:
            node = self._nodes[place]
            if not node.split:
                kept = self._lists[place] >= 0
                kernels = self._lists[place, kept].tolist()
                return [kernels, rounded(self._weights[place, kept])] if len(kernels) > 1 else [kernels]
            if counts[place] <= _PART_SPLITS < counts[root]:
                roots.append(place)
                return len(roots) - 1
            text = formulas[node.split.formula]
            sides = branch(node.low, root), branch(node.low + 1, root)
            return [used.setdefault(text, len(used)), _threshold(text, node.split), *sides]

        parts = [json.dumps(branch(root, root), separators=(",", ":")) for root in roots]
        costs = self._work.to_json(self._overall, reach, trust, used)
        return {"formulas": list(used), "parts": parts, "costs": costs}


def _cover(lost: Array, weight: Array) -> list[int]:
    """Kernels among which each example has one of little regret. `lost` is examples × kernels."""
    chosen, reached = list[int](), np.full((len(lost), 1), lost.max() + 1)
    contenders = np.flatnonzero((lost <= lost.min(axis=1, keepdims=True) + _CONTENDS).any(axis=0))
    lost = lost[:, contenders]
    weight = (weight / weight.sum()).astype(np.float32)
    while len(chosen) < _LONGEST_LIST:
        gains = weight @ np.maximum(reached - lost, 0)
        if gains.max() < _WORTH / 2:
            break
        chosen.append(int(gains.argmax()))
        reached = np.minimum(reached, lost[:, chosen[-1:]])
    return contenders[chosen].tolist()


def _worth_keeping(costs: Array, lost: Array, weight: Array) -> Array:
    """Leaves × kernels. Latest first, drops those without which the cheapest kernel is about as good."""
    keep = np.ones(costs.shape[:2], bool)

    def mean_regret() -> Array:
        kept = np.where(keep[..., None], costs, np.inf)
        picked = np.take_along_axis(
            np.where(keep[..., None], lost, lost.max()), kept.argmin(axis=1)[:, None], 1
        )
        return (picked[:, 0] * weight).sum(axis=1) / weight.sum(axis=1)

    for slot in reversed(range(_LONGEST_LIST)):
        before = mean_regret()
        keep[:, slot] = False
        keep[:, slot] = (mean_regret() > before + _WORTH) | ~keep.any(axis=1)
    return keep


def _threshold(formula: str, split: Split) -> float:
    """Python compares whole numbers quickest with whole numbers."""
    whole = "/" not in formula.replace("//", "") and "." not in formula
    return math.floor(split.threshold) if whole else split.threshold
