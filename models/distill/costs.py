"""Fits the weights of kernels' cost formulas to the ranker's times."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilepick.devices.description import Device
from tilepick.features.matrix import Array
from tilepick.formula import Number
from tilepick.kernel import Kernel
from tilepick.models.validity import formula_table
from tilepick.ops.estimate import resident_blocks, working_traits
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant
from tilepick.selection.costs import terms, units_and_slots

_ROUNDS, _SWEEPS = 3, 20
# An error counts less by a factor of e for each such step that its kernel is behind the best, in log time.
_BEHIND = 0.05
# Errors count by their square up to this, and by their size beyond it.
_OUTLIER = 0.5
# A term that makes up less of a cost than this is not worth computing.
_LEAST_SHARE = 0.01
# Weights are most of a model's bytes. They compress better for taking only so many values.
_STEPS_A_DECADE = 100
# Problems whose costs stay in the cache from one term to the next.
_BLOCK = 256


class KernelWork:
    """The formulas that some kernels' cost terms are made of."""

    def __init__(
        self, op: Op, device: Device, variant: Variant, kernels: Sequence[Kernel], sizes: Array
    ) -> None:
        """Take each kernel's occupancy as constant, at its median on `sizes`."""
        self._op, p, numbers = op, op.symbolic(variant), op.view(sizes[:200].T.astype(float), variant)
        self._bytes, self._kernels = str(op.bytes_moved(p)), []
        for kernel in kernels:
            traits = working_traits(op, kernel)
            work = op.work(p, traits)
            # Where an op does not count steps, a block's share of the problem stands for them.
            steps = op.volume(p) / work.blocks if isinstance(work.steps, int) else work.steps
            resident = int(np.median(resident_blocks(device, traits, op.work(numbers, traits))))
            self._kernels.append((str(work.blocks), str(steps), resident, int(traits["cluster_blocks"])))
        self._places = np.array([units_and_slots(device, *row[2:]) for row in self._kernels], np.float32)
        # Many kernels share a formula.
        self._texts = list(dict.fromkeys([self._bytes, *(text for row in self._kernels for text in row[:2])]))
        self._columns = np.array([[self._texts.index(text) for text in row[:2]] for row in self._kernels])

    def counts(self, sizes: Array) -> Array:
        """Return each problem's bytes, and each kernel's blocks and steps on it, as problems × formulas."""
        return formula_table(self._op, self._texts, sizes)

    def terms(self, counts: Array, problems: Array, kernels: Array) -> Array:
        """Return the cost terms along a new last axis.

        `problems` and `kernels` are indices that broadcast together.
        """
        blocks, steps = (counts[problems, column[kernels]] for column in self._columns.T)
        values = _terms(blocks, steps, counts[problems, 0], *(place[kernels] for place in self._places.T))
        return np.stack(np.broadcast_arrays(*values), axis=-1)

    def costs(self, counts: Array, weights: Array) -> Array:
        """Return the costs as problems × kernels, given each kernel's weights."""
        costs, by_term = np.zeros((len(counts), len(weights)), np.float32), weights.T.astype(np.float32, "C")
        for some in (slice(first, first + _BLOCK) for first in range(0, len(counts), _BLOCK)):
            blocks, steps = (counts[some].take(column, axis=1) for column in self._columns.T)
            values = _terms(blocks, steps, counts[some, :1], *self._places.T.copy())
            for value, weight in zip(values, by_term, strict=True):
                costs[some] += value * weight
        return costs

    def to_json(self, weights: Array, reach: str, trust: float, formulas: dict[str, int]) -> dict[str, Any]:
        """Return the costs as a selector file holds them.

        This adds to `formulas`, which gives each text its place in the file.
        """

        def place(text: str) -> int:
            return formulas.setdefault(text, len(formulas))

        work = [[place(blocks), place(steps), *rest] for blocks, steps, *rest in self._kernels]
        return {
            "reach": place(reach),
            "trust": trust,
            "bytes": place(self._bytes),
            "work": work,
            "weights": rounded(weights),
        }


