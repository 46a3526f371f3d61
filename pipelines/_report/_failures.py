"""The rows that have no time, by kind."""

from pathlib import Path

import numpy as np
import pandas as pd

from tilepick.datagen._load import parts_of_device
from tilepick.datagen._store import read_parts
from tilepick.models._dataset import Dataset
from tilepick.pipelines._report._html import Html, code, folded, note, table

_LISTED = 10
_LONGEST_REASON = 200


def failures(data: Dataset, folder: Path | None) -> list[Html]:
    failed = _stored(data, folder) if folder else _coarse(data)
    if failed.empty:
        return [note(f"None of the {len(data):,} rows is a failure.")]
    kinds = sorted(failed.groupby("status"), key=lambda pair: -len(pair[1]))
    totals = (
        [kind, f"{len(rows):,}", f"{len(rows) / len(data):.2%}", rows["kernel"].nunique()]
        for kind, rows in kinds
    )
    return [
        note(f"{len(failed):,} of {len(data):,} rows have no time."),
        table(["kind", "rows", "share of all rows", "kernels"], totals),
        *(folded(f"{kind}: the kernels with most rows", _kernels(rows)) for kind, rows in kinds),
    ]


def _kernels(rows: pd.DataFrame) -> Html:
    counts = rows["kernel"].value_counts().head(_LISTED)
    reasons = rows.groupby("kernel")["reason"].max()
    lines = ([code(name), reasons[name][:_LONGEST_REASON], f"{count:,}"] for name, count in counts.items())
    return table(["kernel", "one of its reasons", "rows"], lines, text_columns=2)


def _stored(data: Dataset, folder: Path) -> pd.DataFrame:
    """The rows that `load_dataset` took: one cache mode, and the last attempt at each pair."""
    pair = [*data.op.problem.size_fields, *data.op.problem.variant_fields, "kernel"]
    frame = read_parts(parts_of_device(folder, data.device.name), [*pair, "status", "reason", "cache"])
    frame = frame[(frame["cache"] == "warm") == ("warm" in data.provenance.get("cache", ()))]
    frame = frame.drop_duplicates(pair, keep="last")
    return frame.loc[frame["status"] != "ok", ["kernel", "status", "reason"]].astype(object).fillna("")


def _coarse(data: Dataset) -> pd.DataFrame:
    """A dataset keeps only whether a failure is the kernel's fault."""
    failed = np.isnan(data.time_us)
    kinds = np.where(data.faulty[failed], "wrong, crashed or build_failed", "unsupported or timeout")
    names = [data.kernels[index].name for index in data.kernel_index[failed]]
    return pd.DataFrame({"kernel": names, "status": kinds, "reason": ""})
