"""Finds, from timings alone, how a declared op's settings cut up its sizes, and which features are useful.

Of all a kernel's features, its number of blocks matters most, as time rises in steps with each wave of them.
So the grid is searched for first: the product whose steps best explain the timings.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations
from math import prod

import numpy as np

from tilepick.features.derived import Derived, whole_settings
from tilepick.features.matrix import Array
from tilepick.formula import cdiv, function
from tilepick.models.dataset import Dataset
from tilepick.models.training.boosting import lightgbm_parameters
from tilepick.ops.problem import Variant

_SAMPLE_ROWS = 6000
_BEAM, _ROUNDS = 6, 6
# Each factor of a grid must explain this much of the error, so that noise adds none.
_FACTOR_COST = 1.01
_MOST_CHOSEN = 16
# With more sizes than this, some are strides and the like, whose product says nothing of the work.
_FEW_SIZES = 6
# Features are in single precision, which must hold a problem's volume with room to spare.
_MOST_VOLUME, _MOST_BLOCKS = 2.0**80, 2.0**60
# A size counts toward the volume if it leaves at most this share of the best times unexplained.
_UNEXPLAINED = 0.8
# Triton's own settings, which cut up no size.
_NOT_TILES = ("num_warps", "num_stages", "num_ctas", "maxnreg", "waves_per_eu")

# A size and the setting that tiles it; or a size or a setting that counts whole, and "1".
Factor = tuple[str, str]
Grid = frozenset[Factor]


class _Sample:
    """Some timed rows of every variant. `columns` has their sizes and settings, under formulas' names."""

    def __init__(self, parts: Sequence[Dataset], settings: Sequence[str], seed: int) -> None:
        rng, share = np.random.default_rng(seed), _SAMPLE_ROWS / sum(map(len, parts))
        blocks, problems, kernels = [], 0, 0
        for part in parts:
            rows = np.flatnonzero((part.efficiency > 0) & (rng.random(len(part)) < share))
            problem, kernel = part.problem_index[rows], part.kernel_index[rows]
            values = np.array([[k.traits.get(name) or 1 for name in settings] for k in part.kernels], float)
            known = problems + problem, kernels + kernel, part.efficiency[rows]
            blocks.append(np.column_stack([*known, part.sizes[problem], values[kernel]]))
            problems, kernels = problems + len(part.problems), kernels + len(part.kernels)
        problem, kernel, self.efficiency, *columns = np.vstack(blocks).T.copy()
        names = (*parts[0].op.problem.size_fields, *(f"_{place}" for place in range(len(settings))))
        self.columns: dict[str, Array] = dict(zip(names, columns, strict=True))
        self._weight = np.sqrt(self.efficiency)
        indices = problem.astype(int), kernel.astype(int)
        self._groups = [(index, np.bincount(index, self._weight) + 1e-9) for index in indices]
        self._target = self._interaction(-np.log(self.efficiency))

    def evaluate(self, text: str) -> Array:
        return function(text, tuple(self.columns))(*self.columns.values())

    def error(self, *factors: Array) -> float:
        """Return what is left of the log times, once the best powers of these factors are taken out."""
        basis = np.column_stack([self._interaction(np.log(factor)) for factor in factors])
        powers = np.linalg.solve(basis.T @ basis + 1e-3 * np.eye(len(factors)), basis.T @ self._target)
        return float(np.square(self._target - basis @ powers).sum())

    def _interaction(self, values: Array) -> Array:
        """Return the values weighted, less what the problem alone or the kernel alone accounts for."""
        for index, total in self._groups * 2:
            values = values - (np.bincount(index, self._weight * values) / total)[index]
        return values * np.sqrt(self._weight)


