"""Puts a teacher's own answers along each measured line ahead of the distilled tree, which blurs them."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilepick.features.matrix import Array
from tilepick.kernel import Kernel
from tilepick.models.dataset import Dataset
from tilepick.models.predictor import Predictor
from tilepick.models.validity import valid_pairs
from tilepick.models.winners.lines import line_keys, running_size
from tilepick.ops.problem import Variant
from tilepick.selection.tree import Branch

_MOST_LINES, _MOST_PAIRS, _RANKING = 300, 3_000_000, 3
# Steps go on to this many times the largest measured size.
_BEYOND = 4
# Where a step may end: at every size up to 16, then at whole tiles, about sixteen to a doubling.
_LADDER = sorted({*range(1, 16), *(-(-(i << e) // 16) * 16 for e in range(44) for i in range(16, 32))})


def with_steps(
    selector: dict[str, Any], teacher: Predictor, datasets: Mapping[Variant, Dataset], variant: Variant
) -> dict[str, Any]:
    """Add the measured lines of every variant to `selector`, the content of one variant's selector file."""
    data, every = datasets[variant], np.unique(np.vstack([part.sizes for part in datasets.values()]), axis=0)
    running, names = running_size(data.op, every), data.op.problem.size_fields
    measured = defaultdict(list)
    for key, size in zip(line_keys(every, running), every[:, running].tolist(), strict=True):
        measured[key].append(size)
    # Where most problems are on a line of their own, the table is a scatter, and they have no gaps to fill.
    fewest = 1 if len(measured) <= len(every) / 2 else 2
    keys = sorted((k for k in measured if len(measured[k]) >= fewest), key=lambda key: -len(measured[key]))
    if not keys:
        return selector
    by_name = {kernel.name: kernel for kernel in data.kernels}
    kernels = [by_name[name] for name in selector["kernels"]["names"]]
    formulas = [*selector["formulas"], *(text for text in (*names, "1") if text not in selector["formulas"])]
    along, *across = (formulas.index(name) for name in (names[running], *np.delete(names, running)))
    # The tree's root moves to the end of its parts, and each line becomes a part after that.
    parts = ["", *selector["parts"][1:], selector["parts"][0]]
    tree, lines = len(parts) - 1, {}
    ladder = [size for size in _LADDER if size <= _BEYOND * every[:, running].max()]
    for key in keys[: min(_MOST_LINES, 1 + _MOST_PAIRS // (len(ladder) * len(kernels) * len(datasets)))]:
        ends = sorted({*ladder, *measured[key]})
        sizes = np.insert(np.tile(np.array(key, np.int64), (len(ends), 1)), running, ends, axis=1)
        steps = _steps(teacher, data, kernels, sizes, running)
        leaves = {end: [ranking] if ranking else tree for end, ranking in steps.items()}
        lines[key] = len(parts)
        parts.append(_text([along, ends[-1], _search(along, list(leaves), leaves.__getitem__), tree]))
    parts[0] = _text(_lookup(lines, across, tree))
    # The lines may run beyond the problems that the tree was taught, so it is always walked.
    costs = {"costs": selector["costs"] | {"reach": formulas.index("1")}} if "costs" in selector else {}
    return selector | {"formulas": formulas, "parts": parts} | costs


def _steps(
    teacher: Predictor, data: Dataset, kernels: Sequence[Kernel], sizes: Array, running: int
) -> dict[int, list[int]]:
    """Return for the sizes up to each end its best kernels, and the best that can run the first of them."""
    scores = teacher.scores(data.variants[0], sizes, kernels)
    starts = sizes.copy()
    starts[:, running] = np.r_[0, sizes[:-1, running]] + 1
    steps: dict[int, list[int]] = {}
    last: tuple[int, list[int]] | None = None
    for end, row, able in zip(
        sizes[:, running].tolist(), scores, valid_pairs(data.op, kernels, starts), strict=True
    ):
        order = np.argsort(-row, kind="stable")[: np.isfinite(row).sum()]
        deciding = [*order[:1].tolist(), *order[able[order]][:1].tolist()]
        if last and last[1] == deciding:
            del steps[last[0]]
        steps[end], last = list(dict.fromkeys([*deciding, *order[:_RANKING].tolist()])), (end, deciding)
    return steps


def _search(formula: int, values: Sequence[int], leaf: Callable[[int], Branch]) -> Branch:
    """Finds the first of the sorted values that is no less than the formula's."""
    if len(values) == 1:
        return leaf(values[0])
    low, high = values[: len(values) // 2], values[len(values) // 2 :]
    return [formula, low[-1], _search(formula, low, leaf), _search(formula, high, leaf)]


def _lookup(lines: Mapping[tuple[int, ...], int], formulas: Sequence[int], otherwise: int) -> Branch:
    """Finds the part of the line whose sizes equal the formulas' values."""
    if not formulas:
        return lines[()]

    def exactly(value: int) -> Branch:
        rest = _lookup(
            {key[1:]: part for key, part in lines.items() if key[0] == value}, formulas[1:], otherwise
        )
        return [formulas[0], value - 1, otherwise, [formulas[0], value, rest, otherwise]]

    return _search(formulas[0], sorted({key[0] for key in lines}), exactly)


def _text(branch: Branch) -> str:
    return json.dumps(branch, separators=(",", ":"))
