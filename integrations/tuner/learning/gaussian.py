"""The algebra of Gaussian processes, in numpy alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]

_VARIANCE_STEPS = 4
# A prior variance counts for as much as this many observations that bear on it.
_PRIOR_WEIGHT = 2.0


def squared_distances(rows: Array, columns: Array) -> Array:
    distances = rows @ (-2 * columns.T)
    distances += np.square(rows).sum(axis=1)[:, None]
    distances += np.square(columns).sum(axis=1)
    return np.abs(distances, out=distances)


def matern(rows: Array, columns: Array) -> Array:
    """Returns the Matérn 3/2 correlations of points whose coordinates are in length scales."""
    distances = squared_distances(3**0.5 * rows, 3**0.5 * columns)
    negated = np.negative(np.sqrt(distances, out=distances), out=distances)
    correlations = np.exp(negated)
    correlations *= np.subtract(1, negated, out=negated)
    return correlations


def whitener(covariance: Array) -> Array:
    """Returns the inverse of a covariance's Cholesky factor, which makes its observations independent."""
    if len(covariance) <= 64:
        return np.linalg.inv(np.linalg.cholesky(covariance))
    # numpy has no triangular solver, and halving does the same work in matrix products.
    half = len(covariance) // 2
    return extended(whitener(covariance[:half, :half]), covariance[:half, half:], covariance[half:, half:])


def extended(whitening: Array, cross: Array, covariance: Array) -> Array:
    """Extends a whitener by further observations, given their covariance with the old ones and their own."""
    explained = whitening @ cross
    corner = whitener(covariance - explained.T @ explained)
    return np.block([[whitening, np.zeros(cross.shape)], [-corner @ (explained.T @ whitening), corner]])


def log_evidence(covariance: Array, values: Array) -> float:
    """Returns the log-likelihood of the values, up to a constant."""
    return -0.5 * float(values @ np.linalg.solve(covariance, values) + np.linalg.slogdet(covariance)[1])


def likeliest_variances(terms: Sequence[Array], priors: Array, values: Array) -> Array:
    """Weighs the terms of a covariance so that the values are likely, by MacKay's fixed-point updates."""
    stacked, variances = np.stack(np.broadcast_arrays(*terms)).reshape(len(terms), -1), priors
    for _ in range(_VARIANCE_STEPS):
        whitening = whitener((variances @ stacked).reshape(len(values), -1))
        precision = whitening.T @ whitening
        weights = precision @ values
        found = variances**2 * (stacked @ np.outer(weights, weights).ravel())
        expected = variances * (stacked @ precision.ravel())
        variances = (found + _PRIOR_WEIGHT * priors) / (expected + _PRIOR_WEIGHT)
    return variances
