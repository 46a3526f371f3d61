"""Says of each pair whether a data folder has settled it, holding one part in memory at a time."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tilepick.datagen.store.folder import read_each
from tilepick.datagen.store.parts import Part
from tilepick.features.matrix import Array
from tilepick.kernel import Kernel
from tilepick.kernels.runner import NETWORK, Runner
from tilepick.ops.problem import Problem, Variant

# On a card that is always shared, every attempt is suspect, and a run would never get to new problems.
_MOST_SUSPECT_ATTEMPTS = 2


class State(IntEnum):
    MISSING = 0
    OUTDATED = 1  # its newest trusted row is stale, or it has only suspect ones
    UNBUILT = 2
    FAILED = 3  # this and the next are settled, and are not measured again
    TIMED = 4


class _Rows(NamedTuple):
    trusted: bool
    run: str
    cells: Array
    states: Array


def pair_states(
    runner: Runner,
    parts: Sequence[Part],
    problems: Mapping[Variant, Sequence[Problem]],
    pools: Mapping[Variant, Sequence[Kernel]],
    cache: str,
) -> dict[Variant, Array]:
    """Gives each variant a table of states, with a row for each problem and a column for each kernel."""
    counts = [len(problems[variant]) for variant in pools]
    states = np.zeros((sum(counts), max(map(len, pools.values()), default=0)), np.int8)
    if parts and problems:
        # Every column is read, so that damage to any is found now, while its pairs can be measured again.
        found = read_each(parts, None, _PartReader(runner, problems, pools, cache))
        attempts = np.zeros(states.size, np.uint8)
        for rows in sorted((rows for part in found for rows in part), key=lambda rows: rows[:2]):
            states.flat[rows.cells] = rows.states if rows.trusted else State.OUTDATED
            if not rows.trusted:
                attempts[rows.cells] += rows.states != State.OUTDATED
        states.flat[np.flatnonzero(attempts >= _MOST_SUSPECT_ATTEMPTS)] = State.TIMED
    blocks = np.split(states, np.cumsum(counts, dtype=int))
    return {variant: block[:, : len(pools[variant])] for variant, block in zip(pools, blocks, strict=False)}


def _problem_changes(table: pa.Table, fields: Sequence[str]) -> Array:
    """Marks each row whose problem is not that of the row above. A run stores a problem's rows together."""
    changes = np.arange(len(table)) == 0
    for name in fields:
        values = (
            _codes(table, name)[0] if pa.types.is_dictionary(table[name].type) else table[name].to_numpy()
        )
        changes[1:] |= values[1:] != values[:-1]
    return changes


class _PartReader:
    def __init__(
        self,
        runner: Runner,
        problems: Mapping[Variant, Sequence[Problem]],
        pools: Mapping[Variant, Sequence[Kernel]],
        cache: str,
    ) -> None:
        self._runner, self._cache = runner, cache
        kind, listed = runner.op.problem, [problem for variant in pools for problem in problems[variant]]
        self._fields = [*kind.size_fields, *kind.variant_fields]
        self._variant_of = np.repeat(np.arange(len(pools)), [len(problems[variant]) for variant in pools])
        sizes = [np.fromiter(map(attrgetter(name), listed), np.int64) for name in kind.size_fields]
        spelt = [pd.Categorical(values).take(self._variant_of) for values in zip(*pools, strict=True)]
        self._problems = pd.MultiIndex.from_arrays([*sizes, *spelt])
        self._places = [{kernel.name: place for place, kernel in enumerate(pool)} for pool in pools.values()]
        self._width = max(map(len, pools.values()))
        self._sources = {k.name: runner.source_version(k) for pool in pools.values() for k in pool}

    def __call__(self, table: pa.Table) -> list[_Rows]:
        changes = _problem_changes(table, self._fields)
        distinct = pd.MultiIndex.from_frame(table.select(self._fields).filter(changes).to_pandas())
        problem = self._problems.get_indexer(distinct)[np.cumsum(changes) - 1]
        kernel, names = _codes(table, "kernel")
        places = np.array([[pool.get(name or "", -1) for name in names] for pool in self._places])
        place = places[self._variant_of[problem], kernel]
        wanted = (problem >= 0) & (place >= 0) & _is(table, "cache", self._cache)
        trusted = _is(table, "suspect", None)
        states = np.where(_is(table, "status", "ok"), State.TIMED, State.FAILED).astype(np.int8)
        states[_is(table, "status", "build_failed")] = State.UNBUILT
        states[self._stale(table, kernel, names)] = State.OUTDATED
        run, runs = _codes(table, "run")
        cells, group = problem.astype(np.int64) * self._width + place, 2 * run + trusted
        return [
            _Rows(bool(key % 2), runs[key // 2] or "", cells[chosen], states[chosen])
            for key in np.flatnonzero(np.bincount(group[wanted]))
            for chosen in [wanted & (group == key)]
        ]

    def _stale(self, table: pa.Table, kernel: Array, names: Sequence[str | None]) -> Array:
        source, sources = _codes(table, "source")
        known = {name: code for code, name in enumerate(sources)}
        current = np.array([known.get(self._sources.get(name or ""), -1) for name in names])
        fresh = _is(table, "toolchain", self._runner.toolchain) & (source == current[kernel])
        fresh &= _is(table, "timing_method", NETWORK) == (self._runner.timing_method == NETWORK)
        imported = _is(table, "driver", None)
        return ~(imported | (fresh & _is(table, "driver", self._runner.driver_version)))


def _codes(table: pa.Table, name: str) -> tuple[Array, list[str | None]]:
    """Returns a text column as indices into its values, of which the last is None."""
    column = table[name].combine_chunks()
    values = column.dictionary.to_pylist()
    return pc.fill_null(column.indices, len(values)).to_numpy(), [*values, None]


def _is(table: pa.Table, name: str, value: str | None) -> Array:
    codes, values = _codes(table, name)
    return codes == (values.index(value) if value in values else -1)
