"""How well a model serves a card of its architecture with other units, on which nothing was measured.

The card is a partition of this machine's GPU. Its units are fewer, and its cache and memory are the same.
"""

import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.progress import Progress

from benchmarks._cuda_partition import CudaPartition
from benchmarks._options import CORES, Jobs, KeptData, Model, Seed, count_of, time_for
from tilepick.datagen.store.load import load_dataset
from tilepick.datagen.sweep.pools import build_pool, pool_for
from tilepick.datagen.sweep.run import SweepOptions, sweep
from tilepick.devices.description import Device
from tilepick.errors import InputError, NoKernelError, TilepickWarning
from tilepick.features.matrix import Array
from tilepick.kernel import Kernel
from tilepick.kernels.backends.triton import TritonTools, toolchains
from tilepick.kernels.harness.driver_runner import DriverRunner
from tilepick.kernels.harness.launcher_lookup import launcher_for
from tilepick.kernels.runner import Runner
from tilepick.kernels.workers.supervised import Limits, SupervisedRunner
from tilepick.models.dataset import Dataset
from tilepick.models.ranker import load_pool, load_predictor
from tilepick.models.scoring.methods import from_scores
from tilepick.models.scoring.scores import Method, outcomes, score
from tilepick.ops.estimate import estimated_us
from tilepick.ops.lookup import get_op
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant
from tilepick.pipelines.evaluate import unseen_mask, unseen_problems
from tilepick.selection.locate import SHIPPED
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.select import selector_for

# No simple fraction of the model's card, whose waves would end where this one's do.
_SHARE_OF_UNITS = 0.54
_PAIR_SECONDS = 10.0


def run(
    *,
    op: Annotated[str, typer.Option(help="gemm or fmha, for its shipped H100 model.")] = "gemm",
    model: Model = None,
    data: KeptData = None,
    problems: Annotated[int, count_of("problems to measure at most")] = 150,
    budget: Annotated[float, time_for("measuring, after building")] = 20.0,
    jobs: Jobs = CORES,
    seed: Seed = 0,
) -> dict[str, Any]:
    trained = ModelFolder(model or SHIPPED / f"h100-{op}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = data or Path(scratch)
        if not any(folder.rglob("*.parquet")):
            opener = partial(
                _open, get_op(trained.op.name), round(_SHARE_OF_UNITS * trained.device.compute_units)
            )
            with closing(SupervisedRunner(opener, Limits(_PAIR_SECONDS))) as runner:
                measure(runner, trained, folder, problems, budget, jobs, seed)
        return scores(trained, load_dataset(folder))


def _open(op: Op, units: int) -> DriverRunner:
    driver = CudaPartition(units)
    return DriverRunner(op, launcher_for(op, "triton"), driver, TritonTools, toolchains(op, driver.device))


def measure(
    runner: Runner, model: ModelFolder, folder: Path, count: int, budget: float, jobs: int, seed: int
) -> None:
    """The whole pool, on problems that the model has not seen. Building comes on top of the budget."""
    variant, quiet = runner.op.default_variant, Progress(disable=True)
    problems = unseen_problems(model, [variant], None, count, seed, op=runner.op)
    build_pool(runner, pool_for(runner, variant), jobs, quiet)
    deadline = time.monotonic() + budget
    if not sweep(runner, folder, problems, SweepOptions(jobs=jobs, deadline=deadline), quiet).problems:
        raise InputError("no problem was measured in the time; raise --budget")


def scores(model: ModelFolder, data: Dataset) -> dict[str, Any]:
    """Among the kernels that the model knows, so that its age does not count against it."""
    op, device, measured = data.op, data.device, {kernel.name for kernel in data.kernels}
    if device.arch != model.device.arch or device.same_chip(model.device):
        raise InputError(f"the timings are from {device}, which is not {model.device} with other units")
    pools = {v: [kernel for kernel in load_pool(model, v) if kernel.name in measured] for v in data.variants}
    known = {kernel.name for pool in pools.values() for kernel in pool}
    kept = np.array([kernel.name in known for kernel in data.kernels])[data.kernel_index]
    unseen = data.with_rows(kept & unseen_mask(model, data)[data.problem_index])
    if not len(unseen):
        raise InputError(f"{model.path} has seen all of these problems, or none of their kernels")

    def ranking(card: Device, problem: Problem) -> Iterator[str]:
        with suppress(NoKernelError):
            selector = selector_for(op, problem.variant, card, model.path)
            names = (selector.names[index] for index in selector.candidates(problem.sizes))
            yield from filter(known.__contains__, names)

    def analytical(variant: Variant, sizes: Array, kernels: Sequence[Kernel]) -> Array:
        p = op.view(sizes.T.astype(float), variant)
        return -np.column_stack([estimated_us(op, device, p, kernel) for kernel in kernels])

    methods: dict[str, Method] = {
        "borrowed": partial(map, partial(ranking, device)),
        "unadapted": partial(map, partial(ranking, model.device)),
        "full ranker, told of the units": from_scores(load_predictor(model).on(device).scores, pools),
        "analytical": from_scores(analytical, pools),
    }
    with warnings.catch_warnings(action="ignore", category=TilepickWarning):
        result = {name: asdict(score(outcomes(method, unseen))) for name, method in methods.items()}
    rates = (
        op.flops(p) / us / 1e6 / device.peak(op.dtype(p))
        for p, us in zip(data.problems, data.best_us, strict=True)
    )
    # Well over 1 would mean that kernels ran outside the partition.
    most = float(np.nanmax(list(rates)))
    return {"device": str(device), "kernels": len(known), "highest share of its peak rate": most, **result}
