"""Chooses which configurations to try next on one layer. Compiling them is the cost, and timing is cheap."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from tilepick.datagen.sweep.surrogate import Surrogate
from tilepick.devices.description import Device
from tilepick.features.matrix import Array
from tilepick.integrations.moe.declaration import SPACE
from tilepick.kernel import Kernel
from tilepick.models.dataset import Row
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem

_MOST_ACCUMULATORS = 128  # a thread. With more, registers spill, and compiling takes many times as long.
_NOISE = 0.02
_WITH_KPACK = ("gfx90a", "gfx942")


def rows_per_expert(p: Any) -> float:
    return p.tokens * p.top_k / p.experts


def misfit(op: Op, device: Device, problem: Problem, kernel: Kernel) -> str | None:
    """Names what keeps the device from running the kernel well, if anything."""
    m, n, k, _, warps, stages = (int(kernel.traits[setting]) for setting in SPACE)
    # Triton keeps a buffer for each stage with WGMMA, which needs 64 rows, and one fewer without.
    buffers = stages if m >= 64 and device.arch.startswith("sm_9") else stages - 1
    if device.vendor != "cpu" and buffers * (m + n) * k * op.item_bytes(problem) > device.shared_bytes:
        return "shared_memory"
    if int(kernel.traits.get("matrix_instr_nonkdim", 0)) > min(m, n):
        return "matrix_instruction"
    # Triton takes any kpack for 1 from gfx950 on.
    if kernel.traits.get("kpack", 1) != 1 and device.arch not in _WITH_KPACK:
        return "kpack"
    lanes = device.warp_size if device.vendor == "amd" else 32
    return "registers" if m * n > _MOST_ACCUMULATORS * lanes * warps else None


def suits_rows(problem: Problem, kernel: Kernel) -> bool:
    """Whether the kernel's tile is near an expert's share of the rows."""
    rows = rows_per_expert(problem)
    return min(rows / 2, 64) <= int(kernel.traits["BLOCK_SIZE_M"]) <= max(16, 4 * rows)


class Proposals:
    """Proposes a layer's untried configurations. A kernel is known by its place in the pool."""

    def __init__(self, op: Op, device: Device, pool: Sequence[Kernel], seed: int) -> None:
        self._op, self._device, self._pool, self._rng = op, device, pool, np.random.default_rng(seed)
        # The other cores are compiling, and threads that wait for each other would crawl.
        self._model = Surrogate(op, device, pool, threads=1)
        self._plausible: dict[Problem, list[int]] = {}
        # For each setting, its rank among the values in the pool.
        values = np.array([[kernel.traits[setting] for setting in op.declaration.config] for kernel in pool])
        self._ranks = np.stack([np.unique(column, return_inverse=True)[1] for column in values.T], axis=1)

    def learn(self, rows: Sequence[Row]) -> None:
        if any(row.time_us > 0 for row in rows):
            self._model.fit(rows, self._rng)

    def batch(
        self, times: Mapping[Problem, Mapping[str, float]], starts: Mapping[Problem, Kernel], size: int
    ) -> list[Kernel]:
        """Lets the problems take turns to name an untried kernel, beside their leader or from anywhere.

        Until a problem has a leader, its kernel in `starts` is taken for one.
        """
        queues = []
        for problem, tried in times.items():
            passed = [name for name, time in tried.items() if math.isfinite(time)]
            leader = min(passed, key=tried.__getitem__, default=starts[problem].name)
            places = self._by_promise(problem, tried)
            steps = np.abs(self._ranks[places] - self._ranks[self._model.places[leader]]).sum(axis=1)
            queues += [places[np.argsort(steps, kind="stable")], places]
        turns = zip_longest(*(queues[index].tolist() for index in self._rng.permutation(len(queues))))
        chosen = dict.fromkeys(place for place in chain.from_iterable(turns) if place is not None)
        return [self._pool[place] for place in list(chosen)[:size]]

    def _by_promise(self, problem: Problem, tried: Collection[str]) -> Array:
        """Ranks the plausible untried kernels, at random until there is a model."""
        if problem not in self._plausible:
            self._plausible[problem] = [
                place
                for place, kernel in enumerate(self._pool)
                if suits_rows(problem, kernel) and not misfit(self._op, self._device, problem, kernel)
            ]
        places = np.array([p for p in self._plausible[problem] if self._pool[p].name not in tried], dtype=int)
        scores = self._rng.normal(0, _NOISE, len(places))
        if self._model.is_fitted and len(places):
            scores += self._model.efficiency(np.array([problem.sizes]), places)[0]
        return places[np.argsort(-scores)]
