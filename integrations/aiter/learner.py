"""Learns one family's winners on every card, and names a kernel for a new row."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tilepick.features.matrix import Array, Encoder
from tilepick.integrations.aiter.candidates import (
    FEW_LAYERS,
    Candidates,
    Group,
    by_group,
    device_of,
    layers_in,
)
from tilepick.integrations.aiter.table import Key, Row, Table
from tilepick.integrations.aiter.wins import Win, sizes_of, thinned, wins_in, without_splits
from tilepick.models.winners.neighbours import Neighbours
from tilepick.models.winners.pooled import PooledChance, Setting
from tilepick.ops.gemm import OP
from tilepick.ops.problem import Variant

_KEYS_AT_ONCE = 500
_RUNGS_AN_OCTAVE = 6
_SEED = 0


def lessons_in(table: Table) -> list[Win]:
    """Return the wins that are learned from: those of known architectures, with M thinned."""
    known = {card for card in {key.line.card for key in table.rows} if device_of(card)}
    return thinned((win for win in wins_in(table) if win.key.line.card in known), _RUNGS_AN_OCTAVE)


class Learner:
    """A learner is fitted when it is first asked. `table` tells it only how aiter looks rows up."""

    def __init__(self, table: Table, wins: Sequence[Win]) -> None:
        self._table, self._wins = table, wins
        self._by_group: dict[Group, list[Win]] = defaultdict(list)
        for win in wins:
            self._by_group[Group.of(win.key.line)].append(win)
        self._settings: dict[Group, tuple[Candidates, Setting]] = {}

    def picks(self, keys: Sequence[Key]) -> dict[Key, Row]:
        """Return for each key a row of the likeliest winner. A key that no kernel may run is left out."""
        picks: dict[Key, Row] = {}
        for some, candidates, setting, valid in self._batches(keys):
            chances = self._model.chances(setting, sizes_of(some), valid)
            # A kernel's forms with other splitK share its chance, so the kernel is chosen before its splitK.
            names = np.array([without_splits(kernel) for kernel in setting.kernels])
            of_kernel = chances @ (names[:, None] == names)
            best = np.where(valid, of_kernel + 1e-3 * chances, -1).argmax(axis=1)
            picks |= _rows(some, candidates, best, valid)
        return picks

    def nearest(self, keys: Sequence[Key]) -> dict[Key, Row]:
        """Return for each key a row of the winner of the nearest shape, among kernels that may run it."""
        picks: dict[Key, Row] = {}
        for some, candidates, setting, valid in self._batches(keys):
            near = setting.neighbours
            columns = near.columns_of(setting.kernels)[
                near.nearest_first(sizes_of(some), len(near.winners), False)
            ]
            allowed = np.take_along_axis(np.pad(valid, ((0, 0), (0, 1))), columns, axis=1)
            first = columns[np.arange(len(some)), allowed.argmax(axis=1)]
            picks |= _rows(
                some, candidates, np.where(allowed.any(axis=1), first, valid.argmax(axis=1)), valid
            )
        return picks

    def _batches(self, keys: Sequence[Key]) -> Iterator[tuple[list[Key], Candidates, Setting, Array]]:
        for group, own in by_group(keys).items() if self._wins else ():
            candidates, setting = self._setting(group)
            for first in range(0, len(own), _KEYS_AT_ONCE):
                some = own[first : first + _KEYS_AT_ONCE]
                if (valid := candidates.valid(some)).any():
                    yield some, candidates, setting, valid

    def _setting(self, group: Group) -> tuple[Candidates, Setting]:
        if group not in self._settings:
            device = device_of(group.card)
            assert device
            candidates = Candidates(self._table, group, self._wins, device)
            encoder, voters = replace(self._encoder, device=device), _neighbours(self._voters(group))
            self._settings[group] = (
                candidates,
                Setting(encoder, self._variant(group), candidates.kernels, voters),
            )
        return self._settings[group]

    def _voters(self, group: Group) -> list[Win]:
        """Return the group's wins, and while they are few, those of the groups most like it."""

        def unlikeness(other: Group) -> tuple[bool, bool, int]:
            return other.conditions != group.conditions, *group.card.distance_to(other.card)

        voters: list[Win] = []
        for other in sorted(self._by_group, key=unlikeness):
            if len(layers_in(voters)) < FEW_LAYERS:
                voters += self._by_group[other]
        return voters

    def _variant(self, group: Group) -> Variant:
        assert self._table.family
        is_int8 = ("q_dtype_w", "int8") in group.conditions
        is_fp8 = ("q_dtype_w", "fp8") in group.conditions
        return "int8" if is_int8 else "fp8" if is_fp8 else self._table.family.dtype, "rcr", "none"

    @cached_property
    def _encoder(self) -> Encoder:
        kernels = list({win.kernel.name: win.kernel for win in self._wins}.values())
        device = device_of(self._wins[0].key.line.card)
        assert device
        return Encoder.fitted(OP, device, kernels, [self._variant(group) for group in self._by_group])

    @cached_property
    def _model(self) -> PooledChance:
        measured = [(self._setting(group)[1], _neighbours(wins)) for group, wins in self._by_group.items()]
        return PooledChance.fitted(measured, _SEED)


def _neighbours(wins: Sequence[Win]) -> Neighbours:
    return Neighbours(
        sizes_of(win.key for win in wins).tolist(), [win.kernel.name for win in wins], running=0
    )


def _rows(keys: Sequence[Key], candidates: Candidates, columns: Array, valid: Array) -> dict[Key, Row]:
    rows = {column: candidates.row_of(column) for column in set(columns.tolist())}
    return {
        key: rows[column]
        for key, column, able in zip(keys, columns.tolist(), valid, strict=True)
        if able.any()
    }
