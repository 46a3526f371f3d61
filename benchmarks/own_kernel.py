"""An op file's guided run, from a cold compiler cache, beside exhaustive search and `triton.autotune`."""

import json
import os
import random
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import typer
from rich.progress import Progress

from benchmarks._options import CORES, Jobs, KeptData, Seed, count_of, time_for
from tilepick.datagen.shapes import ShapeRequest, problems_in
from tilepick.datagen.store.load import load_dataset
from tilepick.datagen.sweep.run import SweepOptions, sweep
from tilepick.datagen.sweep.space_guide import SpaceGuide
from tilepick.errors import InputError
from tilepick.kernels.runner import Runner
from tilepick.kernels.workers.local import open_host
from tilepick.kernels.workers.supervised import Limits
from tilepick.models.training.fit import Settings
from tilepick.ops.lookup import open_op
from tilepick.ops.problem import Problem
from tilepick.ops.torch_op import TorchOp
from tilepick.pipelines.train import TrainingOptions, train_model
from tilepick.selection.select import select_for

_SEARCHES = ("first-search", "second-search")
_AUTOTUNED_PROBLEMS, _AUTOTUNED_PAIRS = 200, 16

Times = dict[Problem, dict[str, float]]


def run(
    *,
    op: Annotated[str, typer.Option(help="A Python op file.")] = "examples/rmsnorm.py",
    data: KeptData = None,
    problems: Annotated[int, count_of("unseen problems to search exhaustively")] = 30,
    budget: Annotated[float, time_for("the guided run")] = 60.0,
    jobs: Jobs = CORES,
    seed: Seed = 0,
) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = data or Path(scratch)
        if not (folder / "costs.json").exists():
            with patch.dict(os.environ, TRITON_CACHE_DIR=f"{scratch}/triton"):
                (folder / "costs.json").write_text(
                    json.dumps(measure(op, folder, problems, budget, jobs, seed))
                )
        return json.loads((folder / "costs.json").read_text()) | score(folder, Path(scratch, "model"), seed)


def measure(op_file: str, folder: Path, count: int, budget: float, jobs: int, seed: int) -> dict[str, Any]:
    started, quiet = time.monotonic(), Progress(disable=True)
    if not isinstance(op := open_op(op_file), TorchOp):
        raise InputError("this suite measures a Python op file; pass --op examples/rmsnorm.py")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty, so a run would not start cold; choose another --data")
    with closing(open_host(op, None, Limits())) as runner:
        options, deadline = SweepOptions(jobs=jobs), started + budget
        offered = _problems(runner, 2000, seed)
        guided = replace(options, deadline=deadline, guide=SpaceGuide(runner, seed))
        sweep(runner, folder / "guided", offered, guided, quiet)
        seconds = time.monotonic() - started
        seen = set(load_dataset(folder / "guided").problems)
        unseen = [p for p in _problems(runner, 5 * count, seed + (1 << 32)) if p not in seen][:count]
        for name in _SEARCHES:
            sweep(runner, folder / name, unseen, options, quiet)
    pool = op.pool(runner.device, op.default_variant)
    costs = {"device": runner.device.card, "configurations": len(pool), "guided_seconds": seconds}
    if runner.device.vendor == "cpu":
        return costs
    autotune_seconds = _autotune_seconds(op, runner, offered[:_AUTOTUNED_PROBLEMS], seed)
    return costs | {"autotune_seconds": autotune_seconds, "times_less": autotune_seconds / seconds}


def score(folder: Path, model: Path, seed: int) -> dict[str, Any]:
    """Each search is the judge in turn, of the picks and of the other search's winners."""
    data, started = load_dataset(folder / "guided"), time.monotonic()
    train_model(
        data, model, TrainingOptions(Settings(seed=seed)), False, False, lambda _: None, make_default=False
    )
    seconds, searches = time.monotonic() - started, [_times(folder / name) for name in _SEARCHES]
    problems = [problem for problem in searches[0] if problem in searches[1]]
    picks = {problem: select_for(data.op, problem, data.device, model).name for problem in problems}

    def efficiencies(judge: Times, names: dict[Problem, str]) -> list[float]:
        return [min(judge[p].values()) / judge[p].get(names[p], np.inf) for p in problems]

    ours = np.mean([efficiencies(judge, picks) for judge in searches], axis=0)
    winners = [{p: min(times[p], key=times[p].__getitem__) for p in problems} for times in searches]
    kernels = sorted({name for times in searches[0].values() for name in times})
    return {
        "built": len(data.kernels),
        "measured_problems": len(data.problems),
        "rows": len(data),
        "training_seconds": seconds,
        "unseen_problems": len(problems),
        "mean": float(ours.mean()),
        "worst": float(ours.min()),
        "repeated_search": fmean(map(fmean, map(efficiencies, searches, winners[::-1]))),
        "best_single_configuration": max(
            fmean(efficiencies(searches[0], dict.fromkeys(problems, name))) for name in kernels
        ),
    }


def _problems(runner: Runner, count: int, seed: int) -> list[Problem]:
    op = runner.op
    return problems_in(f"wide:{count}", [ShapeRequest(op, op.default_variant, runner.device, seed)])


def _times(folder: Path) -> Times:
    times: Times = {}
    for row in load_dataset(folder).rows():
        if row.time_us > 0:
            times.setdefault(row.problem, {})[row.kernel.name] = row.time_us
    return times


def _autotune_seconds(op: TorchOp, runner: Runner, problems: list[Problem], seed: int) -> float:
    """From a sample of the calls that the autotuner makes, one a pair. Its compiling is left out."""
    import torch
    from triton.runtime import OutOfResources
    from triton.testing import do_bench

    from tilepick.kernels.op_files.tensors import Inputs as Tensors

    pool, seconds = op.pool(runner.device, op.default_variant), []
    pairs = [(problem, kernel) for problem in problems for kernel in pool if kernel.supports(problem)]
    for problem, kernel in random.Random(seed).sample(pairs, _AUTOTUNED_PAIRS + 1):
        arguments = Tensors(op, problem, torch.device("cuda"), runner.device.arch, seed).arguments
        launch = partial(op.launch, dict(kernel.traits), *arguments)
        try:
            launch()
        except OutOfResources:
            seconds.append(0.0)
            continue
        started = time.monotonic()
        do_bench(launch, quantiles=(0.5, 0.2, 0.8))
        seconds.append(time.monotonic() - started)
    # The first also starts PyTorch's own kernels.
    return fmean(seconds[1:]) * len(pairs)
