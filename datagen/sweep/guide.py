"""A guide says which of a problem's kernels a sweep measures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from tilepick.datagen.store.load import stored_timings
from tilepick.datagen.sweep.model_guide import ModelGuide
from tilepick.datagen.sweep.space_guide import SpaceGuide
from tilepick.kernel import Kernel
from tilepick.kernels.runner import Measurement, Runner
from tilepick.ops.problem import Problem
from tilepick.search import Strategy


class Guide(Protocol):
    """Gives each problem a search strategy. A sweep may run several of them at once, on threads."""

    # Set by a guide that also chooses what to build: about how many kernels it takes for a problem.
    per_problem: int | None

    def strategy(self, problem: Problem, kernels: Sequence[Kernel]) -> Strategy[Kernel, Measurement]: ...


def guide_for(runner: Runner, folder: Path, cache: str, seed: int) -> Guide:
    """Returns the guide that suits the runner's kernels, starting from what the data folder holds."""
    known = stored_timings(folder, runner.op, runner.device, cache)
    if runner.builds_on_demand:
        return SpaceGuide(runner, seed, known)
    # On a CPU, fitting in the background would disturb the timings.
    return ModelGuide(runner.op, runner.device, seed, known, background=runner.device.vendor != "cpu")
