"""Estimates the chance that a configuration can run a problem, from where it and its like have failed.

A rule says that a group of configurations, such as those with one value of a setting, fails once some
measure of the problem passes a threshold. Each failure is blamed on the rules that no success
contradicts.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tilepick.integrations.tuner.learning.gaussian import Array
from tilepick.integrations.tuner.learning.history import Point, Record, log_sizes, size_names
from tilepick.integrations.tuner.learning.settings import Settings

_MOST_FAILURES, _BLAME_STEPS = 1000, 4
# That a failure follows no rule has the support of this many failures.
_FLUKE = 0.05
# A threshold lies at most this many octaves short of a failure.
_REACH = 2.0
# A rule that was wrongly blamed is only found out by trying what it rules out. So a configuration keeps this
# chance, which falls with its own failures and with those of the race.
_DOUBT = 0.3
# Divisibility by a larger power of two than this is not told apart.
_MOST_DIVISOR = 256


def chances_of_running(
    records: Sequence[Record],
    settings: Settings,
    point: Point,
    names: Sequence[str],
    raced: Mapping[str, float],
) -> Array:
    """Returns a chance for each name, which is 1 if nothing has failed. `raced` has the point's own times."""
    records = [*records, Record(point, raced)]
    if not any(math.inf in record.times.values() for record in records):
        return np.ones(len(names))
    problem = np.repeat(np.arange(len(records)), [len(record.times) for record in records])
    configuration = np.array([settings.places[name] for record in records for name in record.times])
    groups = settings.groups[configuration]
    ran = np.array([time < math.inf for record in records for time in record.times.values()])
    measures = _measures([record.point for record in records], size_names(records))

    # By group and measure: the highest value at which a member has run.
    has_run = np.zeros((settings.groups.max() + 1, len(records)), bool)
    has_run[groups[ran], problem[ran, None]] = True
    ceilings = np.array([measures[row].max(axis=0, initial=-np.inf) for row in has_run])

    # By failure, each of its groups, and measure.
    failures = np.flatnonzero(~ran)[-_MOST_FAILURES:]
    suspects, values = groups[failures], measures[problem[failures], None]
    margins = np.minimum(values - ceilings[suspects], _REACH)
    failure, slot, measure = np.nonzero(margins > 0)
    rule = suspects[failure, slot] * measures.shape[1] + measure
    shortfalls = values[failure, 0, measure] - measures[-1, measure]
    applies = (1 - shortfalls / margins[failure, slot, measure]).clip(0, 1)
    risks = np.zeros(ceilings.size)
    np.maximum.at(risks, rule, _blame(failure, rule) * applies)
    by_group = risks.reshape(ceilings.shape).sum(axis=1)
    places = [settings.places[name] for name in names]
    own_failures = np.bincount(configuration[~ran], minlength=len(settings.places))[places]
    doubts = _DOUBT / (1 + own_failures) / (1 + list(raced.values()).count(math.inf))
    return np.maximum(1 - by_group[settings.groups[places]].sum(axis=1), doubts)


def _blame(failure: Array, rule: Array) -> Array:
    """Shares each failure among the rules paired with it, favouring those that explain many others."""
    blame = np.ones(len(rule))
    for _ in range(_BLAME_STEPS):
        support = np.bincount(rule, blame)[rule]
        blame = support / (np.bincount(failure, support)[failure] + _FLUKE)
    return blame


def _measures(points: Sequence[Point], names: Sequence[str]) -> Array:
    """Returns a row for each point: how large, small and indivisible its sizes are, and its variant."""
    logs = log_sizes(points, names)
    logs = np.column_stack([logs, logs.sum(axis=1)])
    divisors = [[math.gcd(point.sizes.get(name, 0), _MOST_DIVISOR) for name in names] for point in points]
    variants = np.array([point.variant for point in points])
    measures = np.hstack(
        [logs, -logs, -np.log2(divisors), _REACH * (variants[:, None] == np.unique(variants))]
    )
    # Sizes that keep their ratios, as a length and its strides do, count once.
    return np.unique((measures - measures[0]).round(6), axis=1)
