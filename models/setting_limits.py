"""Limits that tie a size to a setting, such as `width <= BLOCK`, as a declared op's failures show them.

Kernels share such a limit, so it also binds one that no measured problem was large enough to break.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from tilepick.features.derived import whole_settings
from tilepick.features.matrix import Array
from tilepick.formula import function
from tilepick.kernel import Rule
from tilepick.models.dataset import Dataset

_AT_MOST, _MULTIPLE = "size <= limit", "size % limit == 0"
# The last is how a block is held to the next power of two.
_FORMS = (_AT_MOST, "size >= limit", _MULTIPLE, "2 * size > limit")
# This many failures show a limit, if chance would put them all beyond it less often than this.
_LEAST_FAILURES, _CHANCE = 2, 0.05
# A table shows one when it lacks this many pairs beyond it, and has this share of those within.
_LEAST_GAPS, _DENSE = 10, 0.95
# Most limits are refuted by the first few successes.
_FIRST_LOOK = 256


class _Limit(NamedTuple):
    form: str
    size: str
    settings: str
    values: Array  # the settings' product for each kernel; 0 for one that the limit does not bind

    def holds(self, data: Dataset, problems: Array, kernels: Array) -> Array:
        sizes, limits = (
            data.sizes[problems, data.op.problem.size_fields.index(self.size)],
            self.values[kernels],
        )
        return function(self.form, ("size", "limit"))(sizes, np.maximum(limits, 1)) | (limits == 0)

    def rule(self, kernel: int) -> Rule:
        test = self.form.replace("limit", "{}").replace("size", self.size)
        why = f"kernels like it were seen to work only where {test.format(self.settings)}"
        return Rule(test.format(self.values[kernel]), why)


def setting_rules(data: Dataset, possible: Array) -> list[tuple[Rule, ...]]:
    """Return the limits of each kernel of one variant.

    `possible` has the pairs of problem and kernel that rules allow.
    """
    allowed = possible[data.problem_index, data.kernel_index]
    worked = ~np.isnan(data.time_us)
    good, failed = np.flatnonzero(allowed & worked), np.flatnonzero(allowed & ~worked)
    if not len(good) or len(good) == possible.sum():
        return [()] * len(data.kernels)

    def holds(limit: _Limit, rows: Array) -> Array:
        return limit.holds(data, data.problem_index[rows], data.kernel_index[rows])

    few = good[:: len(good) // _FIRST_LOOK + 1]
    unbroken = [limit for limit in _limits(data) if holds(limit, few).all() and holds(limit, good).all()]
    # A kernel that never ran may be too large to build, which says nothing of small sizes.
    ran = np.isin(data.kernel_index[failed], data.kernel_index[good])
    beyond = [~holds(limit, failed) & (ran | (limit.form == _AT_MOST)) for limit in unbroken]
    failure_rate = (ran.sum() + 1) / (ran.sum() + 1 + len(good))
    places = _explaining(beyond, data.faulty[failed], failure_rate)
    found = [unbroken[place] for place in places]
    found += [limit for limit in unbroken if _leaves_gaps(limit, data, possible)]
    return [
        tuple({rule.test: rule for rule in (x.rule(k) for x in found if x.values[k])}.values())
        for k in range(len(data.kernels))
    ]


def _limits(data: Dataset) -> Iterator[_Limit]:
    """Yield every candidate limit, simplest first.

    A flag or a mode may decide whether a kernel has a limit.
    """
    configs = [data.op.config_of(kernel) for kernel in data.kernels]
    whole = whole_settings(data.op, data.kernels)
    values = {name: np.array([config.get(name) or 0 for config in configs], np.int64) for name in whole}
    varying = [name for name in whole if np.ptp(values[name])]
    products = {f"({a} * {b})": values[a] * values[b] for a, b in combinations(varying, 2)}
    groups = [np.ones(len(configs), bool)]
    for name in sorted({name for config in configs for name in config} - {*whole}):
        modes = np.array([repr(config.get(name)) for config in configs])
        groups += [modes == mode for mode in np.unique(modes)] if len(set(modes)) in (2, 3) else []
    for place, group in enumerate(groups):
        limits = values if place else values | products
        for name, form, size in product(limits, _FORMS, data.op.problem.size_fields):
            yield _Limit(form, size, name, limits[name] * group)


def _explaining(beyond: Sequence[Array], faulty: Array, failure_rate: float) -> list[int]:
    """Choose greedily the places of a few limits that account for failures.

    `beyond` has each one's failures.
    """
    chosen, left = list[int](), np.ones(len(faulty), bool)
    while counts := [int((failures & left).sum()) for failures in beyond]:
        if (most := max(counts)) < _LEAST_FAILURES or failure_rate**most > _CHANCE:
            break
        tied = [place for place, count in enumerate(counts) if count == most]
        # Where the data cannot tell which limit keeps a result right, all of them stand.
        for place in tied if (faulty & beyond[tied[0]] & left).any() else tied[:1]:
            chosen.append(place)
            left &= ~beyond[place]
    return chosen


def _leaves_gaps(limit: _Limit, data: Dataset, possible: Array) -> bool:
    """Say whether whoever made the table left out just the pairs beyond the limit.

    Blocks larger than a size are often left out for being slow, so that is not taken for a limit.
    """
    if limit.form not in (_AT_MOST, _MULTIPLE) or "*" in limit.settings:
        return False
    within = possible & limit.holds(data, *np.ix_(*map(np.arange, possible.shape)))
    measured = np.zeros_like(possible)
    measured[data.problem_index, data.kernel_index] = True
    return bool((possible & ~within & ~measured).sum() >= _LEAST_GAPS and measured[within].mean() >= _DENSE)
