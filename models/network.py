"""A small neural network that predicts a kernel's time, beside the trees.

Times are products and soft maxima of sizes, which a smooth function of logarithms learns from far fewer
problems than trees need. It is written in numpy because scikit-learn's cannot compare rows of one problem,
and picks worse for it: see the `scikit_learn` suite.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from tilepick.features.matrix import Array

# Little data is fitted as well by narrow layers, in a third of the time.
NARROW, WIDE = (64, 64, 32), (128, 128, 64)
_NARROW_STEPS = 6000
# Units are ReLUs with a rounded corner ("squareplus"), which never die. This is their value at 0, squared.
_ROUNDING = 0.025
# A step looks at this many problems, and at this many kernels of each.
_PROBLEMS, _KERNELS = 16, 16
BATCH_ROWS = _PROBLEMS * _KERNELS
_PEAK_RATE = 0.01
# Weight decay is this over the steps, up to the second figure.
_DECAY_IN_ALL, _MOST_DECAY = 1500, 0.15
# An error that all kernels of a problem share changes no pick, so this much of it is forgiven.
_FORGIVEN = 0.8
# Errors in log time count by their square up to about this, and by their size beyond it.
_OUTLIER = 0.03
# Rows that stay in the cache from one layer to the next.
_BLOCK_ROWS = 512


class Scaling(NamedTuple):
    """Brings each column to logarithms of mean 0 and variance 1, within the range that training saw."""

    unit: Array
    lowest: Array
    highest: Array
    mean: Array
    deviation: Array
    gappy: Array  # the columns with missing values, each of which gets a further input that says so

    @classmethod
    def fitted(cls, features: Array) -> "Scaling":
        columns = []
        for column in features.T:
            known = column[~np.isnan(column)] if not np.isnan(column).all() else np.zeros(1)
            unit = np.abs(known[known != 0]).min(initial=1)
            logs = _signed_log(known / unit)
            columns.append((unit, logs.min(), logs.max(), logs.mean(), logs.std() + 1e-3))
        return cls._make([*np.array(columns, np.float32).T, np.isnan(features).any(axis=0)])

    def apply(self, features: Array) -> Array:
        logs = np.clip(_signed_log(features / self.unit), self.lowest, self.highest)
        inputs, missing = (logs - self.mean) / self.deviation, np.isnan(features)
        inputs[missing] = 0
        return np.hstack([inputs, missing[:, self.gappy]])


@dataclass(frozen=True)
class Network:
    scaling: Scaling
    weights: Array  # every layer's matrix and then its biases, in one row
    hidden: tuple[int, ...]

    def predict(self, features: Array) -> Array:
        layers, result = _layers(self.weights, self.scaling, self.hidden), np.empty(len(features), np.float32)
        for first in range(0, len(features), _BLOCK_ROWS):
            block = slice(first, first + _BLOCK_ROWS)
            result[block] = _forward(layers, self.scaling.apply(features[block]))[0]
        return result

    def suited_to(self, features: Array) -> "Network":
        """Widen the network to these features' range, with a zero-weight input for each new column."""
        old, new, known = self.scaling, Scaling.fitted(features), len(self.scaling.unit)
        # A column that never varied is as good as new.
        kept = np.flatnonzero(old.lowest < old.highest)
        logs = _signed_log(features[:, kept] / old.unit[kept])
        for ours, theirs in zip(new, old, strict=True):
            ours[kept] = theirs[kept]
        new.lowest[kept] = np.fmin(old.lowest[kept], np.fmin.reduce(logs))
        new.highest[kept] = np.fmax(old.highest[kept], np.fmax.reduce(logs))
        new.gappy[:known] = old.gappy
        first, *others = _layers(self.weights, old, self.hidden)
        wider, columns = (
            np.zeros((_shapes(new, self.hidden)[0][0] + 1, first.shape[1]), np.float32),
            len(new.unit),
        )
        wider[kept], wider[-1] = first[kept], first[-1]
        wider[columns : columns + old.gappy.sum()] = first[known:-1]
        return Network(new, np.concatenate([layer.ravel() for layer in (wider, *others)]), self.hidden)

    def to_json(self) -> dict[str, Any]:
        scaling = {name: values.tolist() for name, values in self.scaling._asdict().items()}
        return {
            "scaling": scaling,
            "weights": self.weights.astype(float).round(5).tolist(),
            "hidden": self.hidden,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Network":
        scaling = Scaling(
            **{name: np.array(values, np.float32) for name, values in stored["scaling"].items()}
        )
        return cls(
            scaling._replace(gappy=scaling.gappy > 0),
            np.array(stored["weights"], np.float32),
            tuple(stored.get("hidden", WIDE)),
        )


def _time_slopes(outputs: Array, target: Array) -> Array:
    """Return the gradient of a robust error in log time."""
    errors = _less_shared(outputs - target)
    return _less_shared(errors / np.sqrt(errors * errors + _OUTLIER**2))


def winner_slopes(outputs: Array, target: Array) -> Array:
    """Return the gradient of a softmax's cross-entropy over a problem's kernels. A winner's target is 1."""
    logits, won = outputs.reshape(_PROBLEMS, _KERNELS), target.reshape(_PROBLEMS, _KERNELS)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return (odds / odds.sum(axis=1, keepdims=True) * won.sum(axis=1, keepdims=True) - won).ravel()


def fit_network(
    features: Array,
    target: Array,
    problem: Array,
    weight: Array,
    steps: int,
    seed: int,
    start: Network | None,
    loss_slopes: Callable[[Array, Array], Array] = _time_slopes,
) -> Network:
    """Fit a network to rows that are sorted by `problem`.

    Problems count alike, and a problem's rows by their `weight`.
    """
    rng = np.random.default_rng(seed)
    start = start and start.suited_to(features)
    scaling = start.scaling if start else Scaling.fitted(features)
    hidden = start.hidden if start else NARROW if steps <= _NARROW_STEPS else WIDE
    weights = start.weights.copy() if start else _initial_weights(scaling, hidden, target, rng)
    inputs, target = scaling.apply(features), target.astype(np.float32)
    gradient, momentum, variance = np.zeros((3, len(weights)), np.float32)
    layers, gradients = _layers(weights, scaling, hidden), _layers(gradient, scaling, hidden)
    # At the full rate, a network that is trained further would forget what it knew.
    peak = _PEAK_RATE / 3 if start else _PEAK_RATE
    # One thread is quicker on matrices this small, and gives the same sums on any number of cores.
    with threadpool_limits(1, "blas"):
        for step, rows in enumerate(_batches(problem, weight, steps, rng), 1):
            outputs, values = _forward(layers, inputs[rows])
            _backpropagate(layers, gradients, values, loss_slopes(outputs, target[rows])[:, None] / len(rows))
            # AdamW, at a rate that rises for a tenth of the steps and then falls to nothing.
            rate = peak * min(step / 0.1, (steps - step) / 0.9) / steps
            momentum += 0.1 * (gradient - momentum)
            variance += 0.01 * (gradient * gradient - variance)
            weights *= 1 - rate * min(_DECAY_IN_ALL / steps, _MOST_DECAY)
            weights -= rate * (1 - 0.99**step) ** 0.5 * momentum / (np.sqrt(variance) + 1e-8)
    return Network(scaling, weights, hidden)


def _batches(problem: Array, weight: Array, steps: int, rng: np.random.Generator) -> Array:
    """Return for each step the rows of a few problems, drawn at even intervals of their summed weight."""
    summed = np.cumsum(weight)
    edges = np.r_[0, summed][np.r_[np.unique(problem, return_index=True)[1], len(problem)]]
    chosen = rng.integers(len(edges) - 1, size=(steps, _PROBLEMS, 1))
    shares = (np.arange(_KERNELS) + rng.uniform(0.01, 0.99, (steps, _PROBLEMS, 1))) / _KERNELS
    return np.searchsorted(summed, edges[chosen] + shares * np.diff(edges)[chosen]).reshape(steps, -1)


def _shapes(scaling: Scaling, hidden: tuple[int, ...]) -> list[tuple[int, int]]:
    return list(pairwise((len(scaling.unit) + int(scaling.gappy.sum()), *hidden, 1)))


def _layers(weights: Array, scaling: Scaling, hidden: tuple[int, ...]) -> list[Array]:
    """Return each layer as a view of `weights`. A layer's last row holds its biases."""
    shapes = _shapes(scaling, hidden)
    parts = np.split(weights, np.cumsum([(inputs + 1) * outputs for inputs, outputs in shapes])[:-1])
    return [part.reshape(-1, outputs) for part, (_, outputs) in zip(parts, shapes, strict=True)]


def _initial_weights(
    scaling: Scaling, hidden: tuple[int, ...], target: Array, rng: np.random.Generator
) -> Array:
    parts = [
        rng.uniform(-1, 1, (inputs + 1) * outputs) / inputs**0.5
        for inputs, outputs in _shapes(scaling, hidden)
    ]
    parts[-1][-1] = np.median(target)
    return np.concatenate(parts).astype(np.float32)


def _forward(layers: list[Array], inputs: Array) -> tuple[Array, list[Array]]:
    """Return the outputs, and what went into each layer."""
    values = [inputs]
    for layer in layers[:-1]:
        sums = values[-1] @ layer[:-1]
        sums += layer[-1]
        # (x + sqrt(x² + 4r)) / 2, in place: new arrays would take longer than the product.
        units = np.square(sums)
        units += 4 * _ROUNDING
        np.sqrt(units, out=units)
        units += sums
        units *= 0.5
        values.append(units)
    return values[-1] @ layers[-1][:-1, 0] + layers[-1][-1, 0], values


def _backpropagate(layers: list[Array], gradients: list[Array], values: list[Array], slopes: Array) -> None:
    for layer, gradient, value in reversed(list(zip(layers, gradients, values, strict=True))):
        gradient[:-1], gradient[-1] = value.T @ slopes, slopes.sum(axis=0)
        if value is not values[0]:
            squares = value * value
            slopes = slopes @ layer[:-1].T * (squares / (squares + _ROUNDING))


def _less_shared(errors: Array) -> Array:
    by_problem = errors.reshape(_PROBLEMS, _KERNELS)
    return (by_problem - _FORGIVEN * by_problem.mean(axis=1, keepdims=True)).ravel()


def _signed_log(values: Array) -> Array:
    return np.copysign(np.log(np.abs(values) + 1), values)
