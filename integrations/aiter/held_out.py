"""How often the learner names the tuner's kernel on layers that it has not seen on any card."""

import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilepick.integrations.aiter.candidates import layers_in
from tilepick.integrations.aiter.learner import Learner
from tilepick.integrations.aiter.table import Row, Table
from tilepick.integrations.aiter.wins import Win, kernel_of, thinned, without_splits
from tilepick.kernel import Kernel

_FOLDS = 5

Layer = tuple[int, int]


class Outcome(NamedTuple):
    win: Win
    pick: Kernel | None
    nearest: Kernel | None


class Agreement(NamedTuple):
    """The last four are shares of the problems. A problem with no pick counts as a miss."""

    layers: int
    problems: int
    picked: float
    kernel: float
    kernel_and_split_k: float
    nearest_shape: float  # names the tuner's kernel, within the same rules


def checksum(layer: Layer) -> int:
    return zlib.crc32(f"{layer[0]},{layer[1]}".encode())


def folds_of(wins: Sequence[Win]) -> list[set[Layer]]:
    layers = sorted(layers_in(wins), key=checksum)
    return [set(layers[first::_FOLDS]) for first in range(min(_FOLDS, len(layers)))]


def outcomes_of(table: Table, wins: Sequence[Win], fold: set[Layer]) -> list[Outcome]:
    """Learn without a fold's layers, and pick for them at each half-octave of M."""
    seen = [win for win in wins if win.key.line.layer not in fold]
    unseen = thinned((win for win in wins if win.key.line.layer in fold), rungs_an_octave=2)
    learner, keys = Learner(table, seen), [win.key for win in unseen]
    picks, nearest = learner.picks(keys), learner.nearest(keys)

    def kernel(row: Row | None) -> Kernel | None:
        return kernel_of(table.family, row) if row else None

    return [Outcome(win, kernel(picks.get(win.key)), kernel(nearest.get(win.key))) for win in unseen]


def agreement(outcomes: Sequence[Outcome]) -> Agreement:
    def share(hits: Iterable[bool]) -> float:
        return sum(hits) / len(outcomes)

    def is_named(kernel: Kernel | None, win: Win) -> bool:
        return kernel is not None and without_splits(kernel) == without_splits(win.kernel)

    return Agreement(
        len(layers_in([outcome.win for outcome in outcomes])),
        len(outcomes),
        picked=share(pick is not None for _, pick, _ in outcomes),
        kernel=share(is_named(pick, win) for win, pick, _ in outcomes),
        kernel_and_split_k=share(
            pick is not None and pick.name == win.kernel.name for win, pick, _ in outcomes
        ),
        nearest_shape=share(is_named(nearest, win) for win, _, nearest in outcomes),
    )
