"""Finds which of a kernel's sizes matter, from how its best time follows them."""

import math
from collections.abc import Sequence

import numpy as np

from tilepick.integrations.tuner.learning.gaussian import Array, log_evidence, matern, squared_distances
from tilepick.integrations.tuner.learning.history import Point, Record, kind_numbers, log_sizes, size_names

_NEWEST = 64
# The best time's prior, in octaves: its slope in a size, the length scale of its bends, and its noise.
_SLOPE, _BEND_OCTAVES, _NOISES = 0.6, 4.0, (0.05, 0.25)
_KIND_VARIANCE, _LEVEL_VARIANCE = 2.0, 25.0
# A size is irrelevant once the times are likelier without it by this much, in nats.
_IRRELEVANT = 2.0
# Problems within so many octaves of each other should have times within this ratio.
_SAME_PLACE, _SAME_TIME = 0.1, 1.25
_AMONG_LARGEST = 0.5  # octaves
# Triton compiles a kernel afresh for an integer that divides by this.
_ALIGNMENT = 16


class Sizes:
    """The sizes of some records, each with a weight.

    Sizes that move together, as a length and its strides do, share a weight of one. A size that changes and
    leaves the time alone, as a seed does, has none.
    """

    def __init__(self, records: Sequence[Record]) -> None:
        self.names = size_names(records)
        self.logs = log_sizes([record.point for record in records], self.names)
        self.aligned = self.alignment([record.point for record in records])
        self._records, self._centre = records[-_NEWEST:], self.logs.mean(axis=0)
        times = np.log2([record.best_us for record in self._records])
        self._level, self._times = times.mean(), times - times.mean()
        shares, groups = _shares(self.logs), _proportional(self.logs[-_NEWEST:])
        self.weights = shares
        evidence, self._noise = self._evidence(shares)
        for group in groups:
            weights = self.weights.copy()
            weights[group] = 0
            without, noise = self._evidence(weights)
            # A length may be needless beside its strides or a tensor's size, but it is not irrelevant.
            others = ~np.isin(np.arange(len(shares)), group)
            if without < evidence + _IRRELEVANT or _determined(self.logs, others)[group[0]]:
                continue
            if not self._confuses_problems(weights):
                self.weights, evidence, self._noise = weights, without, noise
        # The few that the other relevant sizes are products of, preferring short names.
        basis = np.zeros(len(self.names), bool)
        shortest = [min(group, key=lambda place: len(self.names[place])) for group in groups]
        for place in sorted(shortest, key=lambda place: len(self.names[place])):
            basis[place] = self.weights[place] > 0 and not _determined(self.logs, basis)[place]
        self.basis = [self.names[place] for place in np.flatnonzero(basis)]
        varies = np.ptp(self.logs, axis=0) > 0
        self.relevant = {self.names[place] for place in np.flatnonzero(varies & (self.weights > 0))}

    def alignment(self, points: Sequence[Point]) -> Array:
        rows = [[point.sizes.get(name, 0) % _ALIGNMENT == 0 for name in self.names] for point in points]
        return np.array(rows, float).reshape(len(points), len(self.names))

    def expected_time(self, point: Point) -> tuple[float, float]:
        """Returns the mean and the deviation of the base-2 logarithm of a problem's best time."""
        logs = np.vstack([self.logs[-_NEWEST:], log_sizes([point], self.names)])
        covariance = self._covariance([*self._records, Record(point, {})], logs, self.weights)
        covariance += self._noise**2 * np.eye(len(logs))
        shares = np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1])
        return self._level + shares @ self._times, math.sqrt(
            covariance[-1, -1] - shares @ covariance[:-1, -1]
        )

    def is_among_largest(self, point: Point) -> bool:
        """Whether a problem is about as large as any so far, by its sizes or by its expected time."""
        size, largest = log_sizes([point], self.names)[0] @ self.weights, (self.logs @ self.weights).max()
        excess = max(size - largest, self.expected_time(point)[0] - self._level - self._times.max())
        return excess > -_AMONG_LARGEST

    def _confuses_problems(self, weights: Array) -> bool:
        """Whether two problems would look the same, though some configuration's time on them differs."""
        places, kinds = self.logs[-_NEWEST:] * np.sqrt(weights), kind_numbers(self._records)
        alike = (squared_distances(places, places) < _SAME_PLACE**2) & (kinds[:, None] == kinds)
        for first, second in np.argwhere(np.triu(alike, 1)).tolist():
            a, b = self._records[first].times, self._records[second].times
            if any(max(a[x], b[x]) > _SAME_TIME * min(a[x], b[x]) for x in a.keys() & b.keys()):
                return True
        return False

    def _evidence(self, weights: Array) -> tuple[float, float]:
        covariance = self._covariance(self._records, self.logs[-_NEWEST:], weights)
        identity = np.eye(len(covariance))
        return max((log_evidence(covariance + noise**2 * identity, self._times), noise) for noise in _NOISES)

    def _covariance(self, records: Sequence[Record], logs: Array, weights: Array) -> Array:
        places, kinds = (logs - self._centre) * np.sqrt(weights), kind_numbers(records)
        trend = _SLOPE**2 * places @ places.T + matern(places / _BEND_OCTAVES, places / _BEND_OCTAVES)
        return _LEVEL_VARIANCE + _KIND_VARIANCE * (kinds[:, None] == kinds) + trend


def _shares(logs: Array) -> Array:
    """Gives each column one over the number that move with it. Equal constants are taken to move together."""
    centred = logs - logs.mean(axis=0)
    constant = np.ptp(logs, axis=0) == 0
    directions = centred / np.where(constant, np.inf, np.linalg.norm(centred, axis=0))
    equal_constants = constant[:, None] & constant & (logs[0][:, None] == logs[0])
    return 1 / ((directions.T @ directions) ** 4 + equal_constants).sum(axis=1)


def _determined(logs: Array, given: Array) -> Array:
    """Marks the columns that are products of powers of the given ones, if there are rows enough to tell."""
    centred = logs - logs.mean(axis=0)
    powers, _, rank, _ = np.linalg.lstsq(centred[:, given], centred, rcond=1e-6)
    return (np.abs(centred[:, given] @ powers - centred).max(axis=0) < 1e-3) & (rank < len(logs) - 1)


def _proportional(logs: Array) -> list[list[int]]:
    """Groups the columns that vary, so that those in a group keep their ratios."""
    groups: dict[tuple[float, ...], list[int]] = {}
    for place, changes in enumerate((logs - logs[0]).T.round(6).tolist()):
        if any(changes):
            groups.setdefault(tuple(changes), []).append(place)
    return list(groups.values())
