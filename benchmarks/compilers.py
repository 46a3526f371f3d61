"""What the shipped H100 models' picks lose when other compilers build them.

Two releases of a compiler cannot share a process. So run this suite once in each environment, with one --data
folder, in which it leaves its binaries. That needs no GPU; a run that has one races all that it finds there.
"""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Annotated, Any

import typer

from benchmarks._options import CORES, Jobs, Seed, count_of
from tilepick.datagen.shapes import ShapeRequest, problems_in
from tilepick.devices.discovery import host_gpu
from tilepick.devices.presets import PRESETS, slug
from tilepick.kernel import Kernel
from tilepick.kernels.backends.triton import open_runner, toolchains
from tilepick.kernels.harness.driver_runner import DriverRunner, build_kernels
from tilepick.kernels.harness.launcher_lookup import launcher_for
from tilepick.kernels.runner import Timing
from tilepick.kernels.toolchains.cache import read_binary, write_binary
from tilepick.ops.lookup import get_op
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem
from tilepick.selection.select import selector_for

_H100 = PRESETS["h100"]
_VARIANTS = {"gemm": ("bf16", "rcr", "none"), "fmha": ("fp16", "bottom_right", "bshd")}
# The pick is compared with the model's next choices: building whole pools with every compiler takes too long.
_CANDIDATES = 6
# For each problem its candidates, with the pick first.
Contests = Mapping[Problem, Sequence[Kernel]]


def run(
    *,
    data: Annotated[Path, typer.Option(help="The folder of binaries that all environments share.")],
    problems: Annotated[int, count_of("problems of each op")] = 30,
    jobs: Jobs = CORES,
    seed: Seed = 0,
) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for op in map(get_op, _VARIANTS):
        contests, folder = _contests(op, problems, seed), data / op.name
        own = folder / slug(toolchains(op, _H100))
        kernels = list({kernel: None for candidates in contests.values() for kernel in candidates})
        for build, binary in build_kernels(launcher_for(op, "triton"), _H100, kernels, jobs):
            if binary:
                write_binary(own / f"{build.kernel.name}-{build.source}", binary)
        result[f"{op.name} binaries"] = {"kernels": len(kernels), "built": len(list(own.iterdir()))}
        if host_gpu():
            with closing(open_runner(op)) as runner:
                times = _race(runner, contests, sorted(folder.iterdir()))
            result |= {f"{op.name}, {name}": _scores(found, times[own.name]) for name, found in times.items()}
    return result


def _contests(op: Op, count: int, seed: int) -> Contests:
    variant = _VARIANTS[op.name]
    selector = selector_for(op, variant, _H100, None)
    drawn = problems_in(f"wide:{10 * count}", [ShapeRequest(op, variant, _H100, seed + 1000)])
    # Each head size has kernels of its own.
    problems = [p for p in drawn if getattr(p, "head_dim", 128) == getattr(p, "v_dim", 128) == 128][:count]
    return {
        p: [selector.kernel(index) for index in selector.candidates(p.sizes)][:_CANDIDATES] for p in problems
    }


def _race(runner: DriverRunner, contests: Contests, folders: Sequence[Path]) -> dict[str, list[list[float]]]:
    """By compiler and problem, each candidate's time: infinite if it did not build or verify."""
    times: dict[str, list[list[float]]] = {folder.name: [] for folder in folders}
    for problem, candidates in contests.items():
        entrants = []
        for folder in folders:
            for kernel in candidates:
                if binary := read_binary(folder / f"{kernel.name}-{runner.source_version(kernel)}"):
                    entrants.append(replace(kernel, name=f"{folder.name} {kernel.name}"))
                    runner.load(entrants[-1], binary)
        found = {result.kernel: result.time_us for result in runner.measure(problem, entrants, Timing())}
        for name, rows in times.items():
            rows.append([found.get(f"{name} {kernel.name}") or float("inf") for kernel in candidates])
    return times


def _scores(times: Sequence[Sequence[float]], own: Sequence[Sequence[float]]) -> dict[str, float]:
    """`pick_time` is against the same pick as this environment builds it."""
    ratios = [row[0] / reference[0] for row, reference in zip(times, own, strict=True)]
    return {
        "pairs": sum(map(len, times)),
        "failed": sum(time == float("inf") for row in times for time in row),
        "efficiency": fmean(min(row) / row[0] for row in times),
        "pick_time": geometric_mean(ratios),
        "pick_time_best": min(ratios),
        "pick_time_worst": max(ratios),
    }
