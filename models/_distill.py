"""Distils the ranker into one decision tree that plain Python, or C, walks in microseconds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilepick._catalog import catalog_of
from tilepick._estimate import working_traits
from tilepick._formula import Formula
from tilepick._kernel import Kernel
from tilepick.features._matrix import Array, problem_features
from tilepick.models._dataset import Dataset
from tilepick.models._predictor import Predictor
from tilepick.models._student import Student
from tilepick.models._subset import greedy_subset
from tilepick.models._synthetic import problems_like
from tilepick.models._validity import valid_pairs

_SHORTLIST = 96
_SURVEY_PAIRS = 1_000_000
_LESSON = 35_000
_MEASURED_RANKING = 5


def distil(predictor: Predictor, data: Dataset, variants: int, seed: int) -> dict[str, Any]:
    """The content of a selector file, for the data of one of a model's `variants`."""
    rng, variant = np.random.default_rng(seed), data.variants[0]
    order, count = _best_first(predictor, data, rng)
    kernels = [data.kernels[index] for index in order]
    # Examples for each measured problem. Tiny data has little to teach, and many variants share the time.
    examples = max(40, min(len(data.problems), 200 // variants))
    student = _teach(predictor, data, kernels[:count], min(_LESSON, examples * len(data.problems)), rng)
    flops = data.op.flops(data.op.view(data.sizes.T.astype(float), variant))
    return {
        "kernels": catalog_of(kernels)._asdict(),
        **student.to_json(),
        "measured": _measured_winners(data, np.argsort(order)),
        "by_mean_efficiency": np.argsort(
            -np.bincount(data.kernel_index, data.efficiency)[order], kind="stable"
        ).tolist(),
        "lowest": data.sizes.min(axis=0).tolist(),
        "highest": data.sizes.max(axis=0).tolist(),
        "most_flops": float(flops.max()),
    }


def _teach(
    predictor: Predictor, data: Dataset, kernels: Sequence[Kernel], count: int, rng: np.random.Generator
) -> Student:
    """Two lessons: problems like the measured ones, then more of those on which the first tree is unsure."""

    def label(sizes: Array) -> Array:
        return _relative(predictor.scores(data.variants[0], sizes, kernels, leaders_only=True))

    formulas = _formulas(data, kernels)
    sizes = problems_like(data, count, rng)
    efficiency = label(sizes)
    draft = Student(data.op, formulas, sizes, efficiency, seed=0)
    offered = problems_like(data, 8 * count, rng)
    doubt = draft.doubt(offered)
    hard = offered[rng.choice(len(offered), min(count, len(offered)), replace=False, p=doubt / doubt.sum())]
    return Student(data.op, formulas, np.vstack([sizes, hard]), np.vstack([efficiency, label(hard)]), seed=0)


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


def _measured_winners(data: Dataset, places: Array) -> list[list[int]]:
    winners = []
    for index, sizes in enumerate(data.sizes.tolist()):
        rows = data.rows_of(index)
        fastest = np.argsort(data.time_us[rows], kind="stable")[:_MEASURED_RANKING]
        fastest = fastest[~np.isnan(data.time_us[rows][fastest])]
        winners.append(sizes + places[data.kernel_index[rows][fastest]].tolist())
    return winners
