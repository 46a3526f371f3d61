"""A Gaussian process of the share of the best speed that a configuration loses on a problem."""

import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilepick.integrations.tuner.learning.gaussian import (
    Array,
    extended,
    likeliest_variances,
    matern,
    whitener,
)
from tilepick.integrations.tuner.learning.history import Point, Record, log_sizes
from tilepick.integrations.tuner.learning.settings import Settings
from tilepick.integrations.tuner.learning.sizes import Sizes
from tilepick.integrations.tuner.learning.tiling import (
    FOUR,
    Launches,
    Tiling,
    likeliest_tiling,
    named_tiling,
    occupancy,
)

# How many timings a model starts with, may grow to, is calibrated on, and takes from one problem.
_FIRST_TIMINGS, _MOST_TIMINGS, _CALIBRATION_TIMINGS, _PROBLEM_TIMINGS = 1200, 1600, 400, 200
_LEAST_FOR_TILING = 100
_USUAL_LOSS = 0.3
_PRIOR_PROBLEMS = 3
# One over the length scales of an octave of a size and of its alignment, for slow and for quick changes.
_SLOW, _QUICK = (0.15, 0.1), (0.33, 0.37)
# For each number that `occupancy` gives: one over its length scale, and the deviation of its slope.
_OCCUPANCY_SCALES = np.array([0.33, 0.1, 0.16, 0.2, 2.0, 0.5, 0.05, 0.14])
_OCCUPANCY_SLOPES = np.array([0.07, 0.05, 0.1, 0.13, 0.05, 0.01, 0.15, 0.04])
# The correlation of a pair with itself in another variant, and on another card or compiler.
_OTHER_VARIANT, _OTHER_ORIGIN = 0.95, 0.93
# The prior variance of each term of the covariance. A row is for problems: any two, slowly changing, quickly
# changing, and the same. A column is for configurations: any two, by each setting, by all, and the same.
_GRID_VARIANCES = np.array(
    [
        [0.02, 0.014, 0.001, 0.0002],
        [0.0003, 0.04, 0.005, 0.0002],
        [0.0001, 0.002, 0.003, 0.0006],
        [0.0003, 0.0001, 0.0002, 0.0003],
    ]
)
# Those of occupancy: its trend, by itself and with each setting, and its likeness with all the settings.
_OCCUPANCY_VARIANCES = np.array([1.0, 0.1, 0.007])


class _Pairs(NamedTuple):
    """Some pairs of a problem and a configuration."""

    logs: Array  # these three have a row for each problem
    aligned: Array
    kinds: Array  # its variant's checksum, whether it is foreign, and its serial
    problem: Array  # the rest have one for each pair
    configuration: Array
    occupancy: Array
    excess: Array  # the occupancy, less the least of any configuration on the problem
    loss: Array


