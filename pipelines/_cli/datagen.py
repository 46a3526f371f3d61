"""Commands that fill a data folder."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tilepick._op import get_op
from tilepick._presets import resolve_device
from tilepick.pipelines._cli import _options as options
from tilepick.pipelines._cli._output import print_json, progress_bar, say


def datagen(
    data: options.Data,
    op: options.OpName = "gemm",
    backend: options.Backend = None,
    dtype: options.Dtypes = None,
    layout: options.Layouts = None,
    shapes: options.Shapes = None,
    budget: options.Budget = None,
    jobs: options.Jobs = None,
    max_kernels: Annotated[
        int | None, typer.Option(min=1, help="Measure only a spread of each pool.")
    ] = None,
    warmup: Annotated[int, typer.Option(min=0, help="Untimed launches before each sample.")] = 1,
    repeat: Annotated[int, typer.Option(min=1, help="The most launches that one sample averages.")] = 10,
    cache: Annotated[str, typer.Option(help="cold, or warm to leave operands in the cache.")] = "cold",
    guided: Annotated[
        bool, typer.Option("--guided", help="Let a model choose which pairs to measure.")
    ] = False,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Build, verify and time kernels into a data folder. A second run resumes."""
    deadline = options.deadline_after(budget)
    from tilepick.datagen._guide import ModelGuide
    from tilepick.datagen._shapes import Request, problems_in
    from tilepick.datagen._sweep import SweepOptions, sweep
    from tilepick.kernels._backends import open_family
    from tilepick.kernels._family import Timing

    timing = Timing(cache, warmup, repeat)
    with closing(open_family(get_op(op), backend)) as family:
        variants = options.variants_from(family.op, family.device, dtype=dtype, layout=layout)
        problems = problems_in(
            shapes, [Request(family.op, variant, family.device, seed) for variant in variants]
        )
        say(f"{len(problems)} problems on {family.device.card}, as {family.device}")
        guide = ModelGuide.for_folder(data, family.op, family.device, cache, seed) if guided else None
        chosen = SweepOptions(timing, options.job_count(jobs), max_kernels, deadline, guide)
        with progress_bar() as progress:
            summary = sweep(family, data, problems, chosen, progress)
    if json:
        print_json(vars(summary))
        return
    counts = (
        ", ".join(f"{count} {status}" for status, count in summary.statuses.most_common()) or "no new rows"
    )
    print(f"Measured {summary.problems} problems in {summary.measure_seconds:.0f} s: {counts}")
    if summary.already_stored:
        print(f"{summary.already_stored} problems were already in {data}")
    if summary.out_of_time:
        print(f"{summary.out_of_time} problems did not fit the budget; run again to continue")
    for problem, why in summary.skipped.items():
        print(f"Skipped {problem}: {why}")


def import_(
    files: Annotated[list[Path], typer.Argument(help="Tables of measurements.")],
    data: options.Data,
    device: Annotated[str, typer.Option(help="What they were measured on: a preset or a description file.")],
    op: options.OpName = "gemm",
    dtype: options.Dtype = None,
    layout: options.Layout = None,
    json: options.Json = False,
) -> None:
    """Add measurements made elsewhere. --dtype and --layout apply where a file does not say."""
    from tilepick.datagen._import import import_files

    target = resolve_device(device)
    variant = options.one_variant(get_op(op), target, dtype=dtype, layout=layout)
    report = import_files(files, data, target, get_op(op), variant)
    if json:
        print_json([asdict(entry) for entry in report])
        return
    for entry in report:
        print(f"{entry.file} ({entry.format}): added {entry.added} rows")
        for line in [
            *(f"{count} rows not added: {why}" for why, count in entry.skipped.items()),
            *entry.notes,
        ]:
            print(f"  {line}")


COMMANDS = {"datagen": datagen, "import": import_}
