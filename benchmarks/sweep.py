"""How fast kernels are built, verified and timed on a GPU, and how well a timing repeats."""

import random
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from rich.progress import Progress

from benchmarks._environment import variable_set
from benchmarks._options import CORES, Jobs, Seed, count_of
from tilepick.datagen.shapes import ShapeRequest, problems_in
from tilepick.datagen.sweep.run import SweepOptions, sweep
from tilepick.kernel import Kernel
from tilepick.kernels.backends.triton import open_runner
from tilepick.kernels.harness.driver_runner import DriverRunner
from tilepick.kernels.harness.launcher import COUNTER_BYTES, SCRATCH_BYTES
from tilepick.kernels.harness.operands import Buffers
from tilepick.kernels.workers.local import open_host
from tilepick.kernels.workers.supervised import Limits
from tilepick.ops.lookup import get_op
from tilepick.ops.problem import Problem

_MOST_FLOPS = 60e9
_BUILT = 200
_DO_BENCH_PAIRS = 40


def run(
    *,
    problems: Annotated[int, count_of("problems to measure, twice")] = 60,
    jobs: Jobs = CORES,
    seed: Seed = 0,
) -> dict[str, Any]:
    op = get_op("gemm")
    # An empty home and no cache for NVRTC, so that the first build is cold.
    with (
        tempfile.TemporaryDirectory() as scratch,
        variable_set("TILEPICK_HOME", scratch),
        variable_set("CUDA_CACHE_DISABLE", "1"),
        closing(open_host(op, "triton", Limits(), ["0"])) as runner,
    ):
        kernels = [*runner.pool(op.default_variant), *runner.pool(("bf16", "rcr", "none"))][:_BUILT]
        cold, cached = (_seconds(partial(runner.build, kernels, jobs)) for _ in range(2))
        sampled = problems_in("wide", [ShapeRequest(op, op.default_variant, runner.device, seed + 1)])
        chosen = [problem for problem in sampled if op.flops(problem) < _MOST_FLOPS][:problems]
        options, quiet = SweepOptions(jobs=jobs), Progress(disable=True)
        folders = [Path(scratch) / name for name in ("first", "second")]
        seconds = sum(_seconds(partial(sweep, runner, folder, chosen, options, quiet)) for folder in folders)
        first, second = (_times(folder) for folder in folders)
        rate, differences = (len(first) + len(second)) / seconds, (first / second - 1).abs()
        with closing(open_runner(op)) as here:
            peer_rate = _do_bench_rate(here, chosen, runner.pool(op.default_variant))
    return {
        "card": runner.device.card,
        "timing_method": runner.timing_method,
        "build": {"kernels": len(kernels), "jobs": jobs, "cold_s": cold, "cached_s": cached},
        "pairs": len(first),
        "pairs_a_second": rate,
        "do_bench_pairs_a_second": peer_rate,
        "over_do_bench": rate / peer_rate if peer_rate else None,
        "repeat_difference": {"median": differences.median(), "p90": differences.quantile(0.9)},
    }


def _seconds(work: Any) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _times(folder: Path) -> pd.Series:
    return pd.read_parquet(folder).set_index(["m", "n", "k", "batch", "kernel"])["time_us"].dropna()


def _do_bench_rate(
    runner: DriverRunner, problems: Sequence[Problem], kernels: Sequence[Kernel]
) -> float | None:
    """`triton.testing.do_bench` with its defaults on a sample of the same pairs, unverified. Needs torch."""
    try:
        import torch
        from triton.testing import do_bench
    except ImportError:
        return None
    pairs = [(problem, kernel) for problem in problems for kernel in kernels if kernel.supports(problem)]
    driver: Any = runner.driver
    seconds = []
    with torch.cuda.stream(torch.cuda.ExternalStream(int(driver.stream))):
        workspace = [
            torch.zeros(size, dtype=torch.uint8, device="cuda") for size in (SCRATCH_BYTES, COUNTER_BYTES)
        ]
        for problem, kernel in random.Random(0).sample(pairs, _DO_BENCH_PAIRS + 1):
            m, n, k, batch = problem.sizes
            tensors = [
                torch.randn(batch * size, dtype=torch.half, device="cuda") for size in (m * k, n * k, m * n)
            ]
            a, b, c, scratch, counters = (tensor.data_ptr() for tensor in (*tensors, *workspace))
            call = runner.launcher.bind(
                runner.program(kernel), kernel, problem, Buffers({"a": a, "b": b, "c": c}, scratch, counters)
            )
            seconds.append(_seconds(partial(do_bench, partial(driver.launch, call))))
    # The first call pays for torch's own start.
    return float(1 / np.mean(seconds[1:]))
