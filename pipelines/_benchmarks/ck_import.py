"""The time and memory that `tilepick import` needs for a CK log of a million results.

The log's times are made up, which is good for a stopwatch only, so the data folder is not kept.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from tilepick._errors import TilepickError
from tilepick._ops.gemm.problem import Gemm
from tilepick.kernels._backends._ck.output import unit_times_us
from tilepick.pipelines._benchmarks import Inputs
from tilepick.pipelines._benchmarks._ck_pool import ck_names

_PROBLEMS = 218
_COMMAND = "import sys; from tilepick.pipelines._cli import main; sys.exit(main())"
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


def run(inputs: Inputs) -> dict[str, Any]:
    """Each of `inputs.problems` adds 4,608 results."""
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch) / "ck.log"
        _write_log(log, inputs.problems or _PROBLEMS, inputs.seed)
        arguments = ["import", str(log), "--data", f"{scratch}/data", "--device", "mi350x", "--json"]
        return {"log_mb": log.stat().st_size / 1e6, "first": _timed(arguments), "again": _timed(arguments)}


def _timed(arguments: list[str]) -> dict[str, float]:
    """In a process of its own, so that start-up counts and writing the log does not."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", _COMMAND, *arguments], stdout=subprocess.PIPE) as child:
        assert child.stdout
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise TilepickError(f"the import exited with {child.returncode}; see its message above")
    return {
        "rows_added": json.loads(printed)[0]["added"],
        "wall_s": time.perf_counter() - start,
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "peak_mb": usage.ru_maxrss / 1024,
    }


def _write_log(path: Path, problems: int, seed: int) -> None:
    rng, names, rule = np.random.default_rng(seed), ck_names(), "=" * 40
    with path.open("w") as log:
        for m in range(1, problems + 1):
            n, k = (768 * rng.integers(1, 12, 2)).tolist()
            log.write(f"{rule}\nShape {m}: M={m} N={n} K={k} dtype=fp8 layout=rcr\n{rule}\n")
            stated, (compute, memory) = _PROBLEM.format(m=m, n=n, k=k), unit_times_us(Gemm(m, n, k, 1, "fp8"))
            for name, us in zip(names, rng.uniform(5, 200, len(names)).tolist(), strict=True):
                log.write(_BLOCK.format(name, stated, us / 1e3, compute / us, memory / us))
