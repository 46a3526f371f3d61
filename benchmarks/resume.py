"""The time and memory that `tilepick datagen` needs to resume from a large data folder.

The rows' times are made up, which is good for a stopwatch only, so the data folder is not kept.
"""

import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd

from benchmarks._child import timed
from benchmarks._options import Seed, count_of
from tilepick.datagen.store.folder import Writer
from tilepick.datagen.store.parts import PART_ROWS
from tilepick.errors import TilepickError
from tilepick.kernels.backends import open_runner
from tilepick.kernels.runner import Runner
from tilepick.ops.lookup import get_op

_ROWS, _FEW_PROBLEMS, _VARIANT = 10_000_000, 2000, ("fp32", "rcr", "none")


def run(
    *,
    problems: Annotated[
        int | None, count_of("problems are stored. Default: enough for ten million rows")
    ] = None,
    seed: Seed = 0,
) -> dict[str, Any]:
    """A tenth of the rows, then all. Each problem adds a row for each CPU kernel.

    A GPU has some five times as many rows a problem, so there a fifth of the problems would be all of them.
    """
    rng = np.random.default_rng(seed)
    results: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch, closing(open_runner(get_op("gemm"), "cpu")) as runner:
        kernels = len(runner.pool(_VARIANT))
        count = max(problems or -(-_ROWS // kernels), 10)
        drawn = np.unravel_index(rng.choice(4096**3, count, replace=False), (4096,) * 3)
        sizes = pd.DataFrame(dict(zip("mnk", drawn, strict=True))) + 1
        data, shapes = Path(scratch) / "data", Path(scratch) / "shapes.csv"
        for start, end in ((0, count // 10), (count // 10, count)):
            _store(runner, data, sizes[start:end], rng)
            result = results[f"{end * kernels} rows"] = {}
            for asked in sorted({min(_FEW_PROBLEMS, end), end // 5 or 1, end}):
                sizes[:asked].to_csv(shapes, index=False)
                result[f"asking for {asked} problems"] = _resume(data, shapes, asked)
    return results


def _resume(data: Path, shapes: Path, asked: int) -> dict[str, float]:
    summary, cost = timed(["datagen", "--backend", "cpu", "--data", str(data), "--shapes", str(shapes)])
    if summary["already_stored"] != asked:
        raise TilepickError(f"datagen found {summary['already_stored']} of {asked} stored problems")
    return cost


def _store(runner: Runner, data: Path, problems: pd.DataFrame, rng: np.random.Generator) -> None:
    pool, writer = runner.pool(_VARIANT), Writer(data, runner.op, runner.device)
    kernels = pd.DataFrame(
        {"kernel": kernel.name, "source": runner.source_version(kernel)} for kernel in pool
    )
    same: dict[str, Any] = dict(zip(runner.op.problem.variant_fields, _VARIANT, strict=True))
    same |= {
        "batch": 1,
        "status": "ok",
        "cache": "cold",
        "toolchain": runner.toolchain,
        "driver": runner.driver_version,
        "timing_method": runner.timing_method,
    }
    step = -(-PART_ROWS // len(pool))
    for start in range(0, len(problems), step):
        rows = problems[start : start + step].merge(kernels, how="cross").assign(**same)
        # With as many digits as real ones, so that they take as long to decode.
        for name, digits in (("time_us", 5), ("tflops", 5), ("spread", 2), ("error", 2)):
            rows[name] = rng.random(len(rows)).round(digits) + 1
        writer.write(rows.assign(samples=rng.integers(1, 10, len(rows))))
