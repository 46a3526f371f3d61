"""Chooses the problems that a night's candidate is judged on, and compares it with the current model."""

from collections.abc import Collection, Sequence
from statistics import fmean

import numpy as np
from scipy import stats

from tilepick.features.matrix import Array
from tilepick.models.dataset import Dataset
from tilepick.models.scoring.scores import Outcome
from tilepick.models.scoring.splits import FOLDS, group_places, groups
from tilepick.ops.problem import Problem
from tilepick.pipelines.gate import Criterion, Evidence

# A loss counts once chance would give one as large in fewer than one night in twenty.
_CONFIDENCE = 0.95
# By whether only a problem's winner is known: the score, and the loss that counts however scattered it is.
# Agreement is all or nothing, so one problem in twenty moves it by five points.
_SCORES = {False: ("mean efficiency", 0.02), True: ("agreement with the tuner", 0.10)}


def held_out(
    data: Dataset, seen: Collection[tuple[int, ...]], named: Collection[Problem], seed: int
) -> Array:
    """Marks whole groups that are not in `seen`: half of them, and at most a fifth of all groups.

    The other half is what the candidate knows and the current model does not. Groups with a problem that the
    user `named` are taken last, because those are the ones that the model is wanted for.
    """
    keys = groups(data)
    places = dict(zip(keys, group_places(data, seed).tolist(), strict=True))
    timed = {key for key, best in zip(keys, data.best_us, strict=True) if not np.isnan(best)}
    wanted = {key for key, problem in zip(keys, data.problems, strict=True) if problem in named}
    fresh = sorted(timed.difference(seen), key=lambda key: (key in wanted, places[key]))
    chosen = set(fresh[: min(-(-len(fresh) // 2), len(timed) // FOLDS)])
    return np.array([key in chosen for key in keys])


def compare(
    candidate: Sequence[Outcome],
    current: Sequence[Outcome],
    retired: Collection[str] = (),
    group_fields: Sequence[str] = (),
) -> Evidence:
    """Weighs two models' outcomes on the same problems, for the gate."""
    # Where the current model has no answer, any answer wins, which would hide losses elsewhere.
    answered = [(new, old) for new, old in zip(candidate, current, strict=True) if old.state != "none"]
    # A kernel that is merely unmeasured may be the best, but one that has left the pool is lost.
    contested = [
        (new, old)
        for new, old in answered
        if old.state != "unmeasured" or old.among_measured or old.pick in retired
    ]
    return Evidence(
        criteria=[
            _criterion(alike, group_fields, *_SCORES[winner_only])
            for winner_only in _SCORES
            if (alike := [pair for pair in contested if pair[0].winner_only == winner_only])
        ],
        failures=sum(new.state in ("failed", "none") for new, _ in contested),
        current_failures=sum(old.state == "failed" for _, old in contested),
        current_answers=bool(answered),
    )


def _criterion(
    pairs: Sequence[tuple[Outcome, Outcome]], group_fields: Sequence[str], score: str, most_noise: float
) -> Criterion:
    # A pick with no row says nothing about its model, so the first choice that has a row stands in.
    new, old = (fmean(o.among_measured for o in picks) for picks in zip(*pairs, strict=True))
    noise = min(_noise(pairs, group_fields), most_noise)
    return Criterion(
        new - old,
        noise,
        f"{score} {new:.2%} against the current model's {old:.2%}, "
        f"on {len(pairs)} problems that neither trained on; noise is {100 * noise:.2f} points",
    )


def _noise(pairs: Sequence[tuple[Outcome, Outcome]], group_fields: Sequence[str]) -> float:
    """Estimates how far the mean difference may be off by chance, as a group's problems err together."""
    gains = np.array([new.among_measured - old.among_measured for new, old in pairs])
    keys = [str([getattr(new.problem, name) for name in group_fields]) for new, _ in pairs]
    members = np.unique(keys, return_inverse=True)[1] if len(set(keys)) > 1 else np.arange(len(pairs))
    sums = np.bincount(members, gains - gains.mean())
    if len(sums) < 2:
        return 0.0
    error = np.sqrt(len(sums) * sums.var(ddof=1)) / len(gains)
    return float(stats.t.ppf(_CONFIDENCE, len(sums) - 1) * error)
