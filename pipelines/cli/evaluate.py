"""The command that scores a model."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tilepick.devices.discovery import host_gpu
from tilepick.errors import InputError
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._fields import VariantFields
from tilepick.pipelines.cli._groups import given
from tilepick.pipelines.cli._output import print_json, print_scores, progress_bar, say
from tilepick.pipelines.cli._problems import ShapeOptions, Shapes
from tilepick.pipelines.cli._runners import RunnerOptions
from tilepick.selection.model_folder import ModelFolder


def evaluate(
    *,
    model: options.Model,
    data: Annotated[Path | None, typer.Option(help="Score on the timings in this folder.")] = None,
    live: Annotated[
        bool,
        typer.Option("--live", help="Run the whole pool on new problems, here; for CK, the model's kernels."),
    ] = False,
    op: Annotated[
        str | None, typer.Option(help="For --live on an op of your own: the file that declares it.")
    ] = None,
    problems: Annotated[int, typer.Option(min=1, help="How many problems --live samples.")] = 200,
    keep: Annotated[
        Path | None, typer.Option(help="A data folder for the timings that --live makes.")
    ] = None,
    shapes: Shapes = None,
    reading: ShapeOptions,
    fields: VariantFields,
    budget: options.Budget = None,
    device: Annotated[
        str | None, typer.Option(help="Which device, if the data has several; or the one that runs CK.")
    ] = None,
    ck_recipe: options.CkRecipe = False,
    where: RunnerOptions,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Score a model on problems that it has not seen. With --live, exit 1 if a pick fails."""
    if live == (data is not None):
        raise InputError("give either --data DIR or --live")
    if live and ck_recipe:
        raise InputError("--ck-recipe needs training data; use it with --data")
    if data:
        options.refuse("without --live", op=op, shapes=shapes, keep=keep, budget=budget)
        options.refuse("without --live", **given(reading, fields, replace(where, jobs=None)))
    deadline, folder = options.deadline_after(budget), ModelFolder(model)
    from tilepick.datagen.store.load import load_dataset
    from tilepick.datagen.sweep.run import SweepOptions
    from tilepick.models.ranker import load_pool
    from tilepick.pipelines.evaluate import (
        evaluate_live,
        evaluate_stored,
        op_to_measure,
        trained_cache,
        unseen_problems,
    )

    cache = trained_cache(folder)
    if data:
        scores = evaluate_stored(folder, load_dataset(data, device, cache), ck_recipe, say).to_json()
    else:
        operation = op_to_measure(folder, op)
        variants = fields.variants_among(folder)
        unseen = unseen_problems(
            folder, variants, shapes, problems, seed, reading.settings(fields), operation
        )
        pool = [kernel for variant in variants for kernel in load_pool(folder, variant)]
        where = where.suited_to(folder.op, pool, folder.device.vendor)
        if where.with_ck:
            # Building CK's whole list takes hours.
            only = [kernel.name for kernel in pool]
            opened = where.open(operation, device or host_gpu() or folder.device, deadline, only)
        else:
            options.refuse("to --live without CK", device=device)
            opened = where.open(operation)
        chosen = SweepOptions(where.timing(cache), where.job_count, deadline=deadline)
        with opened as runner, tempfile.TemporaryDirectory() as scratch:
            if not runner.device.same_chip(folder.device):
                say(f"warning: the model was trained on {folder.device}, not {runner.device}")
            with progress_bar() as progress:
                scores = evaluate_live(
                    folder, runner, unseen, keep or Path(scratch), chosen, progress
                ).to_json()
    print_json(scores) if json else print_scores(scores)
    if live and next(iter(scores["methods"].values()))["failed"]:
        raise typer.Exit(1)


COMMANDS = {"evaluate": evaluate}
