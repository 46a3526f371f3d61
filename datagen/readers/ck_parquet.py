"""Reads the parquet data set of CK's heuristics."""

from pathlib import Path

import numpy as np
import pandas as pd

from tilepick.datagen.readers import Choices, Reader, Results
from tilepick.datagen.readers._ck import as_warm, name_split_k
from tilepick.datagen.readers._columns import numbers, problem_columns
from tilepick.datagen.readers._tables import Table, is_parquet, names_columns, read_table
from tilepick.datagen.readers.plain import table_results
from tilepick.kernels.ck.output import unit_times_us
from tilepick.ops.gemm.problem import Gemm
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

_SIGNATURE = {"kernel_name", "measured_tflops", "op_type"}
_NOT_TRAITS = r"^(?:op_type|arch|run_id|bandwidth_gb_s|hw_.*)$"


class CkParquet:
    name = "CK heuristics parquet"
    order = 30
    op_name: str | None = "gemm"

    def recognises(self, path: Path) -> bool:
        return is_parquet(path) and names_columns(path, *_SIGNATURE)

    def read(self, path: Path, op: Op, variant: Variant, choices: Choices) -> Results:
        table = read_table(path, op)
        name_split_k(table)
        recovered = _recover_times(table, op, variant) if "latency_ms" in table.frame else 0
        architectures = table.frame.get("arch")
        table.frame = table.frame.drop(columns=table.frame.filter(regex=_NOT_TRAITS).columns)
        results = table_results(table, op, variant, choices)
        if architectures is not None:
            results.rows = results.rows.assign(
                arch=architectures.astype("string").str.extract(r"(gfx\w+)")[0]
            )
        if recovered:
            results.notes.append(f"kept {recovered} rows marked invalid only for a latency rounded to 0")
        return as_warm(results)


def _recover_times(table: Table, op: Op, variant: Variant) -> int:
    """Undo the rounding to two decimals in the logs that CK made the file from, and count the rows saved."""
    frame = table.frame
    latency, tflops = numbers(table, "latency_ms"), numbers(table, "measured_tflops")
    rate = numbers(table, "bandwidth_gb_s") if "bandwidth_gb_s" in frame else latency * np.nan
    rounded = np.isclose(latency, latency.round(2), rtol=1e-6, atol=0)
    finest = rounded & (rate > np.fmax(latency, tflops).clip(lower=0))
    problems = problem_columns(table, op, variant)[finest]
    codes, distinct = pd.factorize(pd.MultiIndex.from_frame(problems)) if finest.any() else ([], [])
    fields = (dict(zip(problems.columns, values, strict=True)) for values in distinct)
    at_unit_rate = np.array([unit_times_us(Gemm(**given))[1] for given in fields])
    frame = frame.assign(time_us=at_unit_rate[codes] / rate[finest])
    recovered = pd.Series(False, frame.index)
    if "is_valid" in frame:
        # CK's converter calls a row valid only if both latency and TFLOPS are above 0.
        recovered = frame["is_valid"].eq(False) & (latency == 0) & (tflops > 0)
        frame = frame.assign(is_valid=frame["is_valid"].astype(object).mask(recovered, True))
    table.frame = frame
    return int(recovered.sum())


READER: Reader = CkParquet()
