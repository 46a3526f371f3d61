"""Learns the picks' speed-up over the vendor's library, and how far to trust that.

Both are learned out of fold. A model's picks on its own training problems are too good, and so is a fit's
error on its own rows.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilepick.errors import InputError
from tilepick.features.matrix import Array, problem_features
from tilepick.formula import written
from tilepick.models.dataset import Dataset
from tilepick.models.scoring.splits import FOLDS, group_places, groups, validation_masks
from tilepick.models.training.boosting import lightgbm_parameters
from tilepick.models.training.fit import Settings, fit
from tilepick.models.training.train import trusted_parts
from tilepick.models.validity import evaluate_formula, valid_pairs
from tilepick.ops.estimate import roofline_us
from tilepick.ops.problem import Problem, Variant
from tilepick.selection.vendor import LOSS, Branch, Speedup

VendorTimes = Mapping[Problem, float]

_FEWEST_GROUPS, _FEWEST_A_VARIANT = 10, 10
# These rankers are quick, and see two thirds of the data. They pick about as well as a distilled tree.
_PICK_FOLDS, _PICK_TREES, _PICK_STEPS = 3, 60, 6000
# Log speed-ups are cut to this. By how much a clear winner wins decides nothing.
_CLEAR = 0.15
# The share of problems that reach their `least` speed-up.
_COVERAGE = 0.97
_TIMER_NOISE = 0.002
# Beyond these multiples of the measured range, nothing is known.
_FAR_SIZE, _FAR_FLOPS = 2, 4


class _Fit(NamedTuple):
    trees: int
    parameters: dict[str, Any]


_MEAN = _Fit(100, {"num_leaves": 12, "min_data_in_leaf": 15})
_ERROR = _Fit(50, {"num_leaves": 6, "min_data_in_leaf": 40, "objective": "gamma"})


def vendor_rows(data: Dataset) -> Array:
    return np.array([data.op.is_vendors(kernel) for kernel in data.kernels])[data.kernel_index]


def without_vendor(data: Dataset) -> tuple[Dataset, VendorTimes]:
    """Return the other kernels' rows, and the vendor's time on each problem that both ran."""
    rows = vendor_rows(data)
    others, timed = data.with_rows(~rows), rows & ~np.isnan(data.time_us)
    problems = (data.problems[index] for index in data.problem_index[timed])
    times = dict(zip(problems, data.time_us[timed].tolist(), strict=True))
    both = np.array([p in times for p in others.problems], bool) & ~np.isnan(others.best_us)
    if (count := len(set(groups(others.with_problems(both))))) < _FEWEST_GROUPS:
        raise InputError(
            f"--no-vendor needs the vendor's timings on {_FEWEST_GROUPS} or more values of "
            f"({', '.join(data.op.group_fields)}), and the data has {count}; "
            "run `tilepick datagen --backend torch`"
        )
    return others, times


def compare_with_vendor(
    data: Dataset, vendor_us: VendorTimes, settings: Settings, say: Callable[[str], None]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the content of the model's vendor file, and each variant's scores as served, out of fold."""
    pick_us = _held_out_pick_us(data, settings, say)
    parts = {}
    for variant, part in trusted_parts(data).items():
        compared = np.array([p in vendor_us and p in pick_us for p in part.problems])
        if compared.sum() >= _FEWEST_A_VARIANT:
            parts[variant] = part.with_problems(compared)
    if not parts:
        raise InputError(
            f"--no-vendor needs the vendor's timings on {_FEWEST_A_VARIANT} or more problems of one variant; "
            "run `tilepick datagen --backend torch`"
        )
    texts = {variant: _formulas(part, list(parts)) for variant, part in parts.items()}
    inputs = np.vstack(
        [
            np.column_stack([evaluate_formula(data.op, text, part.sizes) for text in texts[variant]])
            for variant, part in parts.items()
        ]
    ).astype(float)
    problems = [problem for part in parts.values() for problem in part.problems]
    speedups = np.array([vendor_us[p] / pick_us[p] for p in problems])
    folds = group_places(replace(data, problems=problems), settings.seed) % FOLDS

    target = np.clip(np.log(speedups), -_CLEAR, _CLEAR)
    mean_trees, mean = _boosted(_MEAN, inputs, target, folds, settings.seed)
    errors = np.abs(target - mean) + _TIMER_NOISE
    error_trees, log_error = _boosted(_ERROR, np.column_stack([inputs, mean]), errors, folds, settings.seed)
    margin = max(float(np.quantile((mean - target) / np.exp(log_error), _COVERAGE)), 0.0)
    run = Speedup(np.exp(mean), np.exp(mean - margin * np.exp(log_error))).is_safe

    variants = [
        {
            "variant": variant,
            "inputs": texts[variant],
            "near": _near(part),
            "measured": [
                [*p.sizes, round(vendor_us[p] / best, 4)]
                for p, best in zip(part.problems, part.best_us.tolist(), strict=True)
            ],
        }
        for variant, part in parts.items()
    ]
    rows = {variant: np.array([p.variant == variant for p in problems]) for variant in parts}
    return (
        {"mean": mean_trees, "error": error_trees, "margin": margin, "variants": variants},
        {data.op.problem.label(variant): _scores(speedups[own], run[own]) for variant, own in rows.items()},
    )


