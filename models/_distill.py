"""Distils the ranker into one decision tree that plain Python, or C, walks in microseconds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilepick._estimate import working_traits
from tilepick._formula import Formula
from tilepick._kernel import Kernel
from tilepick._model_folder import kernel_to_json
from tilepick.features._matrix import Array, problem_features
from tilepick.models._dataset import Dataset
from tilepick.models._predictor import Predictor
from tilepick.models._subset import greedy_subset
from tilepick.models._synthetic import problems_like
from tilepick.models._validity import evaluate_formula, valid_pairs

_SHORTLIST = 96
_SURVEY_PAIRS = 1_000_000
_PROBLEMS = 100_000
_LEAVES = 4000
_LEAF_RANKING = 6
_MEASURED_RANKING = 5


def distil(predictor: Predictor, data: Dataset, seed: int) -> dict[str, Any]:
    """The content of a selector file, for one variant's data."""
    from sklearn.tree import DecisionTreeRegressor

    rng, variant = np.random.default_rng(seed), data.variants[0]
    order, count = _best_first(predictor, data, rng)
    kernels = [data.kernels[index] for index in order]
    shortlist = kernels[:count]
    sizes = problems_like(data, min(_PROBLEMS, 80 * len(data.problems)), rng)
    efficiency = _relative(predictor.scores(variant, sizes, shortlist, leaders_only=True))
    formulas = _formulas(data, shortlist)
    inputs = np.column_stack([evaluate_formula(data.op, text, sizes) for text in formulas])
    tree = DecisionTreeRegressor(max_leaf_nodes=_LEAVES, min_samples_leaf=3, max_depth=40, random_state=seed)
    tree.fit(inputs, efficiency**4)
    flops = data.op.flops(data.op.view(data.sizes.T.astype(float), variant))
    return {
        "kernels": [kernel_to_json(kernel) for kernel in kernels],
        **_tree_to_json(tree.tree_, formulas, _leaf_rankings(tree.apply(inputs), efficiency)),
        "measured": _measured_winners(data, np.argsort(order)),
        "by_mean_efficiency": np.argsort(
            -np.bincount(data.kernel_index, data.efficiency)[order], kind="stable"
        ).tolist(),
        "lowest": data.sizes.min(axis=0).tolist(),
        "highest": data.sizes.max(axis=0).tolist(),
        "most_flops": float(flops.max()),
    }


def _relative(scores: Array) -> Array:
    """Predicted efficiency against the best of each row; 0 where a kernel cannot run."""
    return np.exp(scores - np.nan_to_num(scores.max(axis=1, keepdims=True), neginf=0))


def _best_first(predictor: Predictor, data: Dataset, rng: np.random.Generator) -> tuple[list[int], int]:
    """All kernels, and how many of the first are worth choosing among."""
    count = int(np.clip(_SURVEY_PAIRS // len(data.kernels), 50, 20 * len(data.problems)))
    sizes = problems_like(data, count, rng)
    efficiency = _relative(predictor.scores(data.variants[0], sizes, data.kernels, leaders_only=True))
    shortlist = greedy_subset(efficiency, _SHORTLIST)
    where_valid = efficiency.sum(axis=0) / (valid_pairs(data.op, data.kernels, sizes).sum(axis=0) + 1)
    order = list(dict.fromkeys([*shortlist, *np.argsort(-where_valid, kind="stable").tolist()]))
    return order, max(len(shortlist), 1)


def _formulas(data: Dataset, kernels: Sequence[Kernel]) -> list[str]:
    """What the tree may ask about: the shape, the kernels' rules, and how their blocks fill the device."""
    op, units = data.op, data.device.compute_units
    p = op.symbolic(data.variants[0])
    formulas = [*problem_features(op, p).values()]
    for kernel in kernels:
        traits = working_traits(op, kernel)
        work = op.work(p, traits)
        formulas += [
            work.blocks,
            (work.blocks - 1) % units,
            *(Formula(rule.test) for rule in kernel.rules),
        ]
    return list(dict.fromkeys(str(formula) for formula in formulas if isinstance(formula, Formula)))


def _leaf_rankings(leaves: Array, efficiency: Array) -> dict[int, list[int]]:
    """Kernels by their mean where they can run: validity is tested when a pick is made."""
    order = np.argsort(leaves, kind="stable")
    nodes, starts = np.unique(leaves[order], return_index=True)
    totals = np.add.reduceat(efficiency[order], starts)
    means = totals / (np.add.reduceat((efficiency[order] > 0).astype(int), starts) + 1e-3)
    best = np.argsort(-means, axis=1, kind="stable")[:, :_LEAF_RANKING]
    return {
        int(node): [int(k) for k in ranking if row[k] > 0]
        for node, ranking, row in zip(nodes, best, means, strict=True)
    }


def _tree_to_json(tree: Any, formulas: list[str], rankings: dict[int, list[int]]) -> dict[str, Any]:
    inner = np.flatnonzero(tree.children_left >= 0).tolist()
    places = {node: place for place, node in enumerate(inner)} | {
        node: ~place for place, node in enumerate(rankings)
    }
    used = sorted({int(tree.feature[node]) for node in inner})
    nodes = [
        [
            used.index(tree.feature[node]),
            float(tree.threshold[node]),
            places[tree.children_left[node]],
            places[tree.children_right[node]],
        ]
        for node in inner
    ]
    return {
        "formulas": [formulas[index] for index in used],
        "nodes": nodes,
        "leaves": list(rankings.values()),
    }


def _measured_winners(data: Dataset, places: Array) -> list[list[int]]:
    winners = []
    for index, sizes in enumerate(data.sizes.tolist()):
        rows = data.rows_of(index)
        fastest = np.argsort(data.time_us[rows], kind="stable")[:_MEASURED_RANKING]
        fastest = fastest[~np.isnan(data.time_us[rows][fastest])]
        winners.append(sizes + places[data.kernel_index[rows][fastest]].tolist())
    return winners
