"""Turns what a runner reports into rows of the store."""

import json
from functools import lru_cache
from typing import Any

from tilepick.features.names import parse_name
from tilepick.kernels.runner import Build, Measurement, Runner, Timing
from tilepick.ops.problem import Problem


def row(
    runner: Runner, timing: Timing, problem: Problem, build: Build, result: Measurement
) -> dict[str, Any]:
    samples, time_us = result.samples_us, result.time_us
    traits = build.resources if _spells_its_traits(result.kernel) else build.described_kernel.traits
    return {
        "kernel": result.kernel,
        **problem.as_dict(),
        "status": result.status,
        "reason": result.reason,
        "time_us": _digits(time_us, 5),
        "tflops": _digits(runner.op.flops(problem) / time_us / 1e6, 5)
        if time_us and runner.op.counts_flops
        else None,
        "spread": _digits((max(samples) - min(samples)) / time_us, 2)
        if time_us and len(samples) > 1
        else None,
        "samples": len(samples),
        "error": _digits(result.error, 2),
        "cache": timing.cache,
        "timing_method": runner.timing_method,
        "toolchain": runner.toolchain,
        "driver": runner.driver_version,
        "source": build.source,
        "traits": json.dumps(traits) if traits else None,
        "suspect": result.suspect,
    }


@lru_cache(maxsize=1 << 16)
def _spells_its_traits(name: str) -> bool:
    return parse_name(name) is not None


def _digits(value: float | None, count: int) -> float | None:
    """Rounds away the digits that a timer does not resolve, since noise does not compress."""
    return None if value is None else float(f"{value:.{count}g}")
