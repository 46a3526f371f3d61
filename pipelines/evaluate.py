"""Scores a model on problems that it has not seen: stored ones, or ones measured on the spot."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress

from tilepick.datagen.shapes import ShapeRequest, problems_in
from tilepick.datagen.store.load import load_dataset
from tilepick.datagen.sweep.run import SweepOptions, sweep
from tilepick.datagen.workloads import WorkloadSettings
from tilepick.errors import InputError
from tilepick.features.matrix import Array
from tilepick.kernels.runner import Runner
from tilepick.models.dataset import Dataset
from tilepick.models.ranker import load_pool, trained_groups
from tilepick.models.scoring import ck_recipe
from tilepick.models.scoring.splits import groups
from tilepick.models.training.fit import Settings
from tilepick.models.training.vendor import vendor_rows
from tilepick.ops.lookup import open_op
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant
from tilepick.pipelines.comparison import Comparison
from tilepick.pipelines.retired import warn_of_retired
from tilepick.pipelines.train import Say, TrainingOptions, score_held_out
from tilepick.selection.model_folder import MANIFEST, ModelFolder
from tilepick.selection.overrides import Overrides
from tilepick.selection.selector import TreeSelector


def trained_cache(model: ModelFolder) -> str | None:
    """Return the cache mode to score a model in, where it is not the usual one."""
    return "warm" if model.manifest.get("provenance", {}).get("cache") == ["warm"] else None


def unseen_mask(model: ModelFolder, data: Dataset) -> Array:
    """Say for each problem whether its group, or for a lone winner the problem itself, is unseen."""
    if model.op != data.op:
        raise InputError(f"{model.path} is a {model.op.name} model and the data is {data.op.name}")
    seen = trained_groups(model)
    unseen = np.array([group not in seen for group in groups(data)])
    for variant in model.variants if data.winner_only.any() else ():
        measured = TreeSelector(model, variant, "model", Overrides()).measured
        unseen |= data.winner_only & np.array(
            [p.variant == variant and p.sizes not in measured for p in data.problems]
        )
    return unseen


def evaluate_stored(model: ModelFolder, data: Dataset, with_ck_recipe: bool, say: Say) -> Comparison:
    """Score a model on stored problems that it has not seen, or else its recipe on held-out ones."""
    with model.reading("model.json"):
        if not model.manifest.get("training", {}).get("vendor", True) and not vendor_rows(data).all():
            data = data.with_rows(~vendor_rows(data))
    unseen = unseen_mask(model, data)
    if not model.device.same_chip(data.device):
        say(f"warning: the model was trained on {model.device} and the data is from {data.device}")
    if not (unseen & ~np.isnan(data.best_us)).any():
        say("the model has seen every problem here, so it is trained again with some held out")
        with model.reading("model.json"):
            training = model.manifest["training"]
            same = TrainingOptions(
                Settings(**training["settings"]),
                training["tuned"],
                training["max_kernels"],
                baseline=training.get("baseline"),
            )
        if comparison := score_held_out(data, same, with_ck_recipe, say):
            return comparison
        raise InputError(
            "the data has too few problems to hold any out; measure more with `tilepick datagen`"
        )
    if with_ck_recipe and unseen.all():
        raise InputError("CK's recipe needs the model's training data; pass a folder that holds it too")
    others = {ck_recipe.NAME: ck_recipe.fit_ck_recipe(data.with_problems(~unseen))} if with_ck_recipe else {}
    comparison = Comparison(data.op, "stored problems that the model has not seen")
    comparison.add(model.path, data.with_problems(unseen), others)
    return comparison


def op_to_measure(model: ModelFolder, text: str | None) -> Op:
    """Open a model's op with its code.

    A model never holds the code of a declared op, so that must be named again.
    """
    if text is None and not model.op.sources:
        raise InputError(f"to measure {model.op.name}, give --op the file that declares it")
    op = open_op(text or model.op.name)
    if op != model.op:
        raise InputError(f"{model.path} is a model of {model.op.name}, and --op is {op.name}; check both")
    return op


def unseen_problems(
    model: ModelFolder,
    variants: Sequence[Variant],
    shapes: str | None,
    count: int,
    seed: int,
    settings: WorkloadSettings | None = None,
    op: Op | None = None,
) -> list[Problem]:
    """Return the unseen problems in `shapes`, or else `count` new ones shared evenly among the variants.

    They are problems of `op`, which has the samplers that a model does not keep.
    """
    seen, each = trained_groups(model), -(-count // len(variants))
    for variant in variants:
        model.require(variant)
    # Far from the seeds that people pass to datagen.
    requests = [ShapeRequest(op or model.op, variant, model.device, seed + (1 << 32)) for variant in variants]
    problems: list[Problem] = []
    for group in [requests] if shapes else [[request] for request in requests]:
        fresh = (
            problem
            for problem in problems_in(shapes or f"wide:{5 * each + 20}", group, settings)
            if tuple(getattr(problem, name) for name in model.op.group_fields) not in seen
        )
        problems += fresh if shapes else islice(fresh, each)
    if not problems:
        raise InputError("the model was trained on all of those problems; choose other --shapes")
    return list(dict.fromkeys(problems))


def evaluate_live(
    model: ModelFolder,
    runner: Runner,
    problems: Sequence[Problem],
    folder: Path,
    options: SweepOptions,
    progress: Progress,
) -> Comparison:
    """Verify and time every candidate on each problem into `folder`, and score the picks."""
    variants = sorted({problem.variant for problem in problems})
    for variant in variants:
        offered = {kernel.name for kernel in runner.pool(variant)}
        if not any(kernel.name in offered for kernel in load_pool(model, variant)):
            raise InputError(
                f"none of the model's {runner.op.problem.label(variant)} kernels runs on {runner.device} "
                "with this backend; score it on stored timings with --data"
            )
    warn_of_retired(model, variants)
    swept = sweep(runner, folder, problems, options, progress)
    if not (swept.statuses or swept.already_stored):
        why = next(iter(swept.skipped.values()), None)
        raise InputError(
            f"no problem was measured, as {why}; choose other --shapes"
            if why and not swept.out_of_time
            else "no problem was measured in the time; raise --budget, which building counts against"
        )
    data = load_dataset(folder, runner.device.name, options.timing.cache)
    wanted = set(map(str, problems))
    comparison = Comparison(model.op, f"unseen problems, measured live on {runner.device.card}")
    comparison.add(
        model.path, data.with_problems(np.array([str(problem) in wanted for problem in data.problems]))
    )
    return comparison


def unseen_scores(model: ModelFolder, data: Dataset, say: Say) -> dict[str, Any] | None:
    """Return scores on unseen problems, since a model recites the winners of those that it has seen."""
    if (unseen_mask(model, data) & ~np.isnan(data.best_us)).any():
        return evaluate_stored(model, data, with_ck_recipe=False, say=say).to_json()
    if not model.device.same_chip(data.device):
        raise InputError(
            f"the model's scores are for {model.device}, and the data from {data.device} has no problem "
            "that is new to it; train a model on this data, or measure other shapes"
        )
    if not (stored := model.manifest.get("scores")):
        return None
    # The manifest's checksum does not cover its scores.
    with model.reading(MANIFEST):
        scores = {name: stored[name] for name in ("basis", "methods", "slices", "time_error", "worst")}
        scores |= {"agreement": stored["agreement"]} if "agreement" in stored else {}
    return scores | {"basis": f"{scores['basis']}, when the model was trained"}
