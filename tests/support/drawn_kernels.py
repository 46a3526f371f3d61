"""Small programs, drawn at random, that are run under Triton's autotuner and under tilepick's."""

import os
import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import torch
import triton
import triton.language as tl

from tilepick import TilepickWarning
from tilepick.integrations.triton import autotune
from tilepick.integrations.tuner import exploring, trouble
from tilepick.integrations.tuner.tuner import Tuner

KINDS = (
    "plain",
    "in place",
    "aliased",
    "accumulating",
    "partial sums",
    "ragged",
    "one block",
    "pointer table",
)


@triton.jit
def kernel(x, y, table, n, seed, KIND: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, at < n, other=0.0) + 0 * seed
    if KIND == "accumulating":
        tl.atomic_add(y, tl.sum(values))
    elif KIND == "partial sums":
        tl.store(y + tl.program_id(0), tl.sum(values))
    elif KIND == "pointer table":
        target = tl.load(table).to(tl.pointer_type(tl.float32)) + at
        tl.store(target, tl.load(target, at < n) + 2 * values, at < n)
    else:
        tl.store(y + at, 2 * values, at < n)


class Program:
    """Its clock is a formula of the block and the size, which is the same under both tuners."""

    def __init__(self, seed):
        draw = self._draw = random.Random(seed)
        self.kind, self.threaded = KINDS[seed % len(KINDS)], draw.random() < 0.3
        self.blocks = sorted(draw.sample([16, 32, 64, 128, 256], draw.randint(2, 4)))
        self.key, self.is_pruned = draw.choice([["n"], []]), draw.random() < 0.4
        self.sizes = [
            draw.choice([32, 64, 256, 16 * draw.randint(1, 16), draw.randint(1, 256)]) for _ in range(6)
        ]
        self.starts_on_zeros, self.taste = draw.random() < 0.3, draw.random()
        if self.threaded:
            # Threads take the calls in any order, so each size is its own key, and no call is the warm-up.
            self.key, self.starts_on_zeros = ["n"], False
        self._state, self._one_launch = threading.local(), threading.RLock()

    def results(self, decorator):
        """Whether each call's result is right."""
        hooks = {"in place": {"restore_value": ["y"]}, "aliased": {"restore_value": ["y"]}}
        hooks["accumulating"] = {"reset_to_zero": ["y"]}
        pruning = {"early_config_prune": self._prune} if self.is_pruned else None
        listed = [triton.Config({"BLOCK": block}) for block in self.blocks]
        tuner = decorator(listed, self.key, pruning, do_bench=self._clock, **hooks.get(self.kind, {}))(kernel)
        if decorator is not autotune:
            # A call that Triton tunes on may be right by what the losers left in its output, so it is
            # made twice.
            return [self._call(tuner, *call) & self._call(tuner, *call) for call in enumerate(self.sizes)]
        if self.threaded:
            with patch.object(kernel, "run", self._alone(kernel.run)), ThreadPoolExecutor(3) as threads:
                return list(threads.map(lambda call: self._call(tuner, *call), enumerate(self.sizes)))
        return [self._call(tuner, *call) for call in enumerate(self.sizes)]

    def _alone(self, run):
        """The interpreter is not thread-safe, so launches take turns, while tuning goes on side by side."""

        def locked(*args, **kwargs):
            with self._one_launch:
                return run(*args, **kwargs)

        return locked

    def _prune(self, configs, arguments, **_):
        return [x for x in configs if x.kwargs["BLOCK"] <= 3 * arguments["n"]] or configs[:1]

    def _clock(self, call, quantiles):
        call()
        block, n = self._state.block, self._state.n
        return [
            1 + random.Random(f"{self.taste} {block} {n.bit_length()}").random() + (n % block > 0) / 2
        ] * 3

    def _call(self, tuner, number, n):
        def grid(meta):
            self._state.block, self._state.n = (block := meta["BLOCK"]), n
            return ({"ragged": n // block, "one block": 1}.get(self.kind, triton.cdiv(n, block)),)

        x = torch.rand(n, generator=torch.Generator().manual_seed(number)) + 1
        x *= not (self.starts_on_zeros and number == 0)
        expected, y = 2 * x, torch.zeros(n)
        y = {"in place": x, "aliased": x.view(1, n)}.get(self.kind, y)
        table = torch.tensor([y.data_ptr() if self.kind == "pointer table" else 0])
        tuner[grid](x, y, table, n, 7919 * number, self.kind)
        if self.kind in ("accumulating", "partial sums"):
            used = triton.cdiv(n, self._state.block) if self.kind == "partial sums" else 1
            return torch.allclose(2 * y[:used].sum(), expected.sum())
        return torch.allclose(y.view(-1), expected)


def losses(seeds, home):
    """The calls that are right under Triton and wrong in either of two runs; and how many were right."""
    lost, right = [], 0
    for seed in seeds:
        program = Program(seed)
        tritons = program.results(triton.autotune)
        with (
            patch.dict(os.environ, TILEPICK_HOME=f"{home}/{seed}"),
            patch.object(exploring._budget, "wait_for", lambda seconds: 0.0),
            patch.object(
                Tuner, "_leave_to_triton", autospec=True, side_effect=Tuner._leave_to_triton
            ) as left,
            warnings.catch_warnings(record=True) as said,
        ):
            warnings.simplefilter("always")
            trouble._said.clear()
            for run in (1, 2):
                ours = program.results(autotune)
                # Which of two threads' calls of one size tunes it is chance, under Triton too.
                unlucky = {
                    n for n, ok in zip(program.sizes, tritons, strict=True) if not ok and program.threaded
                }
                calls = zip(program.sizes, tritons, ours, strict=True)
                lost += [
                    (seed, program.kind, run, n)
                    for n, theirs, own in calls
                    if theirs > own and n not in unlucky
                ]
        # A program that is left to Triton tests nothing of ours.
        lost += [(seed, program.kind, "left to Triton")] * (left.called and program.kind != "pointer table")
        lost += [
            (seed, str(x.message))
            for x in said
            if x.category is TilepickWarning and "results" not in str(x.message)
        ]
        right += sum(tritons)
    return lost, right
