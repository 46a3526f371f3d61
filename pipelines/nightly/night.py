"""A night's run: measure, train a candidate, judge it against the current model, report, promote."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress

from tilepick.datagen.store.damage import damaged_files
from tilepick.datagen.store.parts import new_run_id
from tilepick.datagen.sweep.run import SweepOptions, SweepSummary, sweep
from tilepick.devices.description import Device
from tilepick.errors import InputError, TilepickError
from tilepick.kernels.runner import Runner
from tilepick.models.dataset import Dataset
from tilepick.models.ranker import trained_groups
from tilepick.models.scoring.agreement import ALL
from tilepick.models.scoring.methods import OURS, methods_of
from tilepick.models.scoring.scores import outcomes
from tilepick.models.training.fit import Settings
from tilepick.models.training.vendor import vendor_rows
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem
from tilepick.pipelines.comparison import Comparison
from tilepick.pipelines.gate import Decision, Gate
from tilepick.pipelines.nightly.contenders import (
    default_for,
    of_same_kernels,
    with_own_timings,
    without_retired,
)
from tilepick.pipelines.nightly.folder import MODEL, NightlyFolder
from tilepick.pipelines.nightly.held_out import compare, held_out
from tilepick.pipelines.nightly.regressions import slower_kernels, to_revisit
from tilepick.pipelines.report import write_report
from tilepick.pipelines.retired import warn_of_retired
from tilepick.pipelines.train import Say, TrainingOptions, train_model
from tilepick.selection.model_folder import ModelFolder

_INCUMBENT = "incumbent"


@dataclass
class Summary:
    """What a scheduler reads. A field is None until the run reaches it."""

    run: str
    seed: int
    started: str
    finished: str | None = None
    outcome: str = "running"  # then promoted, rejected, undecided, interrupted or failed
    reason: str | None = None
    datagen: dict[str, Any] | None = None
    slower: list[dict[str, Any]] | None = None  # kernels, than when they were last timed
    machine_ratio: float | None = None  # set if most kernels are slower, and by how much
    damaged: list[str] | None = None  # the data folder's files that are set aside
    retired: list[str] | None = None  # kernels of the model that the night began with
    candidate: dict[str, Any] | None = None
    incumbent: dict[str, Any] | None = None
    report: str | None = None
    current: str | None = None  # the model that the link leads to when the run ends


class Night:
    def __init__(self, folder: NightlyFolder, seed: int) -> None:
        self.summary = Summary(new_run_id(), seed, _now())
        self._folder, self._path = folder, folder.run_path(self.summary.run)

    @contextmanager
    def running(self, keep: int) -> Iterator[None]:
        """Holds the folder, and leaves a summary however the run ends."""
        with self._folder.locked():
            # Now too, so that after `kill -9` last night's success is not taken for tonight's.
            self._folder.record(self.summary.run, asdict(self.summary))
            try:
                yield
            except BaseException as error:
                stopped = isinstance(error, KeyboardInterrupt)
                self.summary.outcome = "interrupted" if stopped else "failed"
                self.summary.reason = "stopped by a signal" if stopped else _describe(error)
                # On a full disk, the first error is the one to show.
                with suppress(OSError):
                    self._finish()
                raise
            self._finish()
            self._folder.prune(keep, self.summary.run)

    def check_fits(self, op: Op, device: Device) -> None:
        model = self._folder.current()
        if model and (model.op != op or not model.device.same_chip(device)):
            raise InputError(
                f"{self._folder.path} holds {model.op.name} models for {model.device}; "
                f"give {op.name} on {device} another --out"
            )

    def measure(
        self,
        runner: Runner,
        folder: Path,
        problems: Sequence[Problem],
        options: SweepOptions,
        retime: int,
        progress: Progress,
        say: Say,
    ) -> SweepSummary:
        """Measures tonight's problems, and the stored ones that are stale or are to be timed again."""
        variants, cache = {problem.variant for problem in problems}, options.timing.cache
        outdated, again = to_revisit(runner, folder, variants, cache, options.max_kernels, retime)
        problems = list(dict.fromkeys([*problems, *outdated, *again]))
        say(f"{len(problems)} problems on {runner.device.card}, as {runner.device}")
        swept = sweep(runner, folder, problems, replace(options, again=again), progress)
        # asdict would rebuild a Counter from its pairs, and so count those.
        self.summary.datagen = vars(swept) | {"statuses": dict(swept.statuses)}
        swept.raise_if_failed()
        slowdowns = slower_kernels(runner, folder, cache, self.summary.run)
        self.summary.slower, self.summary.machine_ratio = slowdowns
        return swept

    def decide(
        self,
        data: Dataset,
        source: Path,
        named: Collection[Problem],
        gate: Gate,
        min_problems: int,
        vendor: bool,
        say: Say,
    ) -> None:
        """Trains a candidate and judges it. What is promoted is that very model, not one trained again."""
        self.check_fits(data.op, data.device)
        summary, own = self.summary, self._folder.current()
        # Promotion takes over as the device's default, so a first candidate has that model to match.
        incumbent = own or default_for(data)
        verdict = Decision(True, "there was no model to compare with")
        if incumbent and not of_same_kernels(incumbent, data):
            verdict = Decision(True, f"{incumbent.path} is a model of other kernels")
            incumbent = None
        summary.damaged = [str(path) for path in damaged_files(source)]
        summary.retired = warn_of_retired(incumbent, op=data.op) if incumbent else []
        data = without_retired(data)
        data = data if vendor else with_own_timings(data)
        mask = held_out(data, trained_groups(incumbent) if incumbent else (), named, summary.seed)
        if (count := int((mask & ~np.isnan(data.best_us)).sum())) < min_problems:
            summary.outcome = "undecided"
            summary.reason = (
                f"only {count} new problems can be held out, and --min-problems is {min_problems}; "
                "measure more"
            )
            return
        unseen, path = data.with_problems(mask), self._path / MODEL
        # Neither model is charged for a kernel that the candidate may not pick.
        unseen = unseen if vendor else unseen.with_rows(~vendor_rows(unseen))
        training = TrainingOptions(Settings(seed=summary.seed), vendor=vendor)
        train_model(data.with_problems(~mask), path, training, False, False, say, make_default=False)
        say(f"scoring on {count} held-out problems")
        candidate = ModelFolder(path)
        comparison = Comparison(data.op, "held out from this model and from the one before it")
        comparison.add(path, unseen)
        ours = comparison.results[OURS]
        if incumbent:
            theirs = comparison.results[_INCUMBENT] = outcomes(methods_of(incumbent.path)[OURS], unseen)
            lost = set(own.variants) - set(candidate.variants) if own else ()
            verdict = gate.judge(compare(ours, theirs, summary.retired, data.op.group_fields), lost)
        scores, report = comparison.to_json(), self._path / "report.html"
        summary.candidate = _scored(candidate, scores, OURS)
        summary.incumbent = _scored(incumbent, scores, _INCUMBENT) if incumbent else None
        write_report(report, candidate, data, scores, source)
        summary.report = str(report)
        if verdict.passed:
            self._folder.promote(summary.run)
        summary.outcome, summary.reason = "promoted" if verdict.passed else "rejected", verdict.reason

    def _finish(self) -> None:
        link = self._folder.link
        self.summary.finished = _now()
        self.summary.current = str(link.resolve()) if link.is_symlink() else None
        self._folder.record(self.summary.run, asdict(self.summary))


def _scored(model: ModelFolder, scores: dict[str, Any], method: str) -> dict[str, Any]:
    agreement = scores["agreement"][method][ALL] if "agreement" in scores else None
    return {"model": str(model.path), **scores["methods"][method], "agreement": agreement}


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, TilepickError | OSError) else repr(error)


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
