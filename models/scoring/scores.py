"""Scores a way of choosing kernels against measured times."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from tilepick.features.matrix import Array
from tilepick.models.dataset import Dataset
from tilepick.models.predictor import Predictor
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem

# For each problem, kernel names with the choice first. A ranking is read only as far as it is needed.
Method = Callable[[Sequence[Problem]], Iterable[Iterable[str]]]

_TOP = 5
_SLICE_EDGES = (16, 128, 1024, 8192)


class Outcome(NamedTuple):
    problem: Problem
    pick: str | None
    # "ok", "failed", "unmeasured" (the data has no row for the pick), "none" (no pick), "unlisted" (it is
    # not among the problem's few fastest), or where only the winner is known, "beaten"
    state: str
    best: str
    efficiency: float  # best time / the pick's time; 0 unless the state is ok
    top5: float  # the same for the best of the first five
    among_measured: float  # the same for the first in the ranking that has a row
    winner_only: bool = False  # then each of the three is 1 for agreeing with the tuner, and 0 for not


@dataclass(frozen=True)
class Score:
    problems: int
    mean: float
    p10: float
    worst: float
    top1: float  # the share of problems on which the pick is the very best
    top5: float
    failed: int
    unmeasured: int
    mean_among_measured: float


def outcomes(method: Method, data: Dataset) -> list[Outcome]:
    """Return an outcome for each problem on which some kernel worked."""
    indices = np.flatnonzero(~np.isnan(data.best_us)).tolist()
    results = []
    for index, ranking in zip(indices, method([data.problems[index] for index in indices]), strict=True):
        rows = data.rows_of(index)
        names = (data.kernels[kernel].name for kernel in data.kernel_index[rows])
        efficiency = dict(zip(names, data.efficiency[rows].tolist(), strict=True))
        result = _outcome(data.problems[index], efficiency, iter(ranking))
        if data.winner_only[index]:
            state = "beaten" if result.state == "unmeasured" else result.state
            result = result._replace(state=state, among_measured=result.efficiency, winner_only=True)
        elif data.is_shortlisted[index] and result.state == "unmeasured":
            result = result._replace(state="unlisted", among_measured=0.0)
        results.append(result)
    return results


def _outcome(problem: Problem, efficiency: dict[str, float], ranking: Iterable[str]) -> Outcome:
    first = list(islice(ranking, _TOP))
    pick = first[0] if first else None
    state = (
        "none"
        if pick is None
        else "unmeasured"
        if pick not in efficiency
        else "ok"
        if efficiency[pick]
        else "failed"
    )
    measured = (efficiency[name] for names in (first, ranking) for name in names if name in efficiency)
    return Outcome(
        problem,
        pick,
        state,
        best=max(efficiency, key=efficiency.__getitem__),
        efficiency=efficiency.get(pick or "", 0.0),
        top5=max((efficiency.get(name, 0.0) for name in first), default=0.0),
        among_measured=next(measured, 0.0),
    )


def score(results: Sequence[Outcome]) -> Score:
    efficiency = np.array([result.efficiency for result in results])
    return Score(
        problems=len(results),
        mean=float(efficiency.mean()),
        p10=float(np.percentile(efficiency, 10)),
        worst=float(efficiency.min()),
        top1=float((efficiency == 1).mean()),
        top5=float(np.mean([result.top5 for result in results])),
        failed=sum(result.state in ("failed", "none", "unlisted") for result in results),
        unmeasured=sum(result.state == "unmeasured" for result in results),
        mean_among_measured=float(np.mean([result.among_measured for result in results])),
    )


def sliced(op: Op, results: Sequence[Outcome]) -> dict[str, Score]:
    """Return scores by ranges of the op's main sizes, and by each variant field that some problem states."""
    slices: dict[str, list[Outcome]] = {}
    for name in op.slice_fields:
        for result in sorted(results, key=lambda result: getattr(result.problem, name)):
            slices.setdefault(_range_label(name, getattr(result.problem, name)), []).append(result)
    stated = {name for result in results for name in op.problem.stated(result.problem.variant)}
    for name in filter(stated.__contains__, op.problem.variant_fields):
        for result in sorted(results, key=lambda result: getattr(result.problem, name)):
            slices.setdefault(f"{name} {getattr(result.problem, name)}", []).append(result)
    return {label: score(members) for label, members in slices.items()}


def _range_label(name: str, size: int) -> str:
    low = 1
    for edge in _SLICE_EDGES:
        if size <= edge:
            return f"{name} {low} to {edge}"
        low = edge + 1
    return f"{name} above {_SLICE_EDGES[-1]}"


def time_errors(predictor: Predictor, data: Dataset) -> Array:
    """Return |predicted time / measured time − 1| for each row, or NaN where either is missing."""
    errors = np.full(len(data), np.nan)
    for variant in data.variants:
        member = np.array([problem.variant == variant for problem in data.problems])
        rows, part = member[data.problem_index], data.with_problems(member)
        predicted = predictor.times_us(variant, part.sizes, part.kernels)[
            part.problem_index, part.kernel_index
        ]
        errors[rows] = np.abs(np.where(np.isfinite(predicted), predicted, np.nan) / part.time_us - 1)
    return errors