def derive(data: Mapping[Variant, Dataset], seed: int) -> Derived:
    parts = list(data.values())
    op = parts[0].op
    settings = whole_settings(op, [kernel for part in parts for kernel in part.kernels])
    sample = _Sample(parts, settings, seed)
    varying = [name for name, values in sample.columns.items() if len(np.unique(values)) > 1]
    sizes = [name for name in varying if name in op.problem.size_fields]
    spelling = {name: settings[int(name[1:])] for name in varying if name not in sizes}
    tiles = [name for name in spelling if spelling[name] not in _NOT_TILES]
    tilings = [(size, tile) for size in sizes for tile in tiles]
    named = [(size, tile) for size, tile in tilings if _last_word(spelling[tile]) == size.lower()]
    grid = sorted(_best_grid(sample, sizes, tiles, named, parts[0].device.compute_units))
    hint = op.declaration.blocks
    spread = re.findall(r"\w+", hint) if hint else [name for factor in grid for name in factor]
    # What the blocks do not share out, each of them loops over.
    unused = [tile for tile in tiles if tile not in spread and spelling[tile] not in spread]
    loops = [_best_loop(sample, size, unused, named) for size in sizes if size not in spread]
    volume = op.problem.size_fields
    if len(volume) > _FEW_SIZES or any(part.sizes.prod(1, float).max() > _MOST_VOLUME for part in parts):
        # Many sizes move together, so a setting is taken to tile only the one that it explains best.
        by_error = sorted(loops, key=lambda loop: -sample.error(sample.evaluate(_product([loop]))))
        tiled = {tile: name for name, tile in by_error if tile != "1"}.values()
        loops = [(name, tile if name in tiled else "1") for name, tile in loops]
        volume = _deciding_sizes(parts, [name for name in volume if name in (*spread, *tiled)])
        loops = [factor for factor in loops if factor[0] in volume]
    certain = [text for factor in grid + loops + named if factor in tilings for text in _fits(*factor)]
    of_sizes = _products_and_ratios(sizes)
    offered = [*_products_and_ratios(spelling), *(text for tiling in tilings for text in _fits(*tiling))]
    chosen = _most_useful(sample, [text for text in of_sizes + offered if text not in certain], certain, seed)
    product = " * ".join(volume)
    return Derived(
        settings,
        blocks=_product(grid) or product,
        steps=_product(loops) or "1",
        of_problem=list(dict.fromkeys([product, *(text for text in chosen if text in of_sizes)])),
        of_pair=list(dict.fromkeys(certain + [text for text in chosen if text not in of_sizes])),
        volume=product,
    )


def _deciding_sizes(parts: Sequence[Dataset], certain: Sequence[str]) -> tuple[str, ...]:
    """Name the sizes that a problem's work grows with: `certain`, then those that explain its best time."""
    names = parts[0].op.problem.size_fields
    logs = dict(zip(names, np.log(np.vstack([part.sizes for part in parts])).T, strict=True))
    times = np.concatenate([np.log(part.best_us / np.nanmedian(part.best_us)) for part in parts])
    timed = ~np.isnan(times)

    def fits(sizes: Sequence[str]) -> bool:
        return bool(np.sum([logs[name] for name in sizes], axis=0).max() <= np.log(_MOST_VOLUME))

    def unexplained(sizes: Sequence[str]) -> float:
        basis = np.column_stack([np.ones(len(times)), *(logs[name] for name in sizes)])[timed]
        powers = np.linalg.lstsq(basis, times[timed], rcond=None)[0]
        return float(np.square(times[timed] - basis @ powers).sum())

    chosen: list[str] = []
    for name in certain:
        chosen += [name] if fits([*chosen, name]) else []
    while longer := [[*chosen, name] for name in names if name not in chosen and fits([*chosen, name])]:
        best = min(longer, key=unexplained)
        if chosen and unexplained(best) >= _UNEXPLAINED * unexplained(chosen):
            break
        chosen = best
    return tuple(chosen)


