"""A decision tree that imitates the ranker. Each leaf has a short list of kernels, ranked by fitted costs.

Splits find a problem's regime. Within one, what decides is how each kernel's tiles and waves fall, which a
formula computes exactly and a tree could only approach.
"""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilepick.features.matrix import Array
from tilepick.models.distill.costs import KernelWork, fit_weights, log_costs, rounded
from tilepick.models.distill.growth import Split, closeness, grow, leaves_of
from tilepick.selection.tree import Branch

_LONGEST_LIST = 12
# A leaf's list and weights also learn from visitors, and from its relatives' examples, which count for less.
# Those count for the last figure where it has visitors.
_VISIT_WEIGHT, _NEARBY_WEIGHT, _VISITED_NEARBY_WEIGHT = 0.05, 0.1, 0.02
# Its weights are fitted on so many examples for each that it must have, or with visitors on the last figure.
_NEARBY, _LEAST_WIDTH, _VISITED_WIDTH = 12, 24, 96
# A kernel joins a list, and stays in it, if it saves this much regret on the mean example.
_WORTH = 0.0001
# A kernel is considered for a list if its regret is within this of the least on some example.
_CONTENDS = 0.05
# In sampling a large leaf, an example that its first kernel wins counts as if this much were lost.
_EASY = 0.02
# Efficiency below this counts several times over: users remember the worst pick.
_BAD, _BAD_FACTOR = 0.88, 4
# Splits follow the winners, and by this much the errors of the overall costs.
_SURPRISE, _EXPLAINED = 3, 0.9
# A leaf's weights are pulled toward the overall ones as if by this many examples.
_PULL = 0.1
_OVERALL_EXAMPLES, _MOST_A_LEAF, _FITTED_AT_ONCE = 2000, 2000, 50_000
# A subtree of at most this many splits is one part of the file. Those above all such subtrees are another.
_PART_SPLITS = 48


class Examples(NamedTuple):
    """Examples are shuffled problems, one row each, with the ranker's times."""

    sizes: Array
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
    """Return for each kernel, the weights that suit all problems at once."""
    some = examples.take(slice(_OVERALL_EXAMPLES))
    problems, kernels = map(np.arange, some.log_time.shape)
    values = work.terms(some.counts, problems, kernels[:, None])[None]
    weights = fit_weights(values, some.log_time.T[None], np.ones(1, np.float32), None, 0)[0]
    # A kernel that ran on no example must not look free.
    return np.where(weights.any(axis=1, keepdims=True), weights, weights.max(axis=0))