def fit_weights(values: Array, log_time: Array, weight: Array, prior: Array | None, pull: float) -> Array:
    """Return non-negative weights, groups × kernels × terms, whose costs differ as the times do.

    `values` is groups × kernels × examples × terms. `log_time` lacks the last axis, and is infinite where a
    kernel cannot run. `weight` is groups × 1 × examples. `prior` counts as `pull` examples.
    """
    runs = np.isfinite(log_time)
    log_time = np.where(runs, log_time, 0)
    behind, errors = _behind(log_time, runs), np.zeros_like(log_time)
    # Terms differ by many powers of ten, whose squares single precision could not hold.
    unit = values.max(axis=2) + np.float32(1e-20)
    values, prior = values / unit[:, :, None], None if prior is None else prior * unit
    fitted = np.zeros(values.shape[:2] + values.shape[3:], np.float32) if prior is None else prior
    for done in range(_ROUNDS + (prior is None)):
        care, shared = weight * runs * (np.exp(-behind / _BEHIND) + 0.003), 0.0
        if done or prior is not None:
            log_cost = log_costs(values, fitted)
            care = np.maximum(care, weight * runs * np.exp(-_behind(log_cost, runs) / _BEHIND))
            # An error that all kernels of a problem share changes no pick.
            shared = (care * (log_cost - log_time)).sum(1, keepdims=True) / (
                care.sum(1, keepdims=True) + 1e-9
            )
            errors = log_cost - log_time - shared
        # Least squares on cost / time would fear a cost that is too high far more than one too low.
        care = care * _OUTLIER / np.maximum(np.abs(errors), _OUTLIER) * np.exp(-errors.clip(-2, 8) / 2)
        relative = values * (np.exp(-log_time - shared) * runs)[..., None]
        fitted = _least_squares(relative, care, fitted, prior, pull)
    return fitted / unit


def log_costs(values: Array, weights: Array) -> Array:
    return np.log((values @ weights[..., None])[..., 0] + 1e-30)


def rounded(weights: Array) -> list[list[float]]:
    steps = np.round(np.log10(weights.clip(1e-37)) * _STEPS_A_DECADE)
    nearest = np.where(weights > 0, 10.0 ** (steps / _STEPS_A_DECADE), 0)
    return [[float(f"{weight:.3g}") or 0 for weight in row] for row in nearest.tolist()]


def _terms(*counts_and_places: Array) -> list[Number]:
    """Compute the cost terms with a ceiling, which numpy does ten times faster than floor division."""
    blocks, steps, size, units, slots = counts_and_places
    return terms(blocks, steps, size, units, slots, lambda a, b: np.ceil(a / b))


def _behind(log_time: Array, runs: Array) -> Array:
    return np.where(runs, log_time - log_time.min(axis=1, keepdims=True, where=runs, initial=1e3), 0)


def _least_squares(relative: Array, care: Array, start: Array, prior: Array | None, pull: float) -> Array:
    """Bring each weighted sum of `relative` near 1, by coordinate descent on all small problems at once."""
    cared = relative * care[..., None]
    products = (cared.swapaxes(-1, -2) @ relative).astype(float)
    sums = (care[..., None, :] @ relative)[..., 0, :].astype(float)
    total = care.sum(axis=-1)[..., None] + 1e-9
    own, means = np.einsum("...tt->...t", products), sums / total
    if prior is not None:
        sums = sums + pull * own / total * prior
        own *= 1 + pull / total
    own += 1e-30
    weights = start.astype(float)
    for sweep in range(_SWEEPS):
        # The last sweeps drop the small terms, and let the others make up for them.
        least = _LEAST_SHARE if sweep >= _SWEEPS - 4 else 0
        for term in range(weights.shape[-1]):
            step = (sums[..., term] - (products[..., term, :] * weights).sum(axis=-1)) / own[..., term]
            moved = weights[..., term] + step
            weights[..., term] = moved * (moved * means[..., term] > least)
    return np.where(weights.any(axis=-1, keepdims=True), weights, start).astype(np.float32)
