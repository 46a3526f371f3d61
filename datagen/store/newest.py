"""Chooses the rows that count where a data folder has several for a pair, or several versions for a problem.

A label is a time against the problem's best, so a problem's times must be comparable with each other.
"""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tilepick.datagen.store.folder import read_parts
from tilepick.datagen.store.parts import CK_TOOLCHAINS, VERSIONS, Part
from tilepick.datagen.store.retirement import without_retired
from tilepick.errors import TilepickWarning, unknown
from tilepick.features.matrix import Array
from tilepick.features.names import describe
from tilepick.kernels.runner import CACHE_MODES, CHAIN, NETWORK
from tilepick.ops.op import Op


def rows_that_count(parts: Sequence[Part], columns: Sequence[str], cache: str | None = None) -> pd.DataFrame:
    """At most one row a pair, oldest first, with the pair, its status, where it came from, and `columns`.

    Timings from a warm cache are used when asked for, or when there are no others. CK has no other kind,
    so its rows count whichever is asked for, unless they would be compared with cold ones.
    """
    if cache not in (None, *CACHE_MODES):
        raise unknown("cache mode", cache, CACHE_MODES)
    kind = parts[0].op.problem
    fields = [*kind.size_fields, *kind.variant_fields]
    origin = ["cache", "timing_method", "run", "suspect", *VERSIONS]
    frame = read_parts(parts, list(dict.fromkeys([*fields, "kernel", "status", "reason", *origin, *columns])))
    if parts[0].op.is_declared:
        frame = _of_newest_source(without_retired(parts[0].op, frame), parts[0].path.parent)
    warm = frame["cache"] == "warm"
    if cache == "warm" or (cache is None and (warm | (frame["status"] == "wrong")).all() and warm.any()):
        frame = frame[warm]
    elif (frame["cache"] == "cold").any():
        frame = frame[~warm]
    else:
        by_ck = [name for name in frame["toolchain"].cat.categories if name.startswith(CK_TOOLCHAINS)]
        frame = frame[~warm | frame["toolchain"].isin(by_ck)]
    # Of any rows that compete, the last in this order wins.
    as_network = frame["timing_method"] == NETWORK
    frame = frame.iloc[np.lexsort((as_network, run_order(frame), frame["suspect"].isna()))]
    problem = frame.groupby(fields, observed=True).ngroup().to_numpy()
    if as_network.any():
        frame, problem = _one_method_a_problem(frame, problem, parts[0].path.parent)
    kept = ~_superseded(parts[0].op, frame, problem)
    frame, problem = frame[kept], problem[kept]
    pair = problem * len(frame["kernel"].cat.categories) + frame["kernel"].cat.codes
    newest, trusted = ~pair.duplicated(keep="last"), frame["suspect"].isna()
    timed = frame["status"] == "ok"
    outranked = timed & ~trusted & np.isin(problem, problem[newest & timed & trusted])
    return frame[newest & ~outranked]


def run_order(frame: pd.DataFrame) -> Array:
    """A number for each row that rises with the start of its run."""
    return frame["run"].cat.reorder_categories(sorted(frame["run"].cat.categories)).cat.codes.to_numpy()


def newest_source(frame: pd.DataFrame) -> str | None:
    """Return the version of an op file that was measured last. One version covers all of its kernels."""
    rows = frame[_has_op_version(frame)]
    return rows["source"].iloc[run_order(rows).argmax()] if len(rows) else None


def _has_op_version(frame: pd.DataFrame) -> pd.Series:
    """Mark the rows whose source is a whole op's. That of a single kernel has a plus sign."""
    versions = [source for source in frame["source"].cat.categories if source and "+" not in source]
    return frame["driver"].notna() & frame["source"].isin(versions)


def _of_newest_source(frame: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Drop the rows of an op file's earlier versions, which timed and verified other code."""
    earlier = _has_op_version(frame) & (frame["source"] != newest_source(frame))
    if left_out := len(frame[earlier]):
        warnings.warn(
            f"{left_out} rows in {folder} are of another version of the op's code, and are left out",
            TilepickWarning,
            stacklevel=1,
        )
    return frame[~earlier]


def _one_method_a_problem(frame: pd.DataFrame, problem: Array, folder: Path) -> tuple[pd.DataFrame, Array]:
    """That of its last row. Imported rows that state no method stay, as they do when versions change."""
    methods = frame["timing_method"].cat.set_categories([CHAIN, NETWORK])
    # Rows were timed as chains until they began to say how.
    methods = methods.mask(methods.isna() & frame["driver"].notna(), CHAIN)
    chosen = methods.groupby(problem).transform("last")
    kept = (methods.isna() | (methods == chosen)).to_numpy()
    if (methods == CHAIN).any():
        chains, networks = (len(np.unique(problem[chosen == method])) for method in (CHAIN, NETWORK))
        warnings.warn(
            f"{folder} holds two timing methods, and each problem keeps to its newest: "
            f"network for {networks}, chain for {chains}, with {(~kept).sum()} rows left out"
            + ("; `tilepick datagen` times the chain problems again" if chains else ""),
            TilepickWarning,
            stacklevel=1,
        )
    return frame.assign(timing_method=methods)[kept], problem[kept]


def _superseded(op: Op, frame: pd.DataFrame, problem: Array) -> Array:
    """Rows whose problem has since been measured with other versions.

    A backend, such as CK, has a toolchain and a driver of its own, and each of its families has a source.
    What `source` has after a plus sign concerns one kernel alone. Imported rows have no versions, and stay.
    """
    measured = frame["driver"].notna().to_numpy()
    superseded = np.zeros(len(frame), bool)
    rows = frame.loc[measured, ["kernel", *VERSIONS]]
    shared = pd.factorize(np.array([source.partition("+")[0] for source in rows["source"].cat.categories]))[0]
    rows["source"] = np.append(shared, -1)[rows["source"].cat.codes]
    if rows.groupby(list(VERSIONS), observed=True, dropna=False).ngroups > 1:
        families = [str(describe(name).traits.get("family")) for name in frame["kernel"].cat.categories]
        backends = [source.backend if (source := op.source_of(family)) else family for family in families]
        for owners, columns in ((backends, ["toolchain", "driver"]), (families, list(VERSIONS))):
            owner = pd.factorize(np.array(owners))[0][rows["kernel"].cat.codes]
            version = rows.groupby(columns, observed=True, dropna=False).ngroup()
            newest = version.groupby([problem[measured], owner]).transform("last")
            superseded[measured] |= (version != newest).to_numpy()
    return superseded
