"""Merges the repeats of a measurement, and keeps the rows that add to what a data folder has."""

import re
from collections import Counter

import pandas as pd

from tilepick.datagen.importing._repeats import mark_conditions, problem_key
from tilepick.datagen.readers import Results

_CONDITIONS = ["warm", "as_network"]


def new_rows(results: Results, stored: pd.DataFrame) -> tuple[pd.DataFrame, Counter[str]]:
    """Return the rows to write, and why the others are left out.

    A wrong result outweighs a time, and a time any other failure, among a file's rows and against stored
    ones alike. Of a pair's rows in a folder, the newest counts.
    """
    pair, skipped = ["kernel", *problem_key(results.op)], results.skipped.copy()
    key, stored = [*pair, *_CONDITIONS], mark_conditions(stored)
    rows = mark_conditions(results.rows.reset_index(drop=True))
    rows = _merge_repeats(rows.assign(kernel=_stored_names(rows["kernel"], stored["kernel"])), key)
    skipped["merged with a repeat of the same pair"] = len(results.rows) - len(rows)
    if (rows["status"] == "wrong").any():
        rows = _wrong_however_timed(rows, stored, pair)
    if stored.empty:
        return rows, skipped
    known = pd.Series(False, rows.index)
    for weight in _weights(rows).unique():
        known |= (_weights(rows) == weight) & _is_among(rows, stored[_weights(stored) >= weight], key)
    refuted = (rows["status"] != "wrong") & _is_among(rows, stored[stored["status"] == "wrong"], pair)
    skipped["already stored"], skipped["stored as wrong"] = int((known & ~refuted).sum()), int(refuted.sum())
    return rows[~known & ~refuted], skipped


def _wrong_however_timed(rows: pd.DataFrame, stored: pd.DataFrame, pair: list[str]) -> pd.DataFrame:
    """Put a wrong row in the place of each time that its pair has, warm or cold and by either method."""
    timing = ["cache", "timing_method", *_CONDITIONS]
    rows = rows.reindex(columns=list(dict.fromkeys([*rows, *timing])))
    wrong = rows[rows["status"] == "wrong"]
    timed = [side.loc[side["status"] == "ok", [*pair, *timing]].astype(object) for side in (rows, stored)]
    copies = wrong.drop(columns=timing).astype(dict.fromkeys(pair, object)).merge(pd.concat(timed), on=pair)
    if copies.empty:
        return rows
    joined = pd.concat([wrong, copies, rows], ignore_index=True).infer_objects()
    return joined.drop_duplicates([*pair, *_CONDITIONS])


def _weights(rows: pd.DataFrame) -> pd.Series:
    return rows["status"].astype(object).map({"wrong": 2, "ok": 1}).fillna(0)


def _is_among(rows: pd.DataFrame, others: pd.DataFrame, key: list[str]) -> pd.Series:
    return pd.Series(
        pd.MultiIndex.from_frame(rows[key]).isin(pd.MultiIndex.from_frame(others[key])), rows.index
    )


def _stored_names(names: pd.Series, stored: pd.Series) -> pd.Series:
    """Give a kernel the name that it has in the folder, where a setting there is 1 for 1.0 or the reverse."""
    given, kept = set(names.unique()), set(stored.unique())
    others = {_plain(name): name for name in kept - given}
    renamed = {name: others[_plain(name)] for name in given - kept if _plain(name) in others}
    return names.astype(object).replace(renamed) if renamed else names


def _plain(name: str) -> str:
    return re.sub(r"(=-?\d+)\.0(?=,|$)", r"\1", name)


def _merge_repeats(rows: pd.DataFrame, key: list[str]) -> pd.DataFrame:
    """Keep each pair's weightiest row, with the median of its times."""
    times = rows.groupby(key, observed=True, sort=False)["time_us"]
    median = times.transform("median")
    spread = (times.transform("max") - times.transform("min")) / median
    rows = rows.assign(time_us=median, samples=times.transform("count"), spread=spread)
    rows = rows.loc[(-_weights(rows)).sort_values(kind="stable").index].drop_duplicates(key).sort_index()
    failed = rows["status"] != "ok"
    return rows.assign(
        time_us=rows["time_us"].mask(failed),
        samples=rows["samples"].mask(failed, 0),
        spread=rows["spread"].mask(failed | (rows["samples"] < 2)),
    )
