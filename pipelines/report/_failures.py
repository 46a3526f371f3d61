"""The rows that have no time, by kind."""

from pathlib import Path

import numpy as np
import pandas as pd

from tilepick.datagen.store.load import parts_of_device
from tilepick.datagen.store.newest import rows_that_count
from tilepick.models.dataset import Dataset
from tilepick.pipelines.report._html import Html, code, folded, note, table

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
    """Return the rows that `load_dataset` took."""
    cache = "warm" if "warm" in data.provenance.get("cache", ()) else "cold"
    frame = rows_that_count(parts_of_device(folder, data.device.name), ["reason"], cache)
    return frame.loc[frame["status"] != "ok", ["kernel", "status", "reason"]].astype(object).fillna("")


def _coarse(data: Dataset) -> pd.DataFrame:
    """Tabulate failures from a dataset, which keeps only whether one is the kernel's fault."""
    failed = np.isnan(data.time_us)
    kinds = np.where(data.faulty[failed], "wrong, crashed or build_failed", "unsupported or timeout")
    names = [data.kernels[index].name for index in data.kernel_index[failed]]
    return pd.DataFrame({"kernel": names, "status": kinds, "reason": ""})
