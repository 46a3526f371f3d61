"""Reads the CSV of CK's attention sweep."""

from collections import Counter
from pathlib import Path

import pandas as pd

from tilepick.datagen.readers import Choices, Reader, Results
from tilepick.datagen.readers._ck import as_warm
from tilepick.datagen.readers._tables import names_columns, read_table
from tilepick.datagen.readers.plain import table_results
from tilepick.dtypes import canonical_dtype
from tilepick.errors import InputError
from tilepick.features.names import ck_fmha
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

_MASKS = ck_fmha.MASKS | {"none": "none"}
_NOT_TRAITS = ("problem_name", "bandwidth_gb_s", "max_err")
_LARGEST_ERROR = 0.01  # as CK judges it


class CkAttentionCsv:
    name = "CK attention CSV"
    order = 30
    op_name: str | None = "fmha"

    def recognises(self, path: Path) -> bool:
        return names_columns(path, "kernel", "nhead_q", "hdim_q")

    def read(self, path: Path, op: Op, variant: Variant, choices: Choices) -> Results:
        table = read_table(path, op)
        assumed_mask = variant[op.problem.variant_fields.index("mask")]
        stated = (
            table.frame.reindex(columns=["kernel", "dtype", "mask"]).astype(object).fillna("").astype(str)
        )
        kinds = list(stated.itertuples(index=False, name=None))
        verdicts = {(n, d, m): _judge(n, d, m, assumed_mask) for n, d, m in set(kinds)}
        judged = pd.DataFrame([verdicts[kind] for kind in kinds], stated.index, ["mask", "objection"])
        # Tools differ on whether masked scores count as FLOPs, so only the latency is used.
        unused = [*_NOT_TRAITS, *(["tflops"] if "latency_ms" in table.frame else [])]
        kept = judged["objection"].isna()
        skipped = Counter(judged["objection"].dropna())
        if not kept.any():
            return Results(op, pd.DataFrame(), skipped)
        frame = table.frame.assign(mask=judged["mask"], layout=table.frame.get("layout", "bhsd"))
        table.frame = _with_failures(frame).drop(columns=unused, errors="ignore")[kept]
        results = table_results(table, op, variant, choices)
        results.skipped += skipped
        return as_warm(results)


def _with_failures(frame: pd.DataFrame) -> pd.DataFrame:
    """Mark the wrong rows.

    FAIL is CK's word for one, and its CSV may have only the error that it judges by.
    """
    text = frame.reindex(columns=["status", "max_err"]).astype(object).fillna("").astype(str)
    error = pd.to_numeric(text["max_err"].str.replace(",", "."), errors="coerce")
    said = text["status"].str.strip().str.lower()
    too_large = (error >= _LARGEST_ERROR) | (text["max_err"].str.lower() == "nan")
    failed = said.isin(["fail", "failed"]) | ((said == "") & too_large)
    if not failed.any():
        return frame
    reason = ("CK found a max_err of " + text["max_err"]).where(text["max_err"] != "", "CK says FAIL")
    status = text["status"].mask(said == "", "ok").mask(failed, "wrong")
    return frame.assign(status=status, reason=reason.where(failed))


def _judge(name: str, dtype: str, mask: str, assumed_mask: str) -> tuple[str | None, str | None]:
    """Return a row's mask, or else why the row is not a timing of a problem that tilepick can state."""
    kernel = ck_fmha.parse(name)
    traits = kernel.traits if kernel else {}
    if kernel and (extra := ck_fmha.beyond_plain_attention(traits)):
        return None, f"not plain forward attention: {extra}"
    try:
        canonical_dtype(dtype or traits.get("dtype", "fp16"))
    except InputError:
        return None, f"a dtype that tilepick lacks: {dtype or traits['dtype']}"
    mask = mask.lower() or traits.get("mask", assumed_mask)
    if mask not in _MASKS:
        return None, f"a mask that tilepick lacks: {mask}"
    if traits.get("masked") and _MASKS[mask] == "none":
        return None, "a masked kernel with no stated mask; add a mask column of top_left or bottom_right"
    return _MASKS[mask], None


READER: Reader = CkAttentionCsv()