def _held_out_pick_us(data: Dataset, settings: Settings, say: Callable[[str], None]) -> dict[Problem, float]:
    """Return the time of each problem's pick among its measured kernels, by a ranker that never saw its
    group.
    """
    quick, found = replace(settings, trees=_PICK_TREES, network_steps=_PICK_STEPS), {}
    for number, mask in enumerate(masks := validation_masks(data, _PICK_FOLDS), 1):
        say(f"  comparing held-out picks with the vendor's, round {number} of {len(masks)}")
        seen = trusted_parts(data.with_problems(~mask))
        predictor = fit(seen, quick)
        for variant, part in data.with_problems(mask).by_variant():
            if variant not in seen:
                continue
            pool = seen[variant].kernels
            places = {kernel.name: place for place, kernel in enumerate(pool)}
            columns = np.array([places.get(kernel.name, -1) for kernel in part.kernels])[part.kernel_index]
            times, known = np.full((len(part.problems), len(pool)), np.nan), columns >= 0
            times[part.problem_index[known], columns[known]] = part.time_us[known]
            among = ~np.isnan(times) & valid_pairs(data.op, pool, part.sizes)
            picks = predictor.scores(variant, part.sizes, pool, among=among).argmax(axis=1)
            for row in np.flatnonzero(among.any(axis=1)).tolist():
                found[part.problems[row]] = float(times[row, picks[row]])
    return found


def _formulas(part: Dataset, variants: list[Variant]) -> list[str]:
    """Return the trees' inputs.

    All variants share the trees, so that one with few problems learns from the rest.
    """
    op, (variant,) = part.op, part.variants
    p = op.symbolic(variant)
    values = sorted({pair for other in variants for pair in enumerate(other)})
    flags = [variant[place] == value for place, value in values]
    return list(map(written, [*problem_features(op, p).values(), roofline_us(op, part.device, p), *flags]))


def _near(part: Dataset) -> list[str]:
    op, (variant,) = part.op, part.variants
    most = op.flops(op.view(part.sizes.T.astype(float), variant)).max()
    tests = [f"{op.flops(op.symbolic(variant))} <= {_FAR_FLOPS * float(most)}"]
    for name, sizes in zip(op.problem.size_fields, part.sizes.T, strict=True):
        tests += [f"{name} <= {_FAR_SIZE * int(sizes.max())}", f"{_FAR_SIZE} * {name} >= {sizes.min()}"]
    return tests


def _boosted(how: _Fit, inputs: Array, target: Array, folds: Array, seed: int) -> tuple[list[Branch], Array]:
    """Return the trees of a fit on all rows, and for each row their sum in a fit that lacks its fold."""
    import lightgbm

    parameters = lightgbm_parameters(
        seed, **how.parameters, learning_rate=0.08, feature_fraction=0.5, use_missing=False, num_threads=1
    )
    parameters |= {"feature_pre_filter": False}

    def fitted(rows: Array) -> Any:
        table = lightgbm.Dataset(inputs[rows], target[rows], params=parameters)
        return lightgbm.train(parameters, table, how.trees)

    held_out = np.empty(len(target))
    for fold in np.unique(folds):
        held_out[folds == fold] = fitted(folds != fold).predict(inputs[folds == fold], raw_score=True)
    trees = fitted(np.ones(len(target), bool)).dump_model()["tree_info"]
    return [_branch(tree["tree_structure"]) for tree in trees], held_out


def _branch(node: dict[str, Any]) -> Branch:
    if "leaf_value" in node:
        return round(node["leaf_value"], 6)
    return [
        node["split_feature"],
        node["threshold"],
        *(_branch(node[f"{x}_child"]) for x in ("left", "right")),
    ]


def _scores(speedups: Array, run: Array) -> dict[str, Any]:
    def summary(values: Array) -> dict[str, float]:
        mean = np.exp(np.log(values).mean())
        return {"speedup": float(mean), "losses": float((values < LOSS).mean()), "worst": float(values.min())}

    return {
        "problems": len(speedups),
        "share_run": float(run.mean()),
        "always": summary(speedups),
        "as_served": summary(np.where(run, speedups, 1)),
    }
