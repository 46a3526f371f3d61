"""What a learner has been told, within a bound on its memory."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilepick.integrations.tuner.learning.gaussian import Array, squared_distances

_MOST_RECORDS, _KEPT_RECORDS = 256, 192
_LEAST_TIME_US = 1e-3
# When the history is thinned, foreign records count as this much closer to each other.
_FOREIGN_CLOSENESS = 0.25


class Point(NamedTuple):
    """One problem of a kernel."""

    variant: str  # its dtypes, flags and whatever else is not a size
    sizes: Mapping[str, int]


class Record(NamedTuple):
    """The times of the configurations that were measured on one problem."""

    point: Point
    times: Mapping[str, float]  # in microseconds, and infinite for one that cannot run
    foreign: bool = False  # measured on another card, compiler or source
    serial: int = 0  # how many records had been told, with this one

    @property
    def best_us(self) -> float:
        return min(self.times.values(), default=math.inf)

    @property
    def is_comparison(self) -> bool:
        """Whether it says that one configuration beats another."""
        return len(self.times) > 1 and self.best_us < math.inf


def usable_times(times: Mapping[str, float]) -> dict[str, float]:
    """Returns times that can be divided by each other. What is negative or not a number is a failure."""
    return {name: max(time, _LEAST_TIME_US) if time >= 0 else math.inf for name, time in times.items()}


def log_sizes(points: Sequence[Point], names: Sequence[str]) -> Array:
    """Returns a row of base-2 logarithms for each point. A size that is zero or missing gives -1."""
    rows = [[math.log2(max(point.sizes.get(name, 0), 0.5)) for name in names] for point in points]
    return np.array(rows).reshape(len(points), len(names))


def size_names(records: Sequence[Record]) -> list[str]:
    return sorted({name for record in records for name in record.point.sizes})


class History:
    """One record for each problem, oldest first. Past a limit, those most like another are forgotten."""

    def __init__(self) -> None:
        self._records: dict[tuple[Any, ...], Record] = {}
        self.serial = 0

    def add(self, point: Point, times: Mapping[str, float], foreign: bool) -> None:
        key = _key(point, foreign)
        earlier = self._records.pop(key).times if key in self._records else {}
        self.serial += 1
        point = Point(point.variant, dict(point.sizes))
        self._records[key] = Record(point, {**earlier, **usable_times(times)}, foreign, self.serial)
        if len(self._records) > _MOST_RECORDS:
            self._thin()

    def times_at(self, point: Point) -> Mapping[str, float]:
        """Returns what was measured on this very problem, with this card and compiler."""
        record = self._records.get(_key(point, False))
        return record.times if record else {}

    def records(self) -> list[Record]:
        return list(self._records.values())

    def _thin(self) -> None:
        keys, records = list(self._records), self.records()
        logs = log_sizes([record.point for record in records], size_names(records))
        kinds = kind_numbers(records)
        distances = squared_distances(logs, logs) + 1e6 * (kinds[:, None] != kinds)
        distances[[record.foreign for record in records]] *= _FOREIGN_CLOSENESS
        # Of two that are alike, the one with fewer timings goes.
        distances *= np.array([len(record.times) for record in records])[:, None]
        np.fill_diagonal(distances, np.inf)
        for _ in range(len(keys) - _KEPT_RECORDS):
            place = int(distances.argmin()) // len(keys)
            distances[place] = distances[:, place] = np.inf
            del self._records[keys[place]]


def kind_numbers(records: Sequence[Record]) -> Array:
    """Numbers the records so that those of one variant and origin have the same number."""
    numbers: dict[tuple[str, bool], int] = {}
    return np.array([numbers.setdefault((r.point.variant, r.foreign), len(numbers)) for r in records])


def _key(point: Point, foreign: bool) -> tuple[Any, ...]:
    return point.variant, frozenset(point.sizes.items()), foreign
