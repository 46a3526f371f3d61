"""The entries that the `moe` suite left in --data, against the engine's whole space on a few token counts.

The `moe_compile` suite spares it the compiling. The models share --budget, and each says what it left out.
"""

import math
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median
from typing import Annotated, Any

import typer

from benchmarks._moe_models import EngineName, Model, ModelNames, chosen_models
from benchmarks._options import CORES, Jobs, Seed, time_for
from benchmarks.moe import timed_again
from tilepick.datagen.store.folder import Writer
from tilepick.datagen.store.journal import Journal
from tilepick.errors import DeviceError, InputError
from tilepick.integrations.moe.engines import TOKEN_COUNTS
from tilepick.integrations.moe.search import rows_of
from tilepick.integrations.moe.tuning import Tuning
from tilepick.kernel import Kernel
from tilepick.kernels.op_files.torch_runner import TorchRunner
from tilepick.kernels.runner import Measurement, Timing
from tilepick.ops.problem import Problem

_AT_ONCE, _FINALISTS = 96, 8


@dataclass
class _Sweep:
    results: dict[Any, dict[str, Measurement]]
    tried: int = 0
    # To verify and time one configuration on the last problem, by when its binaries are loaded.
    seconds_each: list[float] = field(default_factory=list)


def run(
    *,
    data: Annotated[Path, typer.Option(help="The folder in which the `moe` suite left its results.")],
    engine: EngineName = None,
    model: ModelNames = None,
    budget: Annotated[float | None, time_for("all models")] = None,
    jobs: Jobs = CORES,
    seed: Seed = 0,
) -> dict[str, Any]:
    deadline = time.monotonic() + (budget or math.inf)
    if not (models := [each for each in chosen_models(engine, model, data, seed) if each.saved("search")]):
        raise InputError(f"{data} has no search to judge; run the `moe` suite with the same --data first")
    results = {}
    with Tuning(models[0].engine, models[0].checkpoint, jobs).open_runner() as runner:
        for done, each in enumerate(models):
            share = (deadline - time.monotonic()) / (len(models) - done)
            try:
                results[each.name] = _judged(runner, each, time.monotonic() + share)
            except (DeviceError, MemoryError) as error:
                results[each.name] = {"failed": str(error)}
            each.save("exhaustive", results[each.name])
    return results


def _judged(runner: TorchRunner, model: Model, deadline: float) -> dict[str, Any]:
    started, (space, left_out) = time.monotonic(), model.space(runner.device)
    sweep, search = _swept(runner, model, space, deadline), model.saved("search") or {}
    statuses = (result.status for results in sweep.results.values() for result in results.values())
    result: dict[str, Any] = {
        "tried": sweep.tried,
        "left_out": left_out | {"time": len(space) - sweep.tried},
        "timings": dict(Counter(statuses)),
    }
    if not sweep.tried:
        return result
    ours = {tokens: runner.op.kernel(entry["config"]) for tokens, entry in search["entries"].items()}
    finals = {
        str(p.tokens): _final(runner, p, ours[str(p.tokens)], space, results)
        for p, results in sweep.results.items()
    }
    result["efficiency"] = {"mean": fmean(f["efficiency"] for f in finals.values()), "by_tokens": finals}
    result["timing_seconds"] = median(sweep.seconds_each) * len(space) * len(TOKEN_COUNTS)
    if compiling := model.saved("compile"):
        # The engines' tuners compile on one core. On all of them, timing could go on meanwhile.
        result["seconds_on_one_core"] = compiling["cpu_seconds"] + result["timing_seconds"]
        result["seconds_on_all_cores"] = max(
            compiling["cpu_seconds"] / search["cores"], result["timing_seconds"]
        )
    return result | {"search_seconds": search["seconds"], "sweep_seconds": time.monotonic() - started}


def _swept(runner: TorchRunner, model: Model, space: Sequence[Kernel], deadline: float) -> _Sweep:
    assert model.folder
    problems, timing, started = model.drawn_problems(), Timing(), time.monotonic()
    sweep = _Sweep({problem: {} for problem in problems})
    with closing(Journal(Writer(model.folder / "exhaustive", runner.op, runner.device).write)) as journal:
        runner.compile_ahead(problems[0], space[:_AT_ONCE])
        while (batch := space[sweep.tried : sweep.tried + _AT_ONCE]) and time.monotonic() < deadline:
            sweep.tried += len(batch)
            runner.compile_ahead(problems[0], space[sweep.tried : sweep.tried + _AT_ONCE])
            for problem in problems:
                # This call bears the cost of the inputs and the reference.
                runner.measure(problem, [], timing)
                before = time.monotonic()
                results = runner.measure(problem, batch, timing)
                seconds = time.monotonic() - before
                sweep.results[problem] |= {result.kernel: result for result in results}
                journal.add(rows_of(runner, timing, problem, {k.name: k for k in batch}, results))
            sweep.seconds_each.append(seconds / len(batch))
            progress = f"{sweep.tried} of {len(space)} timed"
            print(f"{model.name}, {time.monotonic() - started:.0f} s: {progress}", file=sys.stderr)
    runner.stop_compiling_ahead()
    return sweep


def _final(
    runner: TorchRunner,
    problem: Problem,
    ours: Kernel,
    space: Sequence[Kernel],
    results: dict[str, Measurement],
) -> dict[str, Any]:
    """The sweep's leaders are timed afresh beside our entry, which scores 0 if it fails."""
    times = {name: result.time_us for name, result in results.items() if result.time_us}
    leaders = sorted((k for k in space if k.name in times), key=lambda k: times[k.name])[:_FINALISTS]
    again = timed_again(runner, problem, [ours, *leaders])
    best = min(again, key=again.__getitem__)
    return {
        "efficiency": again[best] / again.get(ours.name, math.inf),
        "ours": ours.name,
        "ours_us": again.get(ours.name),
        "best": best,
        "best_us": again[best],
    }
