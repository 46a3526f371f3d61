"""Handles tables that list only each problem's few fastest kernels."""

import pandas as pd

from tilepick.datagen.importing._repeats import problem_key
from tilepick.datagen.store.parts import AMONG_FASTEST
from tilepick.ops.op import Op

_LONGEST_LIST, _FEWEST_PROBLEMS = 16, 10
# With more of its pairs than this, a table merely has gaps.
_DENSE = 0.9


def marked(rows: pd.DataFrame) -> pd.DataFrame:
    """Give each timed row the reason that it is listed."""
    reasons = rows.reindex(columns=["reason"])["reason"].astype(object)
    return rows.assign(reason=reasons.mask(rows["status"] == "ok", AMONG_FASTEST))


def without_unmarked(stored: pd.DataFrame) -> pd.DataFrame:
    """Leave out the timed rows that were imported without --top-k, so that they can be imported with it."""
    unmarked = stored["driver"].isna() & (stored["status"] == "ok") & (stored["reason"] != AMONG_FASTEST)
    return stored[~unmarked]


def hints(op: Op, rows: pd.DataFrame) -> list[str]:
    """Return a note that names --top-k, if each problem has a few of the kernels and none of them failed."""
    if (rows["status"] != "ok").any():
        return []
    listed = rows.groupby(problem_key(op), observed=True)["kernel"].nunique()
    variant = [rows[name] for name in op.problem.variant_fields] or [pd.Series(0, rows.index)]
    known = rows.groupby(variant, observed=True)["kernel"].transform("nunique")
    share = listed.sum() / known[~rows.duplicated(problem_key(op))].sum()
    if (
        len(listed) < _FEWEST_PROBLEMS
        or listed.median() < 2
        or listed.max() > _LONGEST_LIST
        or share > _DENSE
    ):
        return []
    return [
        f"each problem lists at most {listed.max()} of {rows['kernel'].nunique()} kernels; if those are its "
        "fastest, import again with --top-k, or a model will pick kernels that were left out"
    ]
