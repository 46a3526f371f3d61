"""Marks in a data folder the configurations that have left their op file, since training never sees that.

A mark is an `unsupported` row. It holds for the whole variant until the configuration is measured again.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from tilepick.datagen.store.folder import read_parts
from tilepick.datagen.store.parts import Part
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

_LEFT = "it has left the op file"


class PoolChanges(NamedTuple):
    marks: list[dict[str, Any]]  # rows for the configurations that have left since the last run
    returned: set[tuple[Variant, str]]  # the marked ones that the file lists again


def pool_changes(parts: Sequence[Part], listed: Mapping[Variant, Collection[str]]) -> PoolChanges:
    """Compare the configurations that were measured with those that are `listed` now."""
    changes, kind = PoolChanges([], set()), parts[0].op.problem
    pair = ["kernel", *kind.size_fields, *kind.variant_fields]
    frame = read_parts(parts, [*pair, "run", "reason", "driver"])
    for row in _newest(parts[0].op, frame).to_dict("records"):
        if (variant := tuple(row[name] for name in kind.variant_fields)) not in listed:
            continue
        is_listed, is_marked = row["kernel"] in listed[variant], row["reason"] == _LEFT
        if is_listed and is_marked:
            changes.returned.add((variant, row["kernel"]))
        elif not (is_listed or is_marked):
            changes.marks.append(
                {name: row[name] for name in pair} | {"status": "unsupported", "reason": _LEFT}
            )
    return changes


def without_retired(op: Op, frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the marks, and the rows of each configuration whose mark still holds."""
    if not (marks := frame["reason"] == _LEFT).any():
        return frame
    newest, key = _newest(op, frame), ["kernel", *op.problem.variant_fields]
    retired = pd.MultiIndex.from_frame(newest.loc[newest["reason"] == _LEFT, key])
    return frame[~marks & ~pd.MultiIndex.from_frame(frame[key]).isin(retired)]


def _newest(op: Op, frame: pd.DataFrame) -> pd.DataFrame:
    """Return each configuration's last row in each variant. Imported rows are not the file's."""
    key = ["kernel", *op.problem.variant_fields]
    rows = frame[frame["driver"].notna() | (frame["reason"] == _LEFT)].drop_duplicates([*key, "run"])
    return rows.sort_values("run", key=lambda runs: runs.astype(str)).drop_duplicates(key, keep="last")
