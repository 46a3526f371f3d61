"""Chooses and builds the kernels that a run measures."""

import time
from collections.abc import Sequence

import numpy as np
from rich.progress import Progress

from tilepick.errors import InputError
from tilepick.kernel import Kernel
from tilepick.kernels.runner import Build, Runner
from tilepick.ops.op import own_dtypes
from tilepick.ops.problem import Variant


class OutOfTimeError(Exception):
    """The deadline passed during a build. What was built is cached."""


def pool_for(runner: Runner, variant: Variant, max_kernels: int | None = None) -> list[Kernel]:
    kernels = runner.pool(variant)
    if not kernels:
        dtypes = ", ".join(own_dtypes(runner.op, runner.device))
        raise InputError(
            f"this backend has no {runner.op.name} kernels for {runner.op.problem.label(variant)} "
            f"on {runner.device}; choose another variant (tilepick's own are in {dtypes})"
        )
    return spread(kernels, max_kernels)


def spread(kernels: Sequence[Kernel], count: int | None) -> list[Kernel]:
    """Takes `count` kernels from all over a pool, always with the one that has the fewest rules."""
    if count is None or count >= len(kernels):
        return list(kernels)
    general = min(kernels, key=lambda kernel: len(kernel.rules))
    others = [kernel for kernel in kernels if kernel is not general]
    # Pools are nested loops over traits, so a fixed stride could land on one trait value every time.
    rng = np.random.default_rng(0)
    stretches = np.array_split(np.arange(len(others)), count - 1) if count > 1 else []
    return [*(others[rng.choice(stretch)] for stretch in stretches), general]


def build_pool(
    runner: Runner, kernels: Sequence[Kernel], jobs: int, progress: Progress, deadline: float | None = None
) -> list[Build]:
    task = progress.add_task("building", total=len(kernels))

    def advance() -> None:
        progress.advance(task)
        if deadline is not None and time.monotonic() > deadline:
            raise OutOfTimeError

    try:
        return runner.build(kernels, jobs, advance)
    finally:
        progress.remove_task(task)
