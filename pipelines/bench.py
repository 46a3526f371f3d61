"""The kernel engineer's loop: build some kernels, verify and time them, and say what each is made of."""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.progress import Progress

from tilepick.datagen.sweep.pools import build_pool
from tilepick.errors import ModelError, NoKernelError, TilepickWarning
from tilepick.kernel import Kernel, Pick
from tilepick.kernels.harness.launcher_lookup import kernel_launcher
from tilepick.kernels.runner import Build, Measurement, Runner, Timing
from tilepick.kernels.toolchains.cache import build_one
from tilepick.kernels.toolchains.inspect import instruction_mix
from tilepick.kernels.toolchains.opcodes import stored_mix
from tilepick.ops.problem import Problem
from tilepick.pipelines.candidates import Choice, candidates
from tilepick.selection.select import select_for

# What a status of the store means here. Any other means that the kernel never ran.
_VERDICTS = {"ok": "pass", "wrong": "FAIL", "crashed": "FAIL", "timeout": "FAIL"}


def bench_kernels(
    runner: Runner,
    problems: Sequence[Problem],
    choice: Choice,
    model: Path | None,
    timing: Timing,
    jobs: int,
    progress: Progress,
) -> dict[str, Any]:
    """Build, verify and time kernels.

    In the result, `passed` is false if a kernel failed, or if there is a problem on which none ran.
    """
    picks = {problem: _pick(runner, problem, model) for problem in problems}
    plan = {problem: candidates(runner, problem, picks[problem], choice) for problem in problems}
    distinct = {kernel.name: kernel for kernels in plan.values() for kernel in kernels}
    builds = {b.kernel.name: b for b in build_pool(runner, list(distinct.values()), jobs, progress)}
    mixes = _mixes(runner, [build.kernel for build in builds.values() if build.status == "ok"], jobs)
    reports = []
    for problem in progress.track(problems, description="measuring"):
        results = _measure(runner, problem, [builds[kernel.name] for kernel in plan[problem]], timing)
        flops = runner.op.flops(problem) if runner.op.counts_flops else 0
        rows = [_row(result, builds[result.kernel], mixes.get(result.kernel), flops) for result in results]
        reports.append(_report(problem, rows, picks[problem]))
    best = [report["best"] for report in reports if report["best"]]
    rates = [kernel["tflops"] for kernel in best if kernel["tflops"]]
    failed = sum(row["verdict"] == "FAIL" for report in reports for row in report["kernels"])
    return {
        "device": str(runner.device),
        "problems": reports,
        "average_tflops": fmean(rates) if rates else None,
        "peak_tflops": max(rates, default=None),
        "failed": failed,
        "passed": not failed and len(best) == len(reports),
    }


def _pick(runner: Runner, problem: Problem, model: Path | None) -> Pick | None:
    try:
        # The result names the pick's source, which says all that a warning would.
        with warnings.catch_warnings(action="ignore", category=TilepickWarning):
            return select_for(runner.op, problem, runner.device, model)
    except NoKernelError:
        return None
    except ModelError:
        # A model that the user did not ask for must not stand in the way of measuring.
        if model:
            raise
        return None


def _mixes(runner: Runner, kernels: Sequence[Kernel], jobs: int) -> dict[str, dict[str, int]]:
    if runner.device.vendor == "cpu":
        return {}
    # Only the op's own sources have binaries of ours to read.
    kernels = [kernel for kernel in kernels if runner.op.source_of(kernel.traits.get("family"))]
    # Threads suffice, since the work is done by a disassembler's process.
    with ThreadPoolExecutor(jobs) as threads:
        binaries = [
            build_one(kernel_launcher(runner.op, kernel).recipe(kernel, runner.device), runner.device)
            for kernel in kernels
        ]
        mixes = threads.map(lambda binary: instruction_mix(binary, runner.device), binaries)
        return {kernel.name: mix for kernel, mix in zip(kernels, mixes, strict=True)}


def _measure(runner: Runner, problem: Problem, builds: Sequence[Build], timing: Timing) -> list[Measurement]:
    unbuilt = [Measurement(b.kernel.name, b.status, b.reason) for b in builds if b.status != "ok"]
    built = [build.described_kernel for build in builds if build.status == "ok"]
    try:
        return runner.measure(problem, built, timing) + unbuilt
    except MemoryError:
        why = "the problem does not fit in the device's memory"
        return [Measurement(kernel.name, "unsupported", why) for kernel in built] + unbuilt


def _row(result: Measurement, build: Build, mix: dict[str, int] | None, flops: int) -> dict[str, Any]:
    samples, verdict = result.samples_us, _VERDICTS.get(result.status, "not run")
    # A runner may time a kernel without checking it. CK's executables check theirs, and give no figure.
    checked = result.error is not None or build.kernel.traits.get("family") == "ck_tile"
    return {
        "kernel": result.kernel,
        "verdict": "unchecked" if verdict == "pass" and not checked else verdict,
        "status": result.status,
        "reason": result.reason,
        "error": result.error,
        "samples": len(samples),
        "min_us": min(samples, default=None),
        "mean_us": fmean(samples) if samples else None,
        "max_us": max(samples, default=None),
        "time_us": result.time_us,
        "tflops": flops / result.time_us / 1e6 if result.time_us and flops else None,
        **{name: build.resources.get(name) for name in ("registers", "spills", "shared_bytes")},
        "instructions": mix or stored_mix(build.resources),
    }


def _report(problem: Problem, rows: list[dict[str, Any]], pick: Pick | None) -> dict[str, Any]:
    rows.sort(key=lambda row: row["time_us"] or float("inf"))
    timed = {row["kernel"]: row for row in rows if row["time_us"]}
    best = next(iter(timed.values()), None)
    picked = None
    if pick:
        efficiency = best["time_us"] / timed[pick.name]["time_us"] if best and pick.name in timed else None
        picked = {"kernel": pick.name, "source": pick.source, "efficiency": efficiency}
    return {
        "problem": problem.as_dict(),
        "kernels": rows,
        "best": best and {name: best[name] for name in ("kernel", "time_us", "tflops")},
        "pick": picked,
    }
