"""`tilepick moe` on real models from a cold compiler cache, timed again beside what the engine has."""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from statistics import geometric_mean, median
from typing import Annotated, Any
from unittest.mock import patch

from benchmarks._moe_models import EngineName, Model, ModelNames, Results, chosen_models
from benchmarks._options import CORES, Jobs, Seed, time_for
from tilepick.errors import InputError
from tilepick.integrations.moe.search import Entry, LayerSearch
from tilepick.integrations.moe.tuning import BUDGET_SECONDS, Tuning
from tilepick.kernel import Kernel
from tilepick.kernels.runner import Runner, Timing
from tilepick.ops.problem import Problem

_HEATS = 3


def run(
    *,
    engine: EngineName = None,
    model: ModelNames = None,
    data: Results = None,
    budget: Annotated[float, time_for("each model")] = BUDGET_SECONDS,
    jobs: Jobs = CORES,
    seed: Seed = 0,
) -> dict[str, Any]:
    start_seconds = _command_start_seconds()
    return {
        each.name: _tuned(each, budget, jobs, start_seconds)
        for each in chosen_models(engine, model, data, seed)
    }


def _tuned(model: Model, budget: float, jobs: int, start_seconds: float) -> dict[str, Any]:
    """The entries are saved before they are timed again, in case the run is cut short."""
    data = model.folder / "search" if model.folder else None
    if data and data.exists():
        raise InputError(f"a search would learn from {data}, and seem faster than it is; give another --data")
    started = time.monotonic() - start_seconds
    tuning = Tuning(model.engine, model.checkpoint, jobs, data=data, seed=model.seed)

    def report(text: str) -> None:
        print(f"{model.name}, {time.monotonic() - started:.0f} s: {text}", file=sys.stderr)

    with _cold_compiler(), tuning.open(report) as search:
        start_up = time.monotonic() - started
        entries = search.run(tuning.problems(search), started + budget)
        result = {
            "card": search.runner.device.card,
            "toolchain": search.runner.toolchain,
            "cores": jobs,
            "seconds": time.monotonic() - started,
            "start_up_seconds": start_up,
            "budget_seconds": budget,
            "ended_by_itself": search.settled,
            "configurations": len(search.kernels),
            "failures": dict(Counter(failure.status for failure in search.failures.values())),
        }
        chosen = {"entries": {str(entry.tokens): asdict(entry) for entry in entries}}
        model.save("search", result | chosen)
        result |= _speed_ups(search, tuning.problems(search), entries)
        model.save("search", result | chosen)
    return result


def _command_start_seconds() -> float:
    """What `tilepick moe` spends on starting Python and on imports, which this process has behind it."""
    started, modules = time.monotonic(), "tilepick.pipelines.cli.moe, tilepick.integrations.moe.tuning"
    subprocess.run([sys.executable, "-c", f"import {modules}"], check=True)
    return time.monotonic() - started


@contextmanager
def _cold_compiler() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, TRITON_CACHE_DIR=scratch):
        yield


def timed_again(runner: Runner, problem: Problem, kernels: Sequence[Kernel]) -> dict[str, float]:
    """By name, those that pass. These timings chose nothing."""
    distinct, samples = list({kernel.name: kernel for kernel in kernels}.values()), dict[str, list[float]]()
    for heat in range(_HEATS):
        for result in runner.measure(problem, distinct, Timing(seed=heat)):
            samples.setdefault(result.kernel, []).extend(result.samples_us)
    return {name: median(times) for name, times in samples.items() if times}


def _speed_ups(search: LayerSearch, problems: Sequence[Problem], entries: Sequence[Entry]) -> dict[str, Any]:
    tables = {"default": search.baselines.default, "shipped_file": search.baselines.tuned}
    op, gains = search.runner.op, {name: dict[str, float]() for name in tables}
    for problem, entry in zip(problems, entries, strict=True):
        ours = op.kernel(entry.config)
        theirs = {name: op.kernel(table[entry.tokens]) for name, table in tables.items() if table}
        times = timed_again(search.runner, problem, [ours, *theirs.values()])
        for name, kernel in theirs.items():
            if kernel.name in times:
                gains[name][str(entry.tokens)] = times[kernel.name] / times[ours.name]
    return {
        f"over_{name}": {
            "mean": geometric_mean(each.values()),
            "worst": min(each.values()),
            "by_tokens": each,
        }
        for name, each in gains.items()
        if each
    }
