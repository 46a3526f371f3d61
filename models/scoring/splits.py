"""Holds out whole groups of problems: for GEMM, an (n, k) pair with all its m, dtypes and layouts."""

import hashlib
import zlib

import numpy as np
from sklearn.model_selection import GroupKFold

from tilepick.features.matrix import Array
from tilepick.models.dataset import Dataset

FOLDS = 5
# With fewer groups than this, one fold is too small to judge by, so every fold takes a turn.
_ENOUGH_GROUPS = 300


def groups(data: Dataset) -> list[tuple[int, ...]]:
    return [tuple(getattr(problem, name) for name in data.op.group_fields) for problem in data.problems]


def group_places(data: Dataset, seed: object) -> Array:
    """Return for each problem its group's place in a seeded shuffle of the groups.

    Two groups keep their order as others are added, and from one release of a library to the next, which
    scikit-learn's shuffles do not promise. Nightly runs and published scores rest on that.
    """
    keys = groups(data)
    shuffled = sorted(set(keys), key=lambda key: hashlib.sha256(f"{seed} {key}".encode()).digest())
    places = {key: place for place, key in enumerate(shuffled)}
    return np.array([places[key] for key in keys])


def held_out_masks(data: Dataset, seed: object) -> list[Array]:
    """Return the problems to hold out in each round: one round, several for small data, none for a single
    group.
    """
    places = group_places(data, seed)
    count = places.max() + 1
    # A table of winners is used to fill its own gaps, so half of its groups give up single problems.
    singly = ~np.isin(places, places[~data.winner_only]) & (places // FOLDS % 2 == 0)
    shuffled = np.random.default_rng(zlib.crc32(str(seed).encode())).permutation(int(singly.sum()))
    places[singly] = shuffled
    folds = len(np.unique(places % FOLDS))
    rounds = 0 if folds == 1 else 1 if count >= _ENOUGH_GROUPS else folds
    return [places % FOLDS == fold for fold in range(rounds)]


def validation_masks(data: Dataset, folds: int) -> list[Array]:
    """Return up to `folds` folds of training data, for choosing settings.

    They hold about as many problems each.
    """
    places = group_places(data, "validation")
    if (count := min(folds, places.max() + 1)) < 2:
        return []
    return [
        np.isin(np.arange(len(places)), fold) for _, fold in GroupKFold(count).split(places, groups=places)
    ]
