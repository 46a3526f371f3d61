"""The network beside the trees."""

import json

import numpy as np
import pytest

from tilepick.models import network as _network
from tilepick.models.network import Network, fit_network


def rows(problems, seed):
    """Eight kernels a problem. The time is a soft maximum of two products, and one trait has gaps."""
    rng = np.random.default_rng(seed)
    size, tile = np.repeat(2 ** rng.uniform(0, 12, problems), 8), np.tile(2.0 ** np.arange(8), problems)
    features = np.column_stack([size, tile, np.where(tile > 4, -tile, np.nan), 0 * size]).astype(np.float32)
    return features, np.log(size / tile + tile), np.repeat(np.arange(problems), 8)


def fitted(steps, start=None):
    features, target, problem = rows(60, seed=0)
    return fit_network(features, target, problem, np.ones(len(target)), steps, 0, start)


def error(network):
    features, target, _ = rows(200, seed=1)
    return np.median(np.abs(network.predict(features) - target))


@pytest.fixture(scope="module")
def network():
    return fitted(500)


def test_it_learns_a_time_on_new_problems_and_survives_storing(network):
    assert error(network) < 0.02
    stored = Network.from_json(json.loads(json.dumps(network.to_json())))
    features = rows(5, seed=2)[0]
    assert stored.predict(features) == pytest.approx(network.predict(features), abs=1e-3)


def test_a_warm_start_keeps_what_was_learned(network):
    assert error(fitted(1, start=network)) == error(network) < error(fitted(1)) / 10


def test_inputs_far_outside_training_count_as_its_edge(network):
    far = np.array([[1e30, 128, -128, 5], [1e9, 128, -128, 0], [np.nan] * 4], np.float32)
    first, second, unknown = network.predict(far)
    assert first == pytest.approx(second)
    assert np.isfinite(unknown)


def test_the_gradient_is_the_slope_of_the_loss(network):
    features, target, _ = rows(32, seed=3)
    inputs, weights = network.scaling.apply(features).astype(float), network.weights.astype(float)

    def loss(at):
        outputs = _network._forward(_network._layers(at, network.scaling, network.hidden), inputs)[0]
        return np.hypot(_network._less_shared(outputs - target), _network._OUTLIER).mean()

    gradient, step = np.zeros_like(weights), 1e-7 * np.random.default_rng(0).normal(size=len(weights))
    layers, gradients = (
        _network._layers(values, network.scaling, network.hidden) for values in (weights, gradient)
    )
    outputs, values = _network._forward(layers, inputs)
    slopes = _network._time_slopes(outputs, target)[:, None] / len(target)
    _network._backpropagate(layers, gradients, values, slopes)
    assert gradient @ step == pytest.approx((loss(weights + step) - loss(weights - step)) / 2, rel=1e-4)