class Model:
    """Predicts losses, which are 0 for a problem's fastest configuration, of those that can run it.

    Making one settles the tiling and the variances. Later records are added at little cost, and leave those.
    """

    def __init__(self, records: Sequence[Record], settings: Settings, sizes: Sizes, units: int) -> None:
        self.settings, self.sizes, self._compute_units = settings, sizes, units
        self.first_serial = self.serial = records[-1].serial
        self.first_records = len(records)
        self.tiling = named_tiling(settings, sizes.names)
        few = _thinned(records, _CALIBRATION_TIMINGS)
        if sum(len(record.times) for record in few) >= _LEAST_FOR_TILING:
            self.tiling = self._likeliest_tiling(self._measured(few))
        sample = self._measured(few)
        priors = np.concatenate([_GRID_VARIANCES.ravel(), _OCCUPANCY_VARIANCES])
        variances = likeliest_variances(list(self._terms(sample)), priors, sample.loss - _USUAL_LOSS)
        # Few problems cannot show that what is true of them is true of all.
        self._variances = np.maximum(variances, priors * _PRIOR_PROBLEMS / (_PRIOR_PROBLEMS + len(records)))
        self._known = self._measured(_thinned(records, _FIRST_TIMINGS))
        self._whitening = whitener(self._covariance(self._known, self._known))
        self._weigh()

    def has_room_for(self, records: Sequence[Record]) -> bool:
        more = sum(min(len(record.times), _PROBLEM_TIMINGS) for record in records)
        return len(self._known.loss) + more <= _MOST_TIMINGS

    def add(self, records: Sequence[Record]) -> None:
        new = self._measured(_thinned(records, _MOST_TIMINGS))
        cross = self._covariance(self._known, new)
        self._whitening = extended(self._whitening, cross, self._covariance(new, new))
        new = new._replace(problem=new.problem + len(self._known.logs))
        self._known = _Pairs(*map(np.concatenate, zip(self._known, new, strict=True)))
        self.serial = records[-1].serial
        self._weigh()

    def losses(self, point: Point, names: Sequence[str]) -> Array:
        """Returns the mean that `belief` gives, but quickly, as it sums most terms before it expands them."""
        known, asked = self._known, self._asked(point, names)
        kinship, problems = self._problem_factors(known, asked)
        grid, (of_trend, of_trend_by_each, of_likeness) = self._split_variances()
        by_any, by_each, by_all, by_same = (grid.T @ problems[..., 0])[:, known.problem] * self._weights
        weights = kinship[known.problem, 0] * self._weights
        effects, own_effects = (self.settings.effects[pairs.configuration] for pairs in (known, asked))
        slopes = (known.excess * _OCCUPANCY_SLOPES**2).T * weights
        trends = asked.excess * (
            of_trend * slopes.sum(axis=1) + of_trend_by_each * own_effects @ (slopes @ effects).T
        )
        similar = self._similarity(known, asked, np.float32)
        likely = similar * _likeness(known, asked, np.float32)
        return (
            _USUAL_LOSS
            + by_any.sum()
            + own_effects @ (by_each @ effects)
            + by_all.astype(np.float32) @ similar
            + np.bincount(known.configuration, by_same, len(self.settings.places))[asked.configuration]
            + trends.sum(axis=1)
            + of_likeness * (weights.astype(np.float32) @ likely)
        )

    def belief(self, point: Point, names: Sequence[str]) -> tuple[Array, Array]:
        """Returns the mean and the covariance of the losses that timing these configurations would show."""
        asked = self._asked(point, names)
        cross = self._covariance(self._known, asked)
        explained = self._whitening @ cross
        return _USUAL_LOSS + self._weights @ cross, self._covariance(asked, asked) - explained.T @ explained

    def _weigh(self) -> None:
        self._weights = self._whitening.T @ (self._whitening @ (self._known.loss - _USUAL_LOSS))

    def _asked(self, point: Point, names: Sequence[str]) -> _Pairs:
        return self._measured([Record(point, dict.fromkeys(names, 1.0))])

    def _measured(self, records: Sequence[Record]) -> _Pairs:
        points, settings = [record.point for record in records], self.settings
        logs = log_sizes(points, self.sizes.names)
        kinds = [(zlib.crc32(r.point.variant.encode()), r.foreign, r.serial) for r in records]
        problem = np.repeat(np.arange(len(records)), [len(record.times) for record in records])
        configuration = np.array([settings.places[name] for record in records for name in record.times])
        best = np.array([record.best_us for record in records])
        times = np.array([time for record in records for time in record.times.values()])
        every = occupancy(self.tiling, self._launches(logs[:, None], slice(None)), self._compute_units)
        every = np.broadcast_to(every, (len(records), *every.shape[-2:]))
        own = every[problem, configuration]
        return _Pairs(
            logs,
            self.sizes.alignment(points),
            np.array(kinds),
            problem,
            configuration,
            own,
            own - every.min(axis=1)[problem],
            1 - best[problem] / times,
        )

    def _launches(self, logs: Array, configuration: Array | slice) -> Launches:
        sizes = {name: logs[..., place] for place, name in enumerate(self.sizes.names)} | {
            FOUR: np.array(2.0)
        }
        tiles = {name: values[configuration] for name, values in self.settings.tiles.items()}
        return Launches(sizes, tiles, self.settings.splits[configuration], self.settings.warps[configuration])

    def _likeliest_tiling(self, pairs: _Pairs) -> Tiling:
        """Finds the tiling whose occupancy best explains, as a trend, what the other terms leave over."""
        terms = zip(_GRID_VARIANCES.ravel(), self._terms(pairs), strict=False)
        same_problem = pairs.problem[:, None] == pairs.problem
        whitening = whitener(sum(variance * term for variance, term in terms) + same_problem)
        losses = whitening @ (pairs.loss - _USUAL_LOSS)
        launches = self._launches(pairs.logs[pairs.problem], pairs.configuration)

        def evidence(tiling: Tiling) -> float:
            numbers = occupancy(tiling, launches, self._compute_units)
            trend = whitening @ ((numbers - numbers.mean(axis=0)) * _OCCUPANCY_SLOPES)
            precision, overlap = np.eye(trend.shape[1]) + trend.T @ trend, losses @ trend
            return 0.5 * float(
                overlap @ np.linalg.solve(precision, overlap) - np.linalg.slogdet(precision)[1]
            )

        return likeliest_tiling(self.tiling, self.sizes.basis, evidence)

    def _split_variances(self) -> tuple[Array, Array]:
        grid, rest = np.split(self._variances, [_GRID_VARIANCES.size])
        return grid.reshape(_GRID_VARIANCES.shape), rest

    def _problem_factors(self, a: _Pairs, b: _Pairs) -> tuple[Array, Array]:
        """Returns the problems' correlations by their kinds alone, and for each row of the variances."""
        roots = np.sqrt(self.sizes.weights)

        def places(pairs: _Pairs, scales: tuple[float, float]) -> Array:
            return np.hstack([scales[0] * roots * pairs.logs, scales[1] * roots * pairs.aligned])

        same = a.kinds[:, None] == b.kinds
        kinship = np.where(same[..., 0], 1, _OTHER_VARIANT) * np.where(same[..., 1], 1, _OTHER_ORIGIN)
        changing = [matern(places(a, scales), places(b, scales)) for scales in (_SLOW, _QUICK)]
        return kinship, kinship * np.stack([np.ones(kinship.shape), *changing, same[..., 2]])

    def _pair_factors(self, a: _Pairs, b: _Pairs) -> tuple[list[Array], list[Array]]:
        """Returns the pairs' correlations for each column of the variances, and the terms of occupancy."""
        by_each = self.settings.effects[a.configuration] @ self.settings.effects[b.configuration].T
        by_all = self._similarity(a, b)
        trend = (a.excess * _OCCUPANCY_SLOPES**2) @ b.excess.T
        return (
            [np.ones(1), by_each, by_all, a.configuration[:, None] == b.configuration],
            [trend, trend * by_each, _likeness(a, b) * by_all],
        )

    def _similarity(self, a: _Pairs, b: _Pairs, dtype: type = np.float64) -> Array:
        """Returns the correlations of the pairs' configurations, by all their settings together."""
        rows, places = np.unique(a.configuration, return_inverse=True)
        coordinates: Array = self.settings.coordinates.astype(dtype)
        return matern(coordinates[rows], coordinates[b.configuration])[places]

    def _terms(self, pairs: _Pairs) -> Iterator[Array]:
        kinship, problems = self._problem_factors(pairs, pairs)
        configurations, occupancies = self._pair_factors(pairs, pairs)
        for factor in problems:
            spread = _spread(factor, pairs, pairs)
            yield from (spread * other for other in configurations)
        spread = _spread(kinship, pairs, pairs)
        yield from (spread * term for term in occupancies)

    def _covariance(self, a: _Pairs, b: _Pairs) -> Array:
        kinship, problems = self._problem_factors(a, b)
        configurations, occupancies = self._pair_factors(a, b)
        grid, rest = self._split_variances()
        total = _spread(kinship, a, b) * sum(x * term for x, term in zip(rest, occupancies, strict=True))
        for variances, factor in zip(grid.T, configurations, strict=True):
            total += _spread(np.tensordot(variances, problems, 1), a, b) * factor
        return total


