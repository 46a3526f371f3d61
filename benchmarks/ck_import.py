"""The time and memory that `tilepick import` needs for a CK log of a million results.

The log's times are made up, which is good for a stopwatch only, so the data folder is not kept.
"""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from benchmarks._child import timed
from benchmarks._ck_pool import ck_names
from benchmarks._options import Seed, count_of
from tilepick.kernels.ck.output import unit_times_us
from tilepick.ops.gemm.problem import Gemm

_PROBLEM = """{{
   "split_k":1,
   "m":{m},
   "n":{n},
   "k":{k},
   "stride_a":{k},
   "stride_b":{k},
   "stride_c":{n},
   "dtype_a":"fp8",
   "dtype_b":"fp8",
   "dtype_acc":"fp32",
   "dtype_c":"fp16",
   "layout_a":"RowMajor",
   "layout_b":"ColumnMajor",
   "layout_c":"RowMajor",
   "structured_sparsity":"false"
}}"""
_BLOCK = """{{
 "name": "{}",
 "problem": {},
 "perf_result": {{
   "latency(ms)": {:.2f},
   "tflops(TFlops)": {:.2f},
   "bandwidth(GB/s)": {:.2f}
}}
}}
"""


def run(
    *,
    problems: Annotated[int, count_of("problems the log has, each with 4,608 results")] = 218,
    seed: Seed = 0,
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch) / "ck.log"
        _write_log(log, problems, seed)
        arguments = ["import", str(log), "--data", f"{scratch}/data", "--device", "mi350x"]
        return {"log_mb": log.stat().st_size / 1e6, "first": _timed(arguments), "again": _timed(arguments)}


def _timed(arguments: list[str]) -> dict[str, float]:
    printed, cost = timed(arguments)
    return {"rows_added": printed[0]["added"], **cost}


def _write_log(path: Path, problems: int, seed: int) -> None:
    rng, names, rule = np.random.default_rng(seed), ck_names(), "=" * 40
    with path.open("w") as log:
        for m in range(1, problems + 1):
            n, k = (768 * rng.integers(1, 12, 2)).tolist()
            log.write(f"{rule}\nShape {m}: M={m} N={n} K={k} dtype=fp8 layout=rcr\n{rule}\n")
            stated, (compute, memory) = _PROBLEM.format(m=m, n=n, k=k), unit_times_us(Gemm(m, n, k, 1, "fp8"))
            for name, us in zip(names, rng.uniform(5, 200, len(names)).tolist(), strict=True):
                log.write(_BLOCK.format(name, stated, us / 1e3, compute / us, memory / us))
