"""One model of which GEMM kernel wins on several cards, so that one with few winners learns from others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tilepick.features.matrix import Array, Encoder
from tilepick.formula import cdiv
from tilepick.kernel import Kernel
from tilepick.models.network import Network, fit_network, winner_slopes
from tilepick.models.validity import valid_pairs
from tilepick.models.winners.fit import fit_chance
from tilepick.models.winners.neighbours import Neighbours
from tilepick.models.winners.predictor import pair_features
from tilepick.ops.problem import Variant

if TYPE_CHECKING:
    from lightgbm import Booster

_LOSERS_A_PROBLEM = 12
# This share of the problems comes a second time, as a gap in its line.
_AS_GAPS = 0.2
_USUAL_TILES = ((16, 64), (32, 64), (64, 64), (64, 128), (128, 128), (256, 256))
_TILING = ("libtype", "tile_m", "tile_n", "tile_k")
_LEAST_STEPS, _STEPS_A_PROBLEM, _MOST_STEPS = 100, 1.0, 3000


class Setting(NamedTuple):
    """A setting is one variant on one card: the kernels that may run there, and the winners that vote."""

    encoder: Encoder
    variant: Variant
    kernels: Sequence[Kernel]
    neighbours: Neighbours

    def features(self, sizes: Array, asked: Array, hidden: str | None = None) -> Array:
        votes = self.neighbours.votes(sizes, self.kernels, hidden)
        features = pair_features(self.encoder, self.variant, sizes, self.kernels, votes, asked)
        m, n, k, _ = sizes[np.nonzero(asked)[0]].T
        units = self.encoder.device.compute_units
        # A kernel often takes over where the blocks of a rival with smaller tiles start another round.
        rounds = [cdiv(m, tile_m) * cdiv(n, tile_n) / units for tile_m, tile_n in _USUAL_TILES]
        further = [np.full(len(m), units), *rounds, n & -n, k & -k]
        by_kernel = self._votes_of_kin(sizes)
        tiles = [tuple(map(kernel.traits.get, _TILING)) for kernel in self.kernels]
        tilings = np.array(list(map(tiles.index, tiles)))
        by_tiling = by_kernel @ (tilings[:, None] == tilings)
        return np.column_stack([features, *further, by_kernel[asked], by_tiling[asked]]).astype(np.float32)

    def _votes_of_kin(self, sizes: Array) -> Array:
        """Return the votes of other layers that have this one's N or K, as problems × kernels.

        Those tend to be of the same model, and so were tuned together, with the same kernels and options.
        """
        measured, columns = np.array(self.neighbours.sizes), self.neighbours.columns_of(self.kernels)
        votes = np.zeros((len(sizes), len(self.kernels) + 1), np.float32)
        for layer in np.unique(sizes[:, 1:3], axis=0):
            own = np.flatnonzero((sizes[:, 1:3] == layer).all(axis=1))
            kin = np.isin(measured[:, 1:3], layer).any(axis=1) & (measured[:, 1:3] != layer).any(axis=1)
            m, n, k = np.log2(sizes[own, None, :3] / measured[kin, :3]).transpose(2, 0, 1)
            # Problems with as many outputs fill the card alike.
            weights = 1 / (2 * (m + n) ** 2 + 0.3 * m**2 + 0.1 * k**2 + 0.3) ** 2
            np.add.at(
                votes, (own[:, None], columns[kin]), weights / (weights.sum(axis=1, keepdims=True) + 0.3)
            )
        return votes[:, :-1]


@dataclass(frozen=True)
class PooledChance:
    """Trees and a network err in different places, so the mean of their logits beats either."""

    trees: Booster
    network: Network

    @classmethod
    def fitted(cls, measured: Sequence[tuple[Setting, Neighbours]], seed: int) -> PooledChance:
        """Fit the winners of each setting. The settings' encoders differ only in their devices."""
        rng = np.random.default_rng(seed)
        blocks = [block for setting, wins in measured for block in _examples(setting, wins, rng)]
        features, labels, chances, counts = map(np.concatenate, zip(*blocks, strict=True))
        problems = np.repeat(np.arange(len(counts)), counts)
        steps = min(_MOST_STEPS, _LEAST_STEPS + round(_STEPS_A_PROBLEM * len(counts)))
        return cls(
            fit_chance(features, labels, seed, -np.log(chances), threads=1),
            fit_network(features, labels, problems, np.ones(len(labels)), steps, seed, None, winner_slopes),
        )

    def chances(self, setting: Setting, sizes: Array, valid: Array) -> Array:
        """Return each kernel's chance of winning each problem, which is 0 outside the mask `valid`."""
        logits = np.full(valid.shape, -np.inf)
        if valid.any():
            features = setting.features(sizes, valid)
            by_trees = -np.logaddexp(
                0, -np.asarray(self.trees.predict(features, raw_score=True, num_threads=1))
            )
            logits[valid] = (by_trees + self.network.predict(features)) / 2
        odds = np.exp(logits - np.nan_to_num(logits.max(axis=1, keepdims=True), neginf=0))
        return odds / np.maximum(odds.sum(axis=1, keepdims=True), 1)


def _examples(
    setting: Setting, wins: Neighbours, rng: np.random.Generator
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Yield the pairs' features, labels and chances of being drawn, and how many pairs each problem has.

    Kernels that often win are drawn most, since those are the ones to tell apart.
    """
    sizes = np.array(wins.sizes, np.int64)
    won = wins.columns_of(setting.kernels)[:, None] == np.arange(len(setting.kernels))
    weights = (valid_pairs(setting.encoder.op, setting.kernels, sizes) | won) * np.sqrt(won.sum(axis=0) + 0.5)
    chances = np.minimum(1, _LOSERS_A_PROBLEM * weights / weights.sum(axis=1, keepdims=True))
    for hidden, share in (("line", 1), ("problem", _AS_GAPS)):
        if (some := rng.random(len(sizes)) < share).any():
            asked = won[some] | (rng.random(won[some].shape) < chances[some])
            features = setting.features(sizes[some], asked, hidden)
            yield features, won[some][asked].astype(np.float32), chances[some][asked], asked.sum(axis=1)
