"""Which kernels may be written into a new row, judging by where they have won and by their rules."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tilepick.devices.description import Device
from tilepick.devices.presets import PRESETS
from tilepick.dtypes import DTYPE_SPELLINGS
from tilepick.features.matrix import Array
from tilepick.integrations.aiter.families import A4W4, A8W8
from tilepick.integrations.aiter.rules import LAUNCHER, SOLUTION_LIBRARIES, stated_rules
from tilepick.integrations.aiter.table import Card, Key, Line, Row, Table
from tilepick.integrations.aiter.wins import Win, sizes_of
from tilepick.kernel import Kernel
from tilepick.models import dataset
from tilepick.models.validity import valid_pairs
from tilepick.models.winners.rules import rules_from_wins
from tilepick.ops.gemm import OP
from tilepick.ops.gemm.problem import Gemm

# With fewer layers than this, a card leans on the rows of others.
FEW_LAYERS = 8
# aiter builds one list of classic Composable Kernel instances for these.
_SHARE_INSTANCES = {"gfx942", "gfx950"}
_TAKE_ANY_BIAS = ("torch", "triton", "flydsl", "skinny")
_LDS_BYTES = 64 * 1024


class Group(NamedTuple):
    """A group is the lines of one card whose conditions differ at most in `bias`."""

    card: Card
    conditions: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, line: Line) -> "Group":
        # The architectures spell fp8 differently.
        spelt = (
            (name, DTYPE_SPELLINGS.get(cell.removeprefix("torch."), cell)) for name, cell in line.conditions
        )
        return cls(line.card, tuple((name, cell) for name, cell in spelt if name != "bias"))


def by_group(keys: Iterable[Key]) -> dict[Group, list[Key]]:
    groups = defaultdict(list)
    for key in keys:
        groups[Group.of(key.line)].append(key)
    return groups


def layers_in(wins: Sequence[Win]) -> set[tuple[int, int]]:
    return {win.key.line.layer for win in wins}


def device_of(card: Card) -> Device | None:
    """Describe a card by a preset of its architecture, if there is one."""
    alike = [preset for preset in PRESETS.values() if preset.arch == card.arch]
    closest = min(alike, key=lambda preset: abs(preset.compute_units - card.units), default=None)
    return closest and replace(closest, compute_units=card.units)


class Candidates:
    """These are the kernels that one group may be given, each with its rules and a row that names it."""

    def __init__(self, table: Table, group: Group, wins: Sequence[Win], device: Device) -> None:
        self._table, self._device = table, device
        by_kernel = defaultdict(list)
        for win in _evidence(table, group, wins):
            by_kernel[win.kernel.name].append(win)
        self._wins = list(by_kernel.values())
        self.kernels = [self._with_rules(own) for own in self._wins]

    def _with_rules(self, own: Sequence[Win]) -> Kernel:
        kernel, sizes = own[0].kernel, sizes_of(win.key for win in own)
        rules = stated_rules(kernel, sizes[:, :3], self._device.compute_units, is_bf16="solidx" in own[0].row)
        if rules is None:
            won = np.flatnonzero((self._problems.sizes[:, None] == sizes).all(axis=2).any(axis=1))
            rules = rules_from_wins(self._problems, kernel, won, {})
        return replace(kernel, rules=tuple(rules))

    @cached_property
    def _problems(self) -> dataset.Dataset:
        wins = [win for own in self._wins for win in own]
        sizes = sizes_of(win.key for win in wins).tolist()
        rows = [dataset.Row(Gemm(*each), win.kernel, 1) for each, win in zip(sizes, wins, strict=True)]
        return dataset.Dataset.from_rows(OP, self._device, rows)

    def valid(self, keys: Sequence[Key]) -> Array:
        """Say for each key and kernel whether the kernel can run every problem that such a row may serve."""
        sizes = sizes_of(keys)
        valid = valid_pairs(OP, self.kernels, sizes)
        at_launch = [replace(k, rules=tuple(r for r in k.rules if r.why == LAUNCHER)) for k in self.kernels]
        for ends in zip(*map(self._table.span, keys), strict=True):
            valid &= valid_pairs(OP, at_launch, np.column_stack([ends, sizes[:, 1:]]))
        has_bias = np.array([_has_bias(key) for key in keys], bool)
        for wanted in (False, True):
            valid[has_bias == wanted] &= np.array([_suits_bias(own, wanted) for own in self._wins], bool)
        # The module takes its kernel from one row and splitK from another, as it pads M in its own way.
        if self._table.family == A8W8:
            valid &= np.array([kernel.traits["split_k"] == 1 for kernel in self.kernels], bool)
        return valid

    def row_of(self, column: int) -> Row:
        """Return a row of a kernel's, with the number that its rows most often have."""
        rows = [win.row for win in self._wins[column]]
        counts = Counter(map(_number_of, rows))
        return max(rows, key=lambda row: counts[_number_of(row)])


def _number_of(row: Row) -> str | None:
    return row.get("kernelId") or row.get("solidx")


def _has_bias(key: Key) -> bool:
    return ("bias", "True") in key.line.conditions


def _suits_bias(own: Sequence[Win], has_bias: bool) -> bool:
    library = own[0].kernel.traits["libtype"]
    if library in _TAKE_ANY_BIAS or any(_has_bias(win.key) == has_bias for win in own):
        return True
    # A kernel that adds a bias can also leave it out, unless it is a solution for one very epilogue.
    return not has_bias and library not in SOLUTION_LIBRARIES


def _evidence(table: Table, group: Group, wins: Sequence[Win]) -> list[Win]:
    """Return the wins that show a kernel to exist for a group."""
    groups = {line: Group.of(line) for line in {win.key.line for win in wins}}
    # Each kernel of the a8w8 module is built for both of its dtypes.
    alike = [
        win for win in wins if table.family == A8W8 or groups[win.key.line].conditions == group.conditions
    ]
    native = [win for win in alike if win.key.line.card.arch == group.card.arch]
    if len(layers_in(native)) >= FEW_LAYERS or table.family == A4W4:
        return native
    return native + [
        win
        for win in alike
        if {win.key.line.card.arch, group.card.arch} == _SHARE_INSTANCES and _is_portable(win.kernel)
    ]


def _is_portable(kernel: Kernel) -> bool:
    traits = kernel.traits
    if traits["libtype"] != "ck" or "tile_k" not in traits:
        return False
    buffers = 2 if traits["pipeline"] == "v4" else 1
    return bool(buffers * (traits["tile_m"] + traits["tile_n"]) * traits["tile_k"] <= _LDS_BYTES)