class Student:
    """A student is a decision tree that is fitted to the ranker's answers.

    Its first `gates` inputs are tests to make before any other. A leaf has `least` examples or more.

    Each of `nudged` has the inputs of the examples with their sizes moved a little. An example visits the
    leaves that these reach. A leaf's own examples seldom fill it, and visitors show who wins in its corners.
    """

    def __init__(
        self,
        work: KernelWork,
        overall: Array,
        examples: Examples,
        gates: int,
        least: int,
        nudged: Iterable[Array] = (),
    ) -> None:
        self._work, self._overall, self._examples, self._gates = work, overall, examples, gates
        efficiency = examples.efficiency
        expected = efficiency_of(
            np.where(efficiency > 0, np.log(work.costs(examples.counts, overall)), np.inf)
        )
        # Mere noise, if the overall costs explain little.
        explained = bool((efficiency * (expected == 1)).max(axis=1).mean() > _EXPLAINED)
        target = closeness(efficiency) + explained * _SURPRISE * (efficiency - expected)
        self._nodes = grow(examples.inputs, efficiency, target, gates, least)
        self._regret, self._width = regret(efficiency), max(_NEARBY * least, _LEAST_WIDTH)
        self._visitors = self._visitors_by_node(nudged)
        if any(visitors.size for visitors in self._visitors):
            self._width = min(_VISITED_WIDTH, len(efficiency))
        # For each node, kernels and their weights. −1 fills a list up.
        self._lists = np.full((len(self._nodes), _LONGEST_LIST), -1)
        self._weights = np.zeros((*self._lists.shape, overall.shape[1]), np.float32)
        self._fill_leaves(np.array([place for place, node in enumerate(self._nodes) if not node.split]))

    def _visitors_by_node(self, nudged: Iterable[Array]) -> list[Array]:
        """Return for each node a row of visiting examples and a row of their counts of visits."""
        inputs, gates, visits = self._examples.inputs, slice(self._gates), [np.zeros(0, int)]
        homes = leaves_of(self._nodes, inputs)
        for moved in nudged:
            leaves = leaves_of(self._nodes, moved)
            (away,) = np.nonzero((leaves != homes) & (moved[:, gates] == inputs[:, gates]).all(axis=1))
            visits.append(leaves[away] * len(inputs) + away)
        pairs, counts = np.unique(np.concatenate(visits), return_counts=True)
        leaves, rows = np.divmod(pairs, len(inputs))
        return np.hsplit(np.array([rows, counts]), np.searchsorted(leaves, np.arange(1, len(self._nodes))))

    def _fill_leaves(self, places: Array) -> None:
        rows = np.zeros((len(places), self._width), int)
        weight = np.zeros(rows.shape, np.float32)
        for row, weights, place in zip(rows, weight, places, strict=True):
            near, counted = self._neighbourhood(place)
            chosen = _cover(self._regret[near], counted)
            self._lists[place, : len(chosen)] = chosen
            if len(near) > self._width:
                near, counted = _sample(near, counted, self._regret[near, chosen[0]], self._width)
            row[: len(near)], weights[: len(near)] = near, counted
        lengths = (self._lists[places] >= 0).sum(axis=1)
        for length in np.unique(lengths[lengths > 1]):
            alike = np.flatnonzero(lengths == length)
            for some in np.array_split(alike, len(alike) * self._width * length // _FITTED_AT_ONCE + 1):
                self._fit_lists((places[some], slice(length)), rows[some], weight[some])

    def _fit_lists(self, slots: tuple[Array, slice], rows: Array, weight: Array) -> None:
        lists = self._lists[slots]
        pairs = rows[:, None, :], lists[:, :, None]
        values, log_time = self._work.terms(self._examples.counts, *pairs), self._examples.log_time[pairs]
        self._weights[slots] = fit_weights(values, log_time, weight[:, None], self._overall[lists], _PULL)
        costs = np.where(np.isfinite(log_time), log_costs(values, self._weights[slots]), np.inf)
        self._lists[slots] = np.where(_worth_keeping(costs, self._regret[pairs], weight), lists, -1)

    def _neighbourhood(self, leaf: int) -> tuple[Array, Array]:
        """Return a leaf's examples, its visitors, its nearest relatives' examples, and their weights."""
        node, (visitors, visits) = self._nodes[leaf], self._visitors[leaf][:, :_MOST_A_LEAF]
        rows = [node.examples[:_MOST_A_LEAF], visitors]
        while node.depth and sum(map(len, rows)) < self._width and (parent := self._nodes[node.parent]).split:
            # Beyond a gate, other kernels run.
            if not parent.split.gain:
                break
            sibling = self._nodes[parent.low + (self._nodes[parent.low] is node)]
            node, rows = parent, [*rows, sibling.examples[: self._width - sum(map(len, rows))]]
        relatives = np.full(
            sum(map(len, rows[2:])), _VISITED_NEARBY_WEIGHT if len(visits) else _NEARBY_WEIGHT
        )
        return np.concatenate(rows), np.concatenate(
            [np.ones(len(rows[0])), _VISIT_WEIGHT * visits, relatives]
        )

    def most_useful(self, count: int) -> list[int]:
        """Return the places of the gates, and of the inputs whose splits gained most."""
        gains = np.zeros(self._examples.inputs.shape[1])
        gains[: self._gates] = np.inf
        for split in (node.split for node in self._nodes if node.split):
            gains[split.formula] += split.gain
        best = np.argsort(-gains, kind="stable")[: self._gates + count]
        return sorted(best[gains[best] > 0].tolist())

    def efficiency(self, examples: Examples) -> Array:
        """Return the efficiency of the pick for each example.

        Where no kernel of its list runs, the overall costs choose.
        """
        leaves, every = leaves_of(self._nodes, examples.inputs), np.arange(len(examples.inputs))
        lists = self._lists[leaves]
        values = self._work.terms(examples.counts, every[:, None], lists)
        runs = np.isfinite(examples.log_time)
        listed = runs[every[:, None], lists] & (lists >= 0)
        picks = lists[
            every, np.where(listed, (values * self._weights[leaves]).sum(axis=2), np.inf).argmin(axis=1)
        ]
        rest = ~listed.any(axis=1)
        costs = self._work.costs(examples.counts[rest], self._overall)
        picks[rest] = np.where(runs[rest], costs, np.inf).argmin(axis=1)
        return np.exp(examples.log_time.min(axis=1, initial=1e3) - examples.log_time[every, picks])

    def to_json(self, formulas: Sequence[str], reach: str, trust: float) -> dict[str, Any]:
        """Return a selector file's tree. `formulas` are those of the inputs."""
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


def _sample(rows: Array, weight: Array, lost: Array, count: int) -> tuple[Array, Array]:
    """Draw `count` rows that weigh as all do, favouring those on which the leaf's first kernel loses."""
    odds = np.sqrt(weight) * (np.minimum(lost, 10 * _EASY) + _EASY)
    step = odds.sum() / count
    chosen, times = np.unique(
        np.searchsorted(np.cumsum(odds), (np.arange(count) + 0.5) * step), return_counts=True
    )
    return rows[chosen], weight[chosen] * times * step / odds[chosen]


def _cover(lost: Array, weight: Array) -> list[int]:
    """Return kernels among which each example has one of little regret. `lost` is examples × kernels."""
    chosen, reached = list[int](), np.full((len(lost), 1), lost.max() + 1)
    contenders = np.flatnonzero((lost <= lost.min(axis=1, keepdims=True) + _CONTENDS).any(axis=0))
    lost = lost[:, contenders]
    weight = (weight / weight.sum()).astype(np.float32)
    while len(chosen) < _LONGEST_LIST:
        gains = weight @ np.maximum(reached - lost, 0)
        if gains.max() < _WORTH:
            break
        chosen.append(int(gains.argmax()))
        reached = np.minimum(reached, lost[:, chosen[-1:]])
    return contenders[chosen].tolist()


def _worth_keeping(costs: Array, lost: Array, weight: Array) -> Array:
    """Say which kernels each leaf keeps.

    Latest first, it drops those without which the cheapest kernel is about as good.
    """
    keep, share = np.ones(costs.shape[:2], bool), weight / weight.sum(axis=1, keepdims=True)
    # Complex numbers are ordered by their real part, so the least cost brings its regret along.
    ranked = costs + 1j * lost
    nothing = np.complex64(complex(np.inf, regret(np.zeros(1))[0]))
    earlier = np.minimum.accumulate(ranked, axis=1)
    later = np.full_like(ranked[:, 0], nothing)
    for slot in reversed(range(costs.shape[1])):
        without = np.minimum(earlier[:, slot - 1], later) if slot else later
        saved = ((without.imag - np.minimum(without, ranked[:, slot]).imag) * share).sum(axis=1)
        keep[:, slot] = (saved > _WORTH) | (slot == 0) & ~keep[:, 1:].any(axis=1)
        later = np.where(keep[:, slot, None], np.minimum(later, ranked[:, slot]), later)
    return keep


def _threshold(formula: str, split: Split) -> float:
    """Round a threshold, to a whole number if the formula is whole, which Python compares quickest."""
    whole = "/" not in formula.replace("//", "") and "." not in formula
    return math.floor(split.threshold) if whole else float(f"{split.threshold:.7g}")