def _likeness(a: _Pairs, b: _Pairs, dtype: type = np.float64) -> Array:
    """Returns the correlations of the pairs by how they fill the card."""
    return matern(*((pairs.occupancy * _OCCUPANCY_SCALES).astype(dtype) for pairs in (a, b)))


def _spread(table: Array, a: _Pairs, b: _Pairs) -> Array:
    """Turns a table of problems by problems into one that broadcasts to pairs by pairs."""
    return table[a.problem] if len(b.logs) == 1 else table[:, b.problem][a.problem]


def _thinned(records: Sequence[Record], limit: int) -> list[Record]:
    """Keeps about `limit` timings and no failure: each problem's fastest few, and a spread of its others."""
    ranked = [sorted((n for n in r.times if r.times[n] < np.inf), key=r.times.__getitem__) for r in records]
    share = min(1, limit / sum(min(len(names), _PROBLEM_TIMINGS) for names in ranked))
    kept, room = [], limit
    for record, names in zip(reversed(records), reversed(ranked), strict=True):
        count = min(len(names), max(3, int(share * min(len(names), _PROBLEM_TIMINGS))))
        fastest = count // 2
        places = [*range(fastest), *np.linspace(fastest, len(names) - 1, count - fastest).round().astype(int)]
        if (room := room - count) < 0:
            break
        kept.append(record._replace(times={names[place]: record.times[names[place]] for place in places}))
    return kept[::-1]
