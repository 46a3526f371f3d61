"""Predicts a kernel's fastest configuration, and races its favourites where it is unsure."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tilepick.integrations.tuner.learning.history import Point
from tilepick.search import Strategy

_MOST_PROBLEMS, _NEAR, _FAVOURITES = 256, 0.3, 10


class Prediction(NamedTuple):
    order: list[str]  # every allowed configuration, best first
    near: bool  # whether the first may be launched with no timing


class Learner:
    """Learns one kernel source, on one card and compiler. Only one thread may use it at a time."""

    def __init__(self, settings: Mapping[str, Mapping[str, Any]]) -> None:
        self._settings = dict(settings)
        self._told: deque[tuple[Point, dict[str, float], bool]] = deque(maxlen=_MOST_PROBLEMS)

    def add(self, name: str, settings: Mapping[str, Any]) -> None:
        self._settings[name] = settings

    def tell(self, point: Point, times: Mapping[str, float], foreign: bool = False) -> None:
        if (best := min(times.values(), default=math.inf)) < math.inf:
            self._told.append((point, {name: best / time for name, time in times.items()}, foreign))

    def predict(self, point: Point, allowed: Sequence[str]) -> Prediction:
        sums, weights = dict.fromkeys(allowed, 0.0), dict.fromkeys(allowed, 1e-9)
        nearby = set()
        for other, efficiencies, foreign in self._told:
            distance = _distance(point, other)
            if distance < _NEAR and not foreign:
                nearby |= {name for name, efficiency in efficiencies.items() if efficiency > 0.97}
            for name in efficiencies.keys() & sums.keys():
                sums[name] += efficiencies[name] / (0.01 + distance) ** 3
                weights[name] += 1 / (0.01 + distance) ** 3
        order = sorted(allowed, key=lambda name: -sums[name] / weights[name])
        return Prediction(order, bool(order) and order[0] in nearby)

    def strategy(self, point: Point, allowed: Sequence[str]) -> Strategy[str, float]:
        order = self.predict(point, allowed).order
        times = yield order[:_FAVOURITES] if self._told else order
        if min(times.values(), default=math.inf) == math.inf:
            yield order


def _distance(one: Point, other: Point) -> float:
    names = one.sizes.keys() | other.sizes.keys()
    steps = (abs(math.log2((1 + one.sizes.get(x, 0)) / (1 + other.sizes.get(x, 0)))) for x in names)
    return max(steps, default=0.0) + (one.variant != other.variant)
