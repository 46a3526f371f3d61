"""Measures, trains, checks live, and installs the model if it is better."""

import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, zip_longest
from pathlib import Path

from rich.progress import Progress

from tilepick.datagen.shapes import ShapeRequest, problems_in
from tilepick.datagen.store.load import load_dataset, stored_timings
from tilepick.datagen.sweep.guide import guide_for
from tilepick.datagen.sweep.model_guide import ModelGuide
from tilepick.datagen.sweep.pools import build_pool, pool_for
from tilepick.datagen.sweep.run import SweepOptions, sweep
from tilepick.errors import InputError
from tilepick.kernels.runner import Runner
from tilepick.models.dataset import Dataset
from tilepick.models.ranker import load_predictor, trained_groups
from tilepick.models.training.fit import Settings
from tilepick.ops.problem import Problem, Variant
from tilepick.pipelines.gate import Gate
from tilepick.pipelines.train import Say, TrainingOptions, train_model
from tilepick.pipelines.tune.check import Speedups, time_picks
from tilepick.pipelines.tune.start import least_sure_first, nearest_shipped
from tilepick.selection.locate import last_trained, remember_trained
from tilepick.selection.model_folder import MANIFEST, ModelFolder
from tilepick.selection.select import forget_models

# Shares of the budget: the most for the user's problems, and that for the live check.
_WORKLOAD_SHARE, _CHECK_SHARE = 0.45, 0.15
# Sampled problems come in rounds of this many, chosen from several times as many.
_ROUND, _OFFERED = 150, 3
_CHECKED = 300
# A larger pool is not built in advance, so its builds count against the budget.
_MOST_PREBUILT = 600
# The user asked for faster picks, so a model that is merely no worse is not installed.
GATE = Gate(must_gain=True)


@dataclass(frozen=True)
class Tuned:
    started_from: Path | None
    problems: int  # measured in this run
    race: Speedups
    model: Path | None  # None if it was not installed


class _FromAnyCard(TrainingOptions):
    """Training that may go on from a model of another card."""

    def _start(self, data: Dataset) -> ModelFolder:
        assert self.warm_start
        folder = ModelFolder(self.warm_start)
        # Its ranker will see the waves and limits of the data's device.
        folder.device = data.device
        return folder


class Tuning:
    """One run of `tilepick tune`. `folder` keeps the timings and models, so each run adds to the last."""

    def __init__(
        self,
        runner: Runner,
        variants: Sequence[Variant],
        folder: Path,
        options: SweepOptions,
        seed: int,
        progress: Progress,
    ) -> None:
        self._runner, self._folder, self._options, self._progress = runner, folder, options, progress
        self._pools = {variant: pool_for(runner, variant) for variant in variants}
        self._data = folder / "data"
        known = stored_timings(self._data, runner.op, runner.device, options.timing.cache)
        self._refuse_to_lose({*variants, *(row.problem.variant for row in known)})
        # Another run draws other problems.
        self._seed, self._draws = seed, count((seed + len(known)) << 20)
        self._start = nearest_shipped(runner.op, runner.device, self._pools)
        self._prior = load_predictor(ModelFolder(self._start)).on(runner.device) if self._start else None
        self._guide = (
            ModelGuide(runner.op, runner.device, seed, known, self._prior, background=True)
            if self._prior
            else guide_for(runner, self._data, options.timing.cache, seed)
        )

    def run(self, seconds: float, say: Say) -> Tuned:
        """Tunes, with `seconds` for measuring. Building and training take time of their own."""
        runner, options = self._runner, self._options
        say(f"starting from {self._start or 'no model'}, on {runner.device}")
        for pool in self._pools.values():
            if len(pool) <= _MOST_PREBUILT and not self._guide.per_problem:
                build_pool(runner, pool, options.jobs, self._progress)
        measured = self._measure((1 - _CHECK_SHARE) * seconds)
        if not stored_timings(self._data, runner.op, runner.device, options.timing.cache):
            raise InputError("no problem was measured in the time; raise --budget")
        model = self._folder / time.strftime("model-%Y%m%dT%H%M%SZ", time.gmtime())
        training = _FromAnyCard(Settings(seed=self._seed), warm_start=self._start)
        data = load_dataset(self._data, runner.device.name, options.timing.cache)
        train_model(data, model, training, False, False, say, make_default=False)
        say("racing its picks against the current ones")
        unseen, deadline = (
            self._unseen(ModelFolder(model, runner.op)),
            time.monotonic() + _CHECK_SHARE * seconds,
        )
        speedups = time_picks(runner, model, unseen, replace(options, deadline=deadline), self._progress)
        won = GATE.judge(speedups.evidence).passed
        if won:
            remember_trained(runner.op, runner.device, model)
        else:
            shutil.rmtree(model)
        forget_models()
        return Tuned(self._start, measured, speedups, model if won else None)

    def _measure(self, seconds: float) -> int:
        """Measures the user's problems with every kernel, then sampled ones with the guide's choice."""
        runner, guide, start, measured = self._runner, self._guide, time.monotonic(), 0
        samples = "wide" in runner.op.shape_sets

        def swept(problems: Sequence[Problem], share: float, guided: bool) -> int:
            options = replace(
                self._options, deadline=start + share * seconds, guide=guide if guided else None
            )
            summary = sweep(runner, self._data, problems, options, self._progress)
            if not (measured or summary.statuses["ok"]):
                summary.raise_if_failed()
            return summary.problems

        if wanted := list(self._options.calls):
            measured += swept(wanted, _WORKLOAD_SHARE if samples else 1, guided=bool(guide.per_problem))
        while (
            samples and time.monotonic() < start + seconds and (more := swept(self._round(), 1, guided=True))
        ):
            measured += more
        return measured

    def _round(self) -> list[Problem]:
        """Samples problems, half as they come and half where the starting model is least sure."""
        each, chosen = -(-_ROUND // len(self._pools)), []
        for variant, offered in self._sampled(_OFFERED * each).items():
            doubtful = least_sure_first(self._prior, offered, self._pools[variant]) if self._prior else []
            mixed = dict.fromkeys(p for pair in zip_longest(offered, doubtful) for p in pair if p)
            chosen += list(mixed)[:each]
        return chosen

    def _unseen(self, model: ModelFolder) -> list[Problem]:
        """Samples problems of groups that neither the model nor its start has seen."""
        op, seen = self._runner.op, trained_groups(model)
        drawn = self._sampled(-(-_CHECKED // len(self._pools))) if "wide" in op.shape_sets else {}
        return [
            problem
            for variant, problems in drawn.items()
            for problem in problems
            if variant in model.variants
            and tuple(getattr(problem, name) for name in op.group_fields) not in seen
        ]

    def _sampled(self, each: int) -> Mapping[Variant, list[Problem]]:
        op, device, seed = self._runner.op, self._runner.device, next(self._draws) + (1 << 33)
        return {v: problems_in(f"wide:{each}", [ShapeRequest(op, v, device, seed)]) for v in self._pools}

    def _refuse_to_lose(self, variants: set[Variant]) -> None:
        """Refuses to start if the new model would lack a variant of the one that it is to replace."""
        current = last_trained(self._runner.op.name, self._runner.device)
        served = ModelFolder(current).variants if current and (current / MANIFEST).is_file() else []
        if lost := sorted(set(served) - variants):
            labels = ", ".join(map(self._runner.op.problem.label, lost))
            raise InputError(
                f"this device's model, {current}, also serves {labels}; "
                f"tune those too, or copy its timings into {self._data}"
            )