def _last_word(setting: str) -> str:
    """Return the size that a setting is likely to tile, which is m for BLOCK_SIZE_M, tile_m and BM."""
    return re.sub(r"^(block|tile|b)_?(size_?)?|.*_", "", setting.lower(), count=1)


def _tile_count(size: str, tile: str) -> str:
    return f"(({size} + ({tile} - 1)) // {tile})"


def _product(factors: Iterable[Factor]) -> str:
    return " * ".join(name if tile == "1" else _tile_count(name, tile) for name, tile in factors)


def _fits(size: str, tile: str) -> list[str]:
    """Return formulas for how many tiles a size takes, and how much of them it fills."""
    return [f"{size} / {tile}", f"{size} / ({_tile_count(size, tile)} * {tile})"]


def _products_and_ratios(names: Iterable[str]) -> list[str]:
    return [f"{a} {symbol} {b}" for a, b in combinations(names, 2) for symbol in "*/"]


def _best_grid(sample: _Sample, sizes: list[str], tiles: list[str], named: list[Factor], units: int) -> Grid:
    """Find the grid by a beam search that adds, replaces or drops one factor at a time."""
    if not (sizes and tiles):
        return frozenset()
    # A setting that multiplies the blocks, as split-K does, can be 1.
    whole = sizes + [name for name in tiles if sample.columns[name].min() == 1]
    counts = {(name, "1"): sample.columns[name] for name in whole}
    counts |= {(a, b): cdiv(sample.columns[a], sample.columns[b]) for a in sizes for b in tiles}

    @cache
    def cost(grid: Grid) -> float:
        blocks = prod((counts[factor] for factor in sorted(grid)), start=np.ones_like(sample.efficiency))
        if blocks.max() > _MOST_BLOCKS:
            return np.inf
        return sample.error(blocks, np.ceil(blocks / units)) * _FACTOR_COST ** len(grid)

    def with_factor(grid: Grid, factor: Factor) -> Grid:
        return frozenset([factor, *(other for other in grid if {*other} & {*factor} <= {"1"})])

    def neighbours(grid: Grid) -> Iterator[Grid]:
        yield from (with_factor(grid, factor) for factor in counts)
        yield from (grid - {factor} for factor in sorted(grid))

    untiled = likely = frozenset((name, "1") for name in sizes)
    for factor in named:
        likely = with_factor(likely, factor)
    best = []
    for start in dict.fromkeys([likely, untiled, frozenset[Factor]()]):
        beam = [start]
        for _ in range(_ROUNDS):
            found = dict.fromkeys([*beam, *(other for grid in beam for other in neighbours(grid))])
            beam = sorted(found, key=cost)[:_BEAM]
        best.append(beam[0])
    return min(best, key=cost)


def _best_loop(sample: _Sample, size: str, tiles: list[str], named: list[Factor]) -> Factor:
    """Return the size with the setting that it seems to advance by, if any."""

    def cost(factor: Factor) -> float:
        return sample.error(sample.evaluate(_product([factor]))) * (1 if factor[1] == "1" else _FACTOR_COST)

    return min([x for x in named if x[0] == size] or [(size, tile) for tile in ("1", *tiles)], key=cost)


def _most_useful(sample: _Sample, offered: list[str], certain: list[str], seed: int) -> list[str]:
    """Return the formulas on which a small model of efficiency gains most. More would only add noise."""
    import lightgbm

    if len(offered) <= _MOST_CHOSEN:
        return offered
    features = np.column_stack([sample.evaluate(text) for text in (*offered, *certain, *sample.columns)])
    parameters = lightgbm_parameters(
        seed, num_leaves=24, feature_fraction=0.4, max_bin=63, min_data_in_leaf=5, num_threads=1
    )
    model = lightgbm.train(parameters, lightgbm.Dataset(features, sample.efficiency, params=parameters), 80)
    gains = model.feature_importance("gain")[: len(offered)]
    return [offered[place] for place in sorted(np.argsort(-gains, kind="stable")[:_MOST_CHOSEN])]
