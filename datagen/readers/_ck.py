"""Holds the steps that the readers of CK's files share."""

import pandas as pd

from tilepick.datagen.readers import Results
from tilepick.datagen.readers._columns import sizes
from tilepick.datagen.readers._tables import Table
from tilepick.features.split_k import with_split_k, without_split_k


def as_warm(results: Results) -> Results:
    """Mark every row warm, since CK never empties the cache between launches, whatever its flags say."""
    results.rows = results.rows.assign(cache="warm")
    return results


def name_split_k(table: Table) -> None:
    """Move a split_k column into the kernels' names, so that splits do not pass for repeats."""
    frame = table.frame
    if "split_k" in frame and "kernel" in frame:
        split = frame["split_k"].notna() & frame["kernel"].notna()
        splits = sizes(Table(table.path, frame.loc[split, ["split_k"]], table.delimiter), "split_k")
        splits = splits[splits > 1]
        pairs = zip(frame["kernel"][splits.index], splits, strict=True)
        names = pd.Series([with_split_k(without_split_k(k)[0], s) for k, s in pairs], splits.index, object)
        table.frame = frame.assign(kernel=names.reindex(frame.index).fillna(frame["kernel"].astype(object)))
    table.frame = table.frame.drop(columns="split_k", errors="ignore")
