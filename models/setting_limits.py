"""Finds limits that tie a size to a setting, such as `width <= BLOCK`, which all of the timed rows obey.

Failures beyond a limit show it, and so does a table that keeps within it more neatly than chance would.
Kernels share such a limit, so it also binds one that no measured problem was large enough to break.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import combinations, product
from math import prod
from typing import NamedTuple

import numpy as np

from tilepick.features.derived import whole_settings
from tilepick.features.matrix import Array
from tilepick.features.names import has_exact_rules
from tilepick.formula import function
from tilepick.kernel import Rule
from tilepick.models.dataset import Dataset

_AT_MOST, _MULTIPLE, _AT_LEAST = "size <= limit", "size % limit == 0", "size >= limit"
# This is how a block is held to the next power of two.
_OVER_HALF = "2 * size > limit"
# A limit with a constant is fitted to the successes, so it takes this many failures to show one, and chance
# must put them all beyond it less often than this.
_LEAST_FAILURES, _FAILURE_CHANCE = 2, 0.05
# A table shows a limit if chance would keep its rows within it less often than this. Tables of winners are
# small, and show nothing else of what a kernel can run, so a plain limit needs little evidence there.
_CHANCE, _CHANCE_OF_WINNERS = 1e-3, 0.3
# Most limits are refuted by the first few successes.
_FIRST_LOOK = 256


class Limit(NamedTuple):
    """A limit compares a product of sizes with a product of settings, in one of a few forms."""

    form: str
    sizes: tuple[str, ...]
    settings: tuple[str, ...]
    mode: tuple[str, str] | None = None  # the setting, and its value as text, of the kernels that it binds
    by_wins: bool = False  # whether only winners show it, so that speed alone may be the cause

    def test(self, limit: object) -> str:
        """Spell the limit for one value of the settings' product."""
        return self.form.replace("limit", "{}").replace("size", " * ".join(self.sizes)).format(limit)


