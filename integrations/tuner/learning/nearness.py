"""Says when what was measured around a problem is enough to launch with no timing."""

import math
from collections.abc import Sequence

import numpy as np

from tilepick.integrations.tuner.learning.history import Point, Record, log_sizes
from tilepick.integrations.tuner.learning.sizes import Sizes

# A neighbour is one of the few nearest problems, and is within this many octaves. Interpolating is safest
# along one size, so differences in further sizes count several times.
_NEIGHBOURS, _FURTHEST, _OFF_AXIS = 4, 1.6, 3
# How many octaves a size may lie below or above its neighbours'. Growing is what spills into another tile.
_BELOW, _ABOVE = 0.25, 0.1
# A small problem's time may not follow a size that matters further up. So even in a size that seems
# irrelevant, a problem may exceed its neighbours by only so many octaves.
_ABOVE_IRRELEVANT = 0.6
_LEAST_EFFICIENCY = 0.97


def agreed_favourite(
    records: Sequence[Record], sizes: Sizes, point: Point, allowed: Sequence[str]
) -> str | None:
    """Returns the configuration that is about the best on the measured problems around this one, if any is.

    `sizes` is that of the records.
    """
    neighbours = _neighbours(records, sizes, point)
    if not neighbours:
        return None
    worst = dict.fromkeys(allowed, math.inf)
    for record in neighbours:
        best = record.best_us
        worst = {name: min(least, best / record.times.get(name, math.inf)) for name, least in worst.items()}
    favourite = max(worst, key=worst.__getitem__)
    return favourite if worst[favourite] >= _LEAST_EFFICIENCY else None


def _neighbours(records: Sequence[Record], sizes: Sizes, point: Point) -> list[Record]:
    """Returns the fewest nearest records that lie on both sides of the point in each size, if any do."""
    own = np.flatnonzero([not r.foreign and r.point.variant == point.variant for r in records])
    if not len(own) or not point.sizes.keys() <= set(sizes.names):
        return []
    offsets, matters = sizes.logs[own] - log_sizes([point], sizes.names), sizes.weights > 0
    large_enough = (offsets[:, ~matters] >= -_ABOVE_IRRELEVANT).all(axis=1)
    own, offsets = own[large_enough], offsets[large_enough][:, matters]
    furthest, total = np.abs(offsets).max(axis=1, initial=0), np.abs(offsets) @ sizes.weights[matters]
    distances = furthest + _OFF_AXIS * (total - furthest).clip(0)
    # Of equally near ones, the newest comes first.
    nearest = np.lexsort((-own, distances))[:_NEIGHBOURS]
    nearest = nearest[distances[nearest] <= _FURTHEST]
    aligned_alike = (sizes.aligned[own[nearest]] == sizes.alignment([point]))[:, matters]
    sides = np.hstack([offsets[nearest] <= _BELOW, offsets[nearest] >= -_ABOVE, aligned_alike])
    enough = np.flatnonzero(np.logical_or.accumulate(sides).all(axis=1))
    return [records[place] for place in own[nearest[: enough[0] + 1]]] if len(enough) else []
