"""Scores of several methods on the same problems."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tilepick.models.dataset import Dataset
from tilepick.models.ranker import load_predictor
from tilepick.models.scoring.agreement import MeasuredLines, agreement
from tilepick.models.scoring.methods import OURS, methods_of
from tilepick.models.scoring.scores import Method, Outcome, outcomes, score, sliced, time_errors
from tilepick.models.winners.baselines import NEAREST_ON_LINE, SERVABLE
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem
from tilepick.selection.model_folder import ModelFolder

_WORST_SHOWN = 5
_DOUBT, _FEWEST_TO_JUDGE = 0.002, 10


@dataclass
class Comparison:
    op: Op
    basis: str  # which problems were scored, and why they are unseen
    results: dict[str, list[Outcome]] = field(default_factory=dict)
    time_errors: list[float] = field(default_factory=list)
    winner_time_errors: list[float] = field(default_factory=list)
    # Of the problems whose winner alone is known, those that lie on a line that the model was trained on.
    gaps: set[Problem] = field(default_factory=set)

    def add(self, model: Path, unseen: Dataset, others: Mapping[str, Method] | None = None) -> None:
        """Scores a model folder, its baselines and `others`. Call it once for each fold."""
        for name, method in {**methods_of(model), **(others or {})}.items():
            self.results.setdefault(name, []).extend(outcomes(method, unseen))
        if unseen.winner_only.any():
            lines, winners = MeasuredLines(ModelFolder(model)), unseen.with_problems(unseen.winner_only)
            self.results.setdefault(NEAREST_ON_LINE, []).extend(outcomes(lines.nearest(), winners))
            self.gaps |= lines.among(winners.problems)
            unseen = unseen.with_problems(~unseen.winner_only)
        errors = time_errors(load_predictor(ModelFolder(model)), unseen)
        self.time_errors += errors[~np.isnan(errors)].tolist()
        self.winner_time_errors += errors[unseen.efficiency == 1].tolist()

    def _results_on(self, winner_only: bool) -> dict[str, list[Outcome]]:
        some = {
            name: [o for o in results if o.winner_only == winner_only]
            for name, results in self.results.items()
        }
        return {name: results for name, results in some.items() if results}

    def better_baseline(self) -> str | None:
        """Name the baseline to serve, if one beats the model on the commonest kind of problem."""
        results = max(map(self._results_on, (False, True)), key=lambda results: len(results.get(OURS, ())))
        ours, leads = np.array([o.among_measured for o in results[OURS]]), {}
        for name in (name for name in SERVABLE if name in results):
            gains = np.array([o.among_measured for o in results[name]]) - ours
            # Measured losers teach the ranker much that a few held-out problems cannot show.
            doubt = 0 if results[OURS][0].winner_only else _DOUBT + gains.std() / len(gains) ** 0.5
            if gains.mean() > doubt + 1e-9 and len(gains) >= _FEWEST_TO_JUDGE:
                leads[name] = gains.mean()
        return max(leads, key=leads.__getitem__, default=None)

    def to_json(self) -> dict[str, Any]:
        """Return the scores as JSON.

        Efficiency is given only for problems on which losers were timed, and is null if there are none.
        """
        timed, winners = self._results_on(False), self._results_on(True)
        worst = sorted(timed.get(OURS, ()), key=lambda outcome: outcome.efficiency)[:_WORST_SHOWN]
        unknown = {} if timed else dict.fromkeys(("mean", "p10", "worst", "mean_among_measured"))
        agreed = {name: agreement(results, self.gaps) for name, results in winners.items()}
        return {
            "basis": self.basis,
            "methods": {
                name: asdict(score(results)) | unknown for name, results in (timed or winners).items()
            },
            **({"agreement": agreed} if agreed else {}),
            "slices": {
                name: {label: asdict(part) for label, part in sliced(self.op, results).items()}
                for name, results in timed.items()
            },
            "time_error": {"all": _summary(self.time_errors), "winners": _summary(self.winner_time_errors)},
            "worst": [
                {
                    **o.problem.as_dict(),
                    "pick": o.pick,
                    "state": o.state,
                    "best": o.best,
                    "efficiency": o.efficiency,
                }
                for o in worst
            ],
        }


def _summary(errors: list[float]) -> dict[str, float] | None:
    known = [error for error in errors if not np.isnan(error)]
    return {"median": float(np.median(known)), "p90": float(np.percentile(known, 90))} if known else None
