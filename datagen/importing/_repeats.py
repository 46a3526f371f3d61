"""Refuses rows that only look like repeats of one measurement."""

import json
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from tilepick.datagen.readers import Results
from tilepick.datagen.readers._columns import numbers, trait_values
from tilepick.datagen.readers._roles import CARDS, SETTINGS, TUNED_KERNEL, is_of_one_run
from tilepick.datagen.readers._tables import Table
from tilepick.datagen.readers._terms import terms_of
from tilepick.errors import InputError
from tilepick.features.names import aiter
from tilepick.kernels.runner import NETWORK
from tilepick.ops.op import Op

# A column of fractions with more values than this may hold measurements, whatever it is called.
_MOST_SETTINGS = 8


def problem_key(op: Op) -> list[str]:
    return [*op.problem.size_fields, *op.problem.variant_fields]


def mark_conditions(rows: pd.DataFrame) -> pd.DataFrame:
    """Add the columns that keep warm and cold times, or two timing methods, from passing for repeats."""
    stated = rows.reindex(columns=["cache", "timing_method"])
    return rows.assign(warm=stated["cache"] == "warm", as_network=stated["timing_method"] == NETWORK)


def require_true_repeats(results: Results, table: Table) -> None:
    """Refuse a spare column that differs within a pair, or a condition that differs within a problem."""
    op, rows = results.op, mark_conditions(results.rows)
    problems = rows.groupby(problem_key(op), observed=True).ngroup()
    pairs = rows.groupby([problems, "kernel", "warm", "as_network"], observed=True).ngroup()
    of_the_problem = {*terms_of(op).conditions, *table.keys, *CARDS}
    for name in results.spare:
        groups = problems if name in of_the_problem else pairs
        if not groups.duplicated().any() or _is_measured(table, name, groups):
            continue
        values = trait_values(table, name)
        firsts = pd.DataFrame({"group": groups, "value": values.astype(str).where(values.notna(), "")})
        firsts = firsts.drop_duplicates()
        if (later := firsts[firsts["group"].duplicated()]).empty:
            continue
        earlier = firsts[firsts["group"] == later["group"].iloc[0]]
        header, (one, other) = table.header(name), earlier["value"].iloc[:2]
        raise table.error(
            earlier.index[1],
            f"{header} is {other!r}, and {one!r} on {table.unit} {earlier.index[0]} for the same "
            f"{'problem' if groups is problems else 'kernel and problem'}; {_remedies(op, header, one)}",
        )


def _is_measured(table: Table, name: str, groups: pd.Series) -> bool:
    """Tell whether a column holds a run's results or labels, which differ between true repeats."""
    try:
        values = numbers(table, name).dropna()
    except InputError:
        return is_of_one_run(name)
    if is_of_one_run(name):
        # A `rank` or a `bw` of 16, 32 and 64 is a setting after all.
        return not (values.max() >= _MOST_SETTINGS and values.isin(2 ** np.arange(20)).all())
    # A swept setting takes the same few values again and again, and a measurement does not.
    most = max(_MOST_SETTINGS, 2 * values.groupby(groups).nunique().max())
    return bool((values % 1 != 0).any() and values.nunique() > most)


def _remedies(op: Op, header: str, value: str) -> str:
    own = f"--variants {header} or --sizes if it is part of the problem, " if op.is_declared else ""
    return (
        f"pass --config {header} if it is part of the kernel, {own}"
        f"--where {header}={value} to keep one value, or --ignore {header} to merge them"
    )


def require_agreement(op: Op, sources: Mapping[str, pd.DataFrame], settings: Collection[str]) -> None:
    """Refuse the last source if its traits disagree with an earlier one's for the same pair or problem."""
    *earlier, (label, rows) = sources.items()
    key = problem_key(op)
    if not earlier:
        return
    new = _stated(rows, key)
    for other_label, other_rows in earlier:
        old = _stated(other_rows, key)
        for name in sorted((set(new) & set(old)) - {*key, "kernel", *settings}):
            on = _scope(op, name)
            mine, theirs = (side[[*on, name]].dropna().drop_duplicates() for side in (new, old))
            both = mine.merge(theirs, "inner" if on else "cross", on or None, suffixes=("", " before"))
            if (clash := both[both[name] != both[f"{name} before"]]).empty:
                continue
            one, other = clash.iloc[0][[name, f"{name} before"]]
            remedy = "" if name == "aiter_op" else f", pass --config {name} for both, or --ignore {name}"
            raise InputError(
                f"{label} has {name} {one} where {other_label} has {other}; "
                f"import it into another --data folder{remedy}"
            )


def _scope(op: Op, trait: str) -> list[str]:
    """Return the columns that must decide a trait.

    aiter's GEMMs of one dtype take different scales and weights.
    """
    if trait in ("aiter_op", TUNED_KERNEL):
        return list(op.problem.variant_fields)
    if trait in SETTINGS[:-1]:
        return ["kernel", *op.problem.variant_fields]
    return problem_key(op) + ([] if trait in terms_of(op).conditions else ["kernel"])


def _stated(rows: pd.DataFrame, key: Collection[str]) -> pd.DataFrame:
    """Return each row's problem and kernel, with a column for each trait."""
    rows = rows.reindex(columns=[*key, "kernel", "traits"]).astype(object).reset_index(drop=True)
    codes, kinds = pd.factorize(pd.MultiIndex.from_frame(rows[["kernel", "traits"]].fillna("{}")))
    traits = [json.loads(text) | {"aiter_op": aiter.gemm_of(kernel)} for kernel, text in kinds]
    columns = pd.DataFrame(traits, dtype=object).drop(columns=[*key, "kernel"], errors="ignore")
    return rows.drop(columns="traits").join(columns.iloc[codes].reset_index(drop=True))
