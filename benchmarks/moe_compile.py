"""What an exhaustive search of fused MoE has to compile, with no GPU. Run again, it goes on from the cache.

It times a sample on every token count, and then fills Triton's cache for the `moe_exhaustive` suite.
"""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from statistics import fmean, stdev
from typing import Annotated, Any

import typer

from benchmarks._moe_models import EngineName, Model, ModelNames, Results, chosen_models
from benchmarks._options import CORES, Jobs, Seed
from tilepick.devices.description import Device
from tilepick.devices.presets import PRESETS
from tilepick.errors import DeviceError, unknown
from tilepick.integrations.moe.engines import TOKEN_COUNTS
from tilepick.integrations.moe.tuning import layer_problems
from tilepick.kernel import Kernel
from tilepick.kernels.toolchains.compilers import Compilers

_SAMPLE, _REPORT_EVERY = 12, 200


def run(
    *,
    engine: EngineName = None,
    model: ModelNames = None,
    data: Results = None,
    device: Annotated[str, typer.Option(help="The NVIDIA card to compile for.")] = "h100",
    jobs: Jobs = CORES,
    seed: Seed = 0,
) -> dict[str, Any]:
    cards = {name: card for name, card in PRESETS.items() if card.vendor == "nvidia"}
    if not (card := cards.get(device)):
        raise unknown("NVIDIA device", device, cards)
    models, started = chosen_models(engine, model, data, seed), time.monotonic()
    with closing(Compilers(environment={"CUDA_VISIBLE_DEVICES": ""}, lasting=True)) as compilers:
        compile_each = partial(_compiled, compilers, jobs, card)
        results = {each.name: each.saved("compile") or _cost(each, card, compile_each) for each in models}
        for each in models:
            space, failed = each.space(card)[0], 0
            for done, outcome in enumerate(compile_each(each, each.drawn_problems(), space, False), 1):
                failed += isinstance(outcome, str)
                if done % _REPORT_EVERY == 0 or done == len(space):
                    progress = f"{done} of {len(space)} compiled, {failed} failed"
                    print(f"{each.name}, {time.monotonic() - started:.0f} s: {progress}", file=sys.stderr)
    return results


def _cost(model: Model, device: Device, compile_each: Any) -> dict[str, Any]:
    """A lower bound: what fails counts for nothing, as does what does not fit, which compiles slowest."""
    space, left_out = model.space(device)
    problems = layer_problems(model.engine.op(), model.layer, TOKEN_COUNTS)
    outcomes = list(compile_each(model, problems, model.random().sample(space, _SAMPLE), True))
    seconds = [0.0 if isinstance(outcome, str) else outcome for outcome in outcomes]
    if not any(seconds):
        raise DeviceError(f"{model.name} does not compile: {outcomes[0]}")
    result = {
        "configurations": len(space),
        "left_out": left_out,
        "sample": len(seconds),
        "cpu_seconds": fmean(seconds) * len(space),
        "standard_error": stdev(seconds) / len(seconds) ** 0.5 * len(space),
    }
    model.save("compile", result)
    return result


def _compiled(
    compilers: Compilers,
    jobs: int,
    device: Device,
    model: Model,
    problems: Sequence[Any],
    kernels: Sequence[Kernel],
    afresh: bool,
) -> Iterator[Any]:
    """For each configuration, its CPU seconds or a complaint."""
    task = partial(_compile, model.engine.name, device.arch, [problem.as_dict() for problem in problems])
    tasks = {kernel.name: partial(task, dict(kernel.traits), afresh) for kernel in kernels}
    return (outcome for _, outcome in compilers.run(tasks, jobs))


def _compile(*arguments: Any) -> Any:
    from benchmarks._moe_without_gpu import compile_launches

    try:
        return compile_launches(*arguments)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
