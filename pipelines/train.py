"""Training as a whole: score on held-out problems, then fit on everything and write the model."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import tilepick
from tilepick.datagen.store.disk import require_outside_data
from tilepick.errors import InputError
from tilepick.models.dataset import Dataset
from tilepick.models.originals import originals_to_keep
from tilepick.models.ranker import load_predictor, trained_groups
from tilepick.models.scoring import ck_recipe
from tilepick.models.scoring.splits import groups, held_out_masks
from tilepick.models.training.fit import Settings, extra_effort
from tilepick.models.training.processes import each_of
from tilepick.models.training.save import Model, check_destination, save_model
from tilepick.models.training.subset import best_subset
from tilepick.models.training.train import check_size, train, trusted_parts
from tilepick.models.training.tune import tuned
from tilepick.models.training.vendor import compare_with_vendor, without_vendor
from tilepick.pipelines.comparison import Comparison
from tilepick.selection.locate import remember_trained
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.select import forget_models

Say = Callable[[str], None]
_QUICKER = 1.6


@dataclass(frozen=True)
class TrainingOptions:
    """These options say all that training does to the data. Each held-out round does all of it afresh."""

    settings: Settings = field(default_factory=Settings)
    tune: bool = False
    max_kernels: int | None = None
    warm_start: Path | None = None
    baseline: str | None = None  # one to serve in the model's place
    vendor: bool = True  # whether the vendor's library may be a pick; if not, picks are compared with it

    def apply(self, data: Dataset, say: Say = lambda _: None) -> tuple[Model, dict[str, Any]]:
        """Return the model, and notes on the choices made on the way."""
        notes: dict[str, Any] = {
            "tuned": self.tune,
            "max_kernels": self.max_kernels,
            "baseline": self.baseline,
            "vendor": self.vendor,
        }
        if self.max_kernels:
            data, notes["curve"] = best_subset(data, self.max_kernels)
        settings = tuned(data, self.settings) if self.tune else self.settings
        start = load_predictor(self._start(data)) if self.warm_start else None
        return train(data, settings, start, self.baseline, say), notes | {
            "settings": asdict(settings),
            "warm_start": bool(start),
        }

    def seen_groups(self, data: Dataset) -> set[tuple[int, ...]]:
        """Return what the model that training continues from has already seen."""
        return trained_groups(self._start(data)) if self.warm_start else set()

    def _start(self, data: Dataset) -> ModelFolder:
        assert self.warm_start
        folder = ModelFolder(self.warm_start)
        if folder.op != data.op or not folder.device.same_chip(data.device):
            raise InputError(
                f"{self.warm_start} is a {folder.op.name} model for {folder.device}, and the data is "
                f"{data.op.name} from {data.device}; train without --warm-start"
            )
        return folder


def score_held_out(
    data: Dataset, training: TrainingOptions, with_ck_recipe: bool, say: Say
) -> Comparison | None:
    """Score the training recipe on held-out problems, or return None if the data is too small for that."""
    check_size(data)
    seen = training.seen_groups(data)
    fresh = np.array([group not in seen for group in groups(data)]) & ~np.isnan(data.best_us)
    masks = [mask & fresh for mask in held_out_masks(data, training.settings.seed)]
    # A problem that takes all of its variant's timings with it leaves no kernel to pick.
    timed = ~np.isnan(data.best_us)
    variants = np.array([data.variants.index(problem.variant) for problem in data.problems])
    answerable = [mask & np.isin(variants, variants[timed & ~mask]) for mask in masks]
    unscored = sum(map(np.sum, masks)) - sum(map(np.sum, answerable))
    rounds = [(mask, scored) for mask, scored in zip(masks, answerable, strict=True) if scored.any()]
    if not rounds:
        return None
    unit = f"({', '.join(data.op.group_fields)})"
    basis = (
        f"{len(rounds)}-fold cross-validation by {unit}"
        if len(masks) > 1
        else f"a fifth of the {unit} groups, held out"
    )
    basis += ", and winners also one by one" if data.winner_only.any() else ""
    basis += f"; not {unscored} whose variant has no other group" if unscored else ""
    if len(rounds) > 1 and (extra := extra_effort([data])) > 1:
        # So many rounds would take minutes otherwise. The scores are a little below the final model's for it.
        training = replace(
            training, settings=replace(training.settings, effort=training.settings.effort / extra / _QUICKER)
        )
        basis += ", of shorter fits than the final one"
    comparison = Comparison(data.op, basis)
    seen_parts = [data.with_problems(~mask) for mask, _ in rounds]
    fitted = each_of(training.apply, seen_parts, data)
    for number, (part, (_, scored)) in enumerate(zip(seen_parts, rounds, strict=True), 1):
        say(f"scoring on held-out problems, round {number} of {len(rounds)}")
        _score_model(comparison, next(fitted)[0], part, data.with_problems(scored), with_ck_recipe)
    next(fitted, None)  # joblib warns of a generator that was not run to its end
    return comparison


def score_split(
    comparison: Comparison, seen: Dataset, unseen: Dataset, training: TrainingOptions, with_ck_recipe: bool
) -> None:
    _score_model(comparison, training.apply(seen)[0], seen, unseen, with_ck_recipe)


def _score_model(
    comparison: Comparison, model: Model, seen: Dataset, unseen: Dataset, with_ck_recipe: bool
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        save_model(model, folder, {})
        others = {ck_recipe.NAME: ck_recipe.fit_ck_recipe(seen)} if with_ck_recipe else {}
        comparison.add(folder, unseen, others)


def train_model(
    data: Dataset,
    folder: Path,
    training: TrainingOptions,
    with_ck_recipe: bool,
    scored: bool,
    say: Say,
    *,
    make_default: bool = True,
) -> dict[str, Any]:
    """Writes the model and returns its notes. `make_default` makes it the default for its device."""
    require_outside_data(folder)
    check_destination(folder)
    check_size(data)
    vendor = vendor_scores = None
    if not training.vendor:
        data, vendor_us = without_vendor(data)
        kept = best_subset(data, training.max_kernels)[0] if training.max_kernels else data
        say("learning where the vendor's library is faster")
        vendor, vendor_scores = compare_with_vendor(kept, vendor_us, training.settings, say)
    comparison = score_held_out(data, training, with_ck_recipe, say) if scored else None
    if comparison:
        training = replace(training, baseline=comparison.better_baseline())
    say("training on all problems")
    model, choices = training.apply(data, say)
    notes = {
        "training": choices,
        "provenance": _provenance(data, model, bool(training.max_kernels)),
        "scores": comparison.to_json() if comparison else None,
        "against_vendor": vendor_scores,
    }
    model = replace(
        model, earlier_groups=training.seen_groups(data), originals=originals_to_keep(data), vendor=vendor
    )
    save_model(model, folder, notes)
    if make_default:
        remember_trained(data.op, data.device, folder)
    forget_models()
    return notes


def _provenance(data: Dataset, model: Model, is_subset: bool) -> dict[str, Any]:
    kept = {name for selector in model.selectors.values() for name in selector["kernels"]["names"]}
    faulty = {data.kernels[index].name for index in np.unique(data.kernel_index[data.faulty])}
    if is_subset:  # a kernel whose faults a rule explains may be left out just for being slower
        faulty -= {kernel.name for part in trusted_parts(data).values() for kernel in part.kernels}
    return {
        "trained": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "tilepick": tilepick.__version__,
        "lightgbm": metadata.version("lightgbm"),
        "card": data.device.card,
        "rows": len(data),
        "problems": len(data.problems),
        "kernels": len(kept),
        "faulty_rows": int(data.faulty.sum()),
        "left_out_as_faulty": sorted(faulty - kept),
        **data.provenance,
    }
