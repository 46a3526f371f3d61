"""Ways of choosing a kernel, ours and the baselines, in the form that scoring takes.

All of them pass over kernels whose rules exclude the problem, so only the ranking differs.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from tilepick.errors import NoKernelError
from tilepick.features.matrix import Array
from tilepick.kernel import Kernel
from tilepick.models.ranker import load_pool, load_predictor
from tilepick.models.scoring.scores import Method
from tilepick.models.validity import valid_pairs
from tilepick.ops.estimate import estimated_us
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.overrides import Overrides
from tilepick.selection.select import forget_models, select_for, selector_for
from tilepick.selection.selector import TreeSelector

OURS, RANKER = "tilepick", "full ranker"
_NEIGHBOURS = 50
# Scores every kernel (column) on some problems (rows) of one variant. Higher is better.
Scorer = Callable[[Variant, Array, Sequence[Kernel]], Array]


def methods_of(path: Path) -> dict[str, Method]:
    """Return what a model folder answers, and the baselines that can be had from the same training data."""
    folder = ModelFolder(path)
    op, device = folder.op, folder.device
    forget_models()
    pools = {variant: load_pool(folder, variant) for variant in folder.variants}
    selectors = {variant: TreeSelector(folder, variant, "model", Overrides()) for variant in folder.variants}

    def served(problem: Problem) -> Iterator[str]:
        with suppress(NoKernelError):
            pick = select_for(op, problem, device, path).name
            selector = selector_for(op, problem.variant, device, path)
            yield pick
            yield from (
                name
                for index in selector.candidates(problem.sizes)
                if (name := selector.names[index]) != pick
            )

    def analytical(variant: Variant, sizes: Array, kernels: Sequence[Kernel]) -> Array:
        p = op.view(sizes.T.astype(float), variant)
        return -np.column_stack([estimated_us(op, device, p, kernel) for kernel in kernels])

    return {
        OURS: lambda problems: map(served, problems),
        RANKER: from_scores(load_predictor(folder).scores, pools),
        "nearest shape": _from_selectors(_nearest, selectors),
        "analytical": from_scores(analytical, pools),
        "best single": _from_selectors(lambda selector, _: selector.by_mean_efficiency, selectors),
    }


def from_scores(scorer: Scorer, pools: Mapping[Variant, Sequence[Kernel]]) -> Method:
    def method(problems: Sequence[Problem]) -> Iterable[Iterable[str]]:
        rankings: list[Iterable[str]] = [() for _ in problems]
        for variant, kernels in pools.items():
            if places := [place for place, problem in enumerate(problems) if problem.variant == variant]:
                sizes = np.array([problems[place].sizes for place in places])
                names = np.array([kernel.name for kernel in kernels], object)
                valid = valid_pairs(Op(problems[0].op, type(problems[0])), kernels, sizes)
                for place, row, able in zip(places, scorer(variant, sizes, kernels), valid, strict=True):
                    rankings[place] = names[able][np.argsort(-row[able], kind="stable")]
        return rankings

    return method


def _from_selectors(
    order: Callable[[TreeSelector, Problem], Iterable[int]], selectors: Mapping[Variant, TreeSelector]
) -> Method:
    def ranking(problem: Problem) -> Iterable[str]:
        if (selector := selectors.get(problem.variant)) is None:
            return ()
        indices = dict.fromkeys(order(selector, problem))
        return (selector.names[index] for index in indices if selector.allows(index, problem.sizes))

    return lambda problems: map(ranking, problems)


def _nearest(selector: TreeSelector, problem: Problem) -> Iterable[int]:
    """Return the winners of the closest measured problems, by the logarithms of the sizes."""
    (closest,) = _neighbours(selector).kneighbors(np.log([problem.sizes]), return_distance=False)
    winners = list(selector.measured.values())
    return chain(*(winners[index] for index in closest), selector.by_mean_efficiency)


@lru_cache(maxsize=32)
def _neighbours(selector: TreeSelector) -> Any:
    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(selector.measured)), algorithm="kd_tree")
    return search.fit(np.log(list(selector.measured)))
