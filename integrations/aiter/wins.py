"""The measured rows of a table, as problems and the kernels that won them."""

import math
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from tilepick.features.matrix import Array
from tilepick.features.names import aiter as names
from tilepick.integrations.aiter.families import BLOCKSCALE_PRESHUFFLED, Family
from tilepick.integrations.aiter.table import Key, Line, Row, Table, is_predicted, number_in, whole
from tilepick.kernel import Kernel

_MOST_DOUBLINGS = 16
# aiter's tuners reject a kernel with a greater share of wrong values.
_MOST_WRONG = 0.05


class Win(NamedTuple):
    key: Key
    kernel: Kernel
    row: Row


def wins_in(table: Table) -> list[Win]:
    """List the rows that a tuner measured and found right."""
    return [
        Win(key, kernel_of(table.family, row), row)
        for key, row in table.rows.items()
        if not (is_predicted(row) or _has_failed(row))
    ]


def _has_failed(row: Row) -> bool:
    is_wrong = number_in(row.get("errRatio") or row.get("err_ratio", "")) > _MOST_WRONG
    time = number_in(row.get("us", ""))
    return is_wrong or time < 0 or time == math.inf or row.get("kernelId") == "-1"


def thinned(wins: Iterable[Win], rungs_an_octave: int) -> list[Win]:
    """Keep the M nearest each rung, as some lines have thousands of large M that one kernel wins."""
    nearest: dict[tuple[Line, int], tuple[float, Win]] = {}
    for win in wins:
        place = rungs_an_octave * math.log2(win.key.m)
        rung, offset = (win.key.line, round(place)), abs(place - round(place))
        if rung not in nearest or offset < nearest[rung][0]:
            nearest[rung] = offset, win
    return [win for _, win in nearest.values()]


def sizes_of(keys: Iterable[Key]) -> Array:
    """Return the GEMMs' sizes, a row each."""
    return np.array([(key.m, key.line.n, key.line.k, 1) for key in keys], np.int64).reshape(-1, 4)


def without_splits(kernel: Kernel) -> str:
    return kernel.name.partition(",splitK=")[0]


def kernel_of(family: Family | None, row: Row) -> Kernel:
    """Return a row's kernel, which is its name or else its number, with its splitK."""
    cells = (row.get(name, "") for name in ("libtype", "kernelName", "splitK"))
    return _kernel(family, *cells, row.get("solidx") or row.get("kernelId", ""), "solidx" in row)


@cache
def _kernel(family: Family | None, library: str, name: str, split: str, number: str, counts: bool) -> Kernel:
    if library in names.CALLED_BY_NUMBER or name in ("", "nan", "None", "0"):
        name = f"{library or 'kernel'}_{number}"
    parsed = names.parse(name)
    traits = {"libtype": library} | (dict(parsed.traits) if parsed else {})
    if not parsed and library and not name.startswith(library):
        name = f"{name},libtype={library}"
    # aiter never passes splitK to these.
    is_ignored = family == BLOCKSCALE_PRESHUFFLED and traits["libtype"] in ("ck", "cktile")
    stated = 0 if is_ignored else max(whole(split), 0)
    splits = max(stated, 1) if counts or names.counts_splits(name) else 2 ** min(stated, _MOST_DOUBLINGS)
    return Kernel(f"{name},splitK={stated}" if splits > 1 else name, traits | {"split_k": splits})
