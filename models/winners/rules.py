"""A table of winners shows no failures, so a kernel is kept to problems like those that it won."""

import math
import re
from collections.abc import Mapping

import numpy as np

from tilepick.features.matrix import Array
from tilepick.kernel import Kernel, Rule, multiple_of
from tilepick.models.dataset import Dataset
from tilepick.models.winners.lines import running_size

_WHY = "it was seen to run only such problems"
# How many times larger or smaller a size may be than those of a kernel's wins: with few wins, and with many.
_NEAR, _FAR, _MANY_WINS = 2, 4, 3
# The largest alignment that a kernel of unknown tiles is taken to need.
_USUAL_TILE = 128
# Pipelines that prefetch refuse a loop of fewer tiles than this.
_FEWEST_STEPS = 4
_CHANCE = 1e-3
# Some of aiter's assembly kernels are built for one shape, and named for it.
_ONE_SHAPE = re.compile(r"_m\d+_n\d+_k\d{3}")

# By size, a range that is left to a kernel because a limit keeps others from it.
Spans = Mapping[str, tuple[int, int]]


def rules_from_wins(data: Dataset, kernel: Kernel, won: Array, spans: Spans) -> list[Rule]:
    """Return rules that keep a kernel near its wins.

    `won` indexes problems of `data`, which is one variant's.
    """
    running, rules = running_size(data.op, data.sizes), []
    reach = 1 if _ONE_SHAPE.search(kernel.name) else _FAR if len(won) >= _MANY_WINS else _NEAR
    for column, name in enumerate(data.op.problem.size_fields):
        every, seen = data.sizes[:, column], data.sizes[won, column]
        least, most = int(seen.min()), int(seen.max())
        tile = _tile(kernel, name)
        low, high = -(-least // reach), most * reach if every.max() > 1 else 1
        if column != running:
            step = math.gcd(tile or _USUAL_TILE * _splits(kernel, name), *seen.tolist())
            low = max(low, min(least, _FEWEST_STEPS * tile)) if name == "k" else low
        else:
            # aiter looks a table up by a padded m, so each of its kernels must take any.
            step = 1 if "libtype" in kernel.traits else _telling_alignment(every, seen)
            # What wins at an end of the lines goes on winning beyond it.
            if reach == _FAR:
                low = 1 if least <= _NEAR * every.min() else low
                high = 0 if _NEAR * most >= every.max() else high
        if name in spans:
            low, high = min(low, max(spans[name][0], every.min())), high and max(high, spans[name][1])
        rules += multiple_of(name, step, _WHY)
        rules += [Rule(f"{name} >= {low}", _WHY)] * (low > 1) + [Rule(f"{name} <= {high}", _WHY)] * (high > 0)
    return rules


def _tile(kernel: Kernel, size: str) -> int:
    """Return what one block covers of a size, splits included; 0 if that is not known."""
    tile = kernel.traits.get(f"tile_{size}", 0)
    return max(tile * _splits(kernel, size), 0) if isinstance(tile, int) else 0


def _splits(kernel: Kernel, size: str) -> int:
    splits = kernel.traits.get("split_k", 1)
    return splits if size == "k" and isinstance(splits, int) and splits > 0 else 1


def _telling_alignment(every: Array, seen: Array) -> int:
    """Return the alignment that the wins share, if it is rare among sizes in their range."""
    among = every[(every >= seen.min()) & (every <= seen.max())]
    step = math.gcd(_USUAL_TILE, *seen.tolist())
    return step if np.mean(among % step == 0) ** len(seen) < _CHANCE else 1
