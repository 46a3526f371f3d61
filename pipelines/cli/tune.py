"""The one command for a new card or a new workload."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tilepick.devices.presets import slug
from tilepick.home import home
from tilepick.ops.lookup import open_op
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._fields import VariantFields
from tilepick.pipelines.cli._output import print_json, progress_bar, say
from tilepick.pipelines.cli._problems import ShapeOptions, Shapes
from tilepick.pipelines.cli._runners import RunnerOptions


def tune(
    *,
    op: options.OpName = "gemm",
    budget: Annotated[str, typer.Option(help="How long to measure, as in 90s or 5m.")] = "60s",
    shapes: Shapes = None,
    reading: ShapeOptions,
    fields: VariantFields,
    out: Annotated[
        Path | None, typer.Option(help="The folder for timings and models. Default: one in tilepick's home.")
    ] = None,
    where: RunnerOptions,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Measure, train and check live. The model becomes this device's default if its picks are faster."""
    seconds, operation = options.seconds_in(budget), open_op(op)
    assert seconds
    fields.check(operation)
    from tilepick.datagen.sweep.run import SweepOptions
    from tilepick.pipelines.tune.run import Tuning

    fields = where.with_defaults(operation, fields)
    with where.open(operation) as runner, progress_bar() as progress:
        variants = fields.variants(operation, runner.device, swept=True)
        calls = {}
        if shapes or "wide" not in operation.shape_sets:
            calls = {p: max(n, 1) for p, n in reading.calls_to_measure(shapes, fields, runner, seed).items()}
            variants = sorted({problem.variant for problem in calls})
        else:
            options.refuse("without --shapes", **asdict(reading))
        folder = out or home() / "tuned" / f"{slug(runner.device.name)}-{operation.name}"
        chosen = SweepOptions(where.timing(None), where.job_count, calls=calls)
        tuned = Tuning(runner, variants, folder, chosen, seed, progress).run(seconds, say)
    if json:
        paths = {"started_from": tuned.started_from, "model": tuned.model, "data": folder / "data"}
        print_json(asdict(tuned) | {name: path and str(path) for name, path in paths.items()})
        return
    race = tuned.race
    print(f"Measured {tuned.problems} problems into {folder / 'data'}")
    if race.workload_speedup:
        print(f"On {race.workload_problems} of yours, the new picks are {race.workload_speedup:.3f}× as fast")
    if race.speedup:
        print(f"On {race.new_problems} unseen problems, the new picks are {race.speedup:.3f}× as fast")
    if race.failed:
        print(f"{race.failed} of the new picks failed")
    print(
        f"Installed {tuned.model}"
        if tuned.model
        else "Kept the current picks. Another run adds to these timings."
    )


COMMANDS = {"tune": tune}