class SettingLimits:
    """This judges limits by one variant's rows. `possible` has the pairs that kernels' own rules allow."""

    def __init__(self, data: Dataset, possible: Array) -> None:
        self._data, self._possible = data, possible
        allowed, worked = possible[data.problem_index, data.kernel_index], ~np.isnan(data.time_us)
        self._good, self._failed = np.flatnonzero(allowed & worked), np.flatnonzero(allowed & ~worked)
        self._sizes = dict(zip(data.op.problem.size_fields, data.sizes.T.astype(float), strict=True))
        self._known: dict[tuple[tuple[str, ...], tuple[str, str] | None], Array] = {}

    def shown(self) -> list[Limit]:
        """Return the limits that this variant's failures, gaps or winners show."""
        # A built-in op's tables leave out much for being slow, and its winners have rules of their own.
        has_gaps = self._data.op.is_declared and len(self._good) < self._possible.sum()
        if not (len(self._good) and (has_gaps or len(self._failed)) and any(self._configs)):
            return []
        unbroken = list(filter(self.is_obeyed, self._candidates()))
        found, unexplained = self._explaining(unbroken, self._failed, 1)
        # A constant can always be found that shuts out a kernel which never ran.
        unexplained = unexplained[self._ran[self._data.kernel_index[unexplained]]]
        if len(unexplained) >= _LEAST_FAILURES:
            rate = (len(self._failed) + 1) / (len(self._failed) + 1 + len(self._good))
            least = max(_LEAST_FAILURES, np.log(_FAILURE_CHANCE) / np.log(rate))
            found += self._explaining(list(self._fitted()), unexplained, least)[0]
        return found + (self._too_neat(unbroken) if has_gaps else [])

    def is_obeyed(self, limit: Limit) -> bool:
        """Say whether every timed row is within a limit."""
        few = self._good[:: len(self._good) // _FIRST_LOOK + 1]
        return bool(self._holds_on(limit, few).all() and self._holds_on(limit, self._good).all())

    def tells_kernels_apart(self, limit: Limit) -> bool:
        """Say whether a limit rules out some kernel on a problem that another kernel has run."""
        problems = np.unique(self._data.problem_index[self._good])
        return not self._holds(limit, problems[:, None], np.unique(self._values(limit))).all()

    def rules(self, limits: Sequence[Limit]) -> list[tuple[Rule, ...]]:
        """Return each kernel's rules, from those of the limits that this variant's rows obey."""
        rules: list[dict[str, Rule]] = [{} for _ in self._data.kernels]
        for limit in filter(self.is_obeyed, limits):
            spelt = " * ".join(limit.settings).join("()" if limit.settings[1:] else ("", ""))
            why = f"kernels like it were seen to work only where {limit.test(spelt)}"
            values = self._values(limit)
            if limit.by_wins and limit.form in (_AT_LEAST, _OVER_HALF):
                values = _without_gaps(values, limit.form)
            for kernel in np.flatnonzero(values).tolist():
                rules[kernel].setdefault(test := limit.test(values[kernel]), Rule(test, why))
        return [tuple(own.values()) for own in rules]

    def spans(self, limits: Sequence[Limit]) -> list[dict[str, tuple[int, int]]]:
        """Return for each kernel the range of a size that a limit leaves to its value of a setting alone.

        With `width <= BLOCK`, and blocks of 128 and 1,024, the widths from 129 up are left to the larger.
        """
        spans: list[dict[str, tuple[int, int]]] = [{} for _ in self._data.kernels]
        for limit in limits:
            if limit.form in (_AT_MOST, _AT_LEAST) and len(limit.sizes + limit.settings) == 2:
                values = self._values(limit)
                below, above = _neighbours(values)
                ends = (below + 1, values) if limit.form == _AT_MOST else (values, above - 1)
                for kernel in np.flatnonzero(values).tolist() if self.is_obeyed(limit) else ():
                    spans[kernel].setdefault(limit.sizes[0], (int(ends[0][kernel]), int(ends[1][kernel])))
        return spans

    @cached_property
    def _configs(self) -> list[Mapping[str, object]]:
        op = self._data.op
        return [{} if has_exact_rules(kernel) else op.config_of(kernel) for kernel in self._data.kernels]

    @cached_property
    def _settings(self) -> list[str]:
        kernels = [k for k, config in zip(self._data.kernels, self._configs, strict=True) if config]
        return whole_settings(self._data.op, kernels)

    def _values(self, limit: Limit) -> Array:
        """Return the settings' product for each kernel, or 0 for one that the limit does not bind."""
        if (key := (limit.settings, limit.mode)) not in self._known:
            if limit.mode:
                name, text = limit.mode
                bound = np.array([repr(config.get(name)) == text for config in self._configs])
                values = self._values(limit._replace(mode=None)) * bound
            elif len(limit.settings) > 1:
                values = np.prod([self._values(limit._replace(settings=(x,))) for x in limit.settings], 0)
            else:
                (name,) = limit.settings
                usable = name in self._settings
                values = np.array([(usable and config.get(name)) or 0 for config in self._configs], np.int64)
            self._known[key] = values
        return self._known[key]

    def _holds(self, limit: Limit, problems: Array, values: Array) -> Array:
        size = prod(self._sizes[name][problems] for name in limit.sizes)
        return function(limit.form, ("size", "limit"))(size, np.maximum(values, 1)) | (values == 0)

    def _holds_on(self, limit: Limit, rows: Array) -> Array:
        data = self._data
        return self._holds(limit, data.problem_index[rows], self._values(limit)[data.kernel_index[rows]])

    def _candidates(self) -> Iterator[Limit]:
        """Yield every plain limit, simplest first. A flag or a mode may decide whether a kernel has one."""
        forms, sizes = (_AT_MOST, _AT_LEAST, _MULTIPLE, _OVER_HALF), list(zip(self._sizes))
        singles = list(zip(self._settings))
        varying = [x for x in self._settings if len({config.get(x) for config in self._configs}) > 1]
        for settings, form, size in product([*singles, *combinations(varying, 2)], forms, sizes):
            yield Limit(form, size, settings)
        pairs = combinations([name for name, values in self._sizes.items() if np.ptp(values)], 2)
        yield from (Limit(_AT_MOST, pair, settings) for pair, settings in product(pairs, singles))
        for name in sorted({name for config in self._configs for name in config} - {*self._settings}):
            modes = sorted({repr(config.get(name)) for config in self._configs})
            for text, settings, form, size in product(modes * (len(modes) in (2, 3)), singles, forms, sizes):
                yield Limit(form, size, settings, (name, text))

    def _fitted(self) -> Iterator[Limit]:
        """Yield limits with a constant, as of threads or shared memory, each as tight as successes allow."""
        problems, kernels = self._data.problem_index[self._good], self._data.kernel_index[self._good]
        for setting, size in product(self._settings, self._sizes):
            plain = Limit(_AT_MOST, (size,), (setting,))
            values = self._values(plain)[kernels]
            if len(np.unique(values[values > 0])) > 1:
                sizes, values = self._sizes[size][problems][values > 0], values[values > 0]
                factor = 2.0 ** np.ceil(np.log2((sizes / values).max()))
                yield plain._replace(form=f"size <= {factor} * limit")
                yield plain._replace(form=f"size * limit <= {int((sizes * values).max())}")

    def _explaining(self, limits: Sequence[Limit], failed: Array, least: float) -> tuple[list[Limit], Array]:
        """Choose greedily the limits that account for `least` failures or more, and return those left."""
        beyond = [self._blamed_on(limit, failed) for limit in limits]
        chosen, left = list[Limit](), np.ones(len(failed), bool)
        while (most := max(counts := [int((rows & left).sum()) for rows in beyond], default=0)) >= least:
            first = beyond[counts.index(most)] & left
            # Where the data cannot tell which limit is the true one, all of them stand.
            chosen += [limit for limit, rows in zip(limits, beyond, strict=True) if (rows >= first).all()]
            left &= ~first
        return chosen, failed[left]

    def _blamed_on(self, limit: Limit, failed: Array) -> Array:
        """Mark the failures that a limit accounts for."""
        data, beyond = self._data, ~self._holds_on(limit, failed)
        if limit.form == _AT_MOST or not beyond.any():
            return beyond
        # A kernel that never ran may be too large for the device, which says nothing of small sizes.
        kernels = data.kernel_index[failed]
        telling = ~np.isin(kernels, kernels[~beyond]) & (data.faulty[failed] | (limit.form == _MULTIPLE))
        return beyond & (self._ran[kernels] | telling)

    @cached_property
    def _ran(self) -> Array:
        return np.bincount(self._data.kernel_index[self._good], minlength=len(self._data.kernels)) > 0

    def _too_neat(self, unbroken: Sequence[Limit]) -> list[Limit]:
        """Return the limits that the rows would hardly all obey if kernels had met problems at random."""
        data, found = self._data, []
        by_wins = bool(data.winner_only.mean() > 0.5)
        rows = np.bincount(data.problem_index[self._good], minlength=len(data.problems))
        timings = np.bincount(data.kernel_index[self._good], minlength=len(data.kernels))
        problems = np.flatnonzero(rows)
        weights = self._possible[problems] * timings.astype(np.float32)

        @cache
        def shares(settings: tuple[str, ...], mode: tuple[str, str] | None) -> tuple[Array, Array]:
            """Return the distinct values of some settings, and each one's share of every problem's odds."""
            values = self._values(Limit("", (), settings, mode))
            order = np.argsort(values)
            distinct, starts = np.unique(values[order], return_index=True)
            odds = np.add.reduceat(weights[:, order], starts, axis=1, dtype=float)
            return distinct, odds / odds.sum(axis=1, keepdims=True)

        for limit in unbroken:
            is_plain = len(limit.sizes + limit.settings) == 2
            # Blocks larger than a size are often left out for being slow, so that is not taken for a limit.
            if limit.form not in (_AT_MOST, _MULTIPLE) and not (by_wins and is_plain and not limit.mode):
                continue
            values, odds = shares(limit.settings, limit.mode)
            within = self._holds(limit, problems[:, None], values)
            log_chance = rows[problems] @ np.log((odds * within).sum(axis=1))
            lenient = by_wins and is_plain and limit.form in (_AT_MOST, _MULTIPLE)
            if log_chance < np.log(_CHANCE_OF_WINNERS if lenient else _CHANCE):
                found.append(limit._replace(by_wins=by_wins))
        return found


def _neighbours(values: Array) -> tuple[Array, Array]:
    """Return for each value the next smaller, or 0, and the next larger, or itself plus one."""
    distinct = np.unique([0, *values, values.max() + 1])
    places = np.searchsorted(distinct, values)
    return distinct[np.maximum(places - 1, 0)], distinct[places + 1]


def _without_gaps(values: Array, form: str) -> Array:
    """Loosen a floor on a size where no kernel with a smaller setting could take what it rules out."""
    below = _neighbours(values)[0]
    return np.minimum(values, 2 * below) if form == _OVER_HALF else values * (below > 0)
