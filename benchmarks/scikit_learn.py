"""Our network and our tree grower beside scikit-learn's, on the same inputs.

This is a choice of model, so it is scored on a validation fold and leaves the held-out problems alone.
"""

import time
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from sklearn.neural_network import MLPRegressor
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits

from benchmarks._options import Data, Seed, StoredDevice, count_of
from tilepick.datagen.store.load import load_dataset
from tilepick.errors import InputError
from tilepick.features.matrix import Array, Encoder, stack
from tilepick.models.dataset import Dataset
from tilepick.models.distill.growth import closeness, grow, leaves_of
from tilepick.models.distill.split_formulas import formulas
from tilepick.models.distill.synthetic import ProblemSampler
from tilepick.models.network import BATCH_ROWS, NARROW, Scaling, fit_network
from tilepick.models.scoring.splits import held_out_masks, validation_masks
from tilepick.models.training.fit import Settings, fit
from tilepick.models.training.train import trusted_parts
from tilepick.models.validity import formula_table
from tilepick.selection.costs import on_device

_STEPS, _EXAMPLES = 4000, 12_000


def run(
    *,
    data: Data,
    device: StoredDevice = None,
    problems: Annotated[int, count_of("problems to train on")] = 400,
    seed: Seed = 0,
) -> dict[str, Any]:
    dataset = max(trusted_parts(load_dataset(data, device)).values(), key=len)
    for mask in held_out_masks(dataset, seed)[:1]:
        dataset = dataset.with_problems(~mask)
    if not (folds := validation_masks(dataset, 2)):
        raise InputError("the data has too few problems to hold any out; measure more")
    seen, unseen = dataset.with_problems(~folds[0]), dataset.with_problems(folds[0])
    rng = np.random.default_rng(seed)
    seen = seen.with_problems(rng.permutation(len(seen.problems)) < problems)
    with threadpool_limits(1):
        networks = _networks(seen.with_rows(seen.efficiency > 0), unseen, seed)
    return {"validation problems": len(unseen.problems), **networks, **_trees(seen, unseen, seed)}


def _networks(seen: Dataset, unseen: Dataset, seed: int) -> dict[str, Any]:
    """The same layers, scaled inputs, target, weights and number of steps."""
    encoder = Encoder.fitted(seen.op, seen.device, seen.kernels, seen.variants)

    def columns(data: Dataset) -> dict[str, Any]:
        sizes, table = data.sizes[data.problem_index], encoder.table(data.kernels)
        return encoder.pair_columns(data.variants[0], sizes, table, data.kernel_index)

    features, asked = (stack(columns(data), len(data)) for data in (seen, unseen))
    target, weight = np.log(seen.time_us / columns(seen)["roofline_us"]), seen.efficiency**3 + 0.02

    def ours() -> Array:
        return -fit_network(features, target, seen.problem_index, weight, _STEPS, seed, None).predict(asked)

    def theirs() -> Array:
        scaling, rng = Scaling.fitted(features), np.random.default_rng(seed)
        scaled, network = (
            scaling.apply(features),
            MLPRegressor(hidden_layer_sizes=NARROW, batch_size=BATCH_ROWS, random_state=seed),
        )
        for _ in range(100):
            rows = rng.choice(len(seen), _STEPS // 100 * BATCH_ROWS, p=weight / weight.sum())
            network.partial_fit(scaled[rows], target[rows].astype(np.float32))
        return -network.predict(scaling.apply(asked))

    return {"our network": _scored(ours, unseen), "MLPRegressor": _scored(theirs, unseen)}


def _trees(seen: Dataset, unseen: Dataset, seed: int) -> dict[str, Any]:
    """The same examples, formulas, target and number of leaves."""
    rng, (variant,) = np.random.default_rng(seed), seen.variants
    sizes = ProblemSampler(seen, seen.sizes, rng).anywhere(_EXAMPLES)
    teacher = fit({variant: seen}, Settings(network_steps=_STEPS, seed=seed))
    scores = teacher.scores(variant, sizes, unseen.kernels, leaders_only=True)
    efficiency = np.exp(scores - np.nan_to_num(scores.max(axis=1, keepdims=True), neginf=0))
    texts = formulas(seen, seen.kernels, sizes)
    texts = [on_device(text, seen.device) for text in texts]
    taught, asked = (formula_table(seen.op, texts, rows) for rows in (sizes, unseen.sizes))
    leaves = sum(node.split is None for node in grow(taught, efficiency, closeness(efficiency), 0, 2))

    def leaf_means(of_taught: Array, of_asked: Array) -> Array:
        means = np.array([efficiency[of_taught == leaf].mean(axis=0) for leaf in of_asked])
        return means[unseen.problem_index, unseen.kernel_index]

    def ours() -> Array:
        nodes = grow(taught, efficiency, closeness(efficiency), 0, 2)
        return leaf_means(leaves_of(nodes, taught), leaves_of(nodes, asked))

    def theirs() -> Array:
        tree = DecisionTreeRegressor(max_leaf_nodes=max(leaves, 2), min_samples_leaf=2, random_state=seed)
        tree.fit(taught, closeness(efficiency))
        return leaf_means(tree.apply(taught), tree.apply(asked))

    return {"our tree": _scored(ours, unseen), "DecisionTreeRegressor": _scored(theirs, unseen)}


def _scored(fit_and_score: Callable[[], Array], data: Dataset) -> dict[str, float]:
    """The function gives each row of `data` a score, and a problem's highest is its pick."""
    start = time.process_time()
    scores = fit_and_score()
    seconds = time.process_time() - start
    picked = [
        data.efficiency[rows][scores[rows].argmax()] for rows in map(data.rows_of, range(len(data.problems)))
    ]
    return {"mean": float(np.mean(picked)), "p10": float(np.percentile(picked, 10)), "cpu_s": seconds}
