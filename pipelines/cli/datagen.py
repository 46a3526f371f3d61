"""The command that measures kernels into a data folder."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tilepick.errors import last_words
from tilepick.ops.lookup import open_op
from tilepick.pipelines.cli import _ck as ck
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._fields import VariantFields
from tilepick.pipelines.cli._output import print_incidents, print_json, printable, progress_bar, say
from tilepick.pipelines.cli._problems import ShapeOptions, Shapes
from tilepick.pipelines.cli._runners import Cache, Repeat, RunnerOptions, Warmup

if TYPE_CHECKING:
    from tilepick.datagen.sweep.run import SweepSummary

_LONGEST_REASON = 300


def datagen(
    *,
    data: Annotated[Path, typer.Option("--data", "--output_dir", help="The data folder.")],
    op: options.OpName = "gemm",
    shapes: Shapes = None,
    reading: ShapeOptions,
    fields: VariantFields,
    budget: options.Budget = None,
    max_kernels: Annotated[
        int | None,
        typer.Option("--max-kernels", "--max_kernels", min=1, help="Measure only a spread of each pool."),
    ] = None,
    warmup: Warmup = None,
    repeat: Repeat = None,
    cache: Cache = None,
    guided: Annotated[
        bool,
        typer.Option(
            "--guided",
            help="Let a model choose what to measure and, for an op file or CK, to build.",
        ),
    ] = False,
    shard: Annotated[
        str | None, typer.Option(help="I/N: measure only share I of the problems, from 0 to N-1.")
    ] = None,
    where: RunnerOptions,
    device: ck.Device = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Build, verify and time kernels into a data folder. A second run resumes. Exit 1 if none works."""
    deadline, operation = options.deadline_after(budget), open_op(op)
    fields.check(operation)
    from tilepick.datagen.sweep.guide import guide_for
    from tilepick.datagen.sweep.run import SweepOptions, sweep
    from tilepick.datagen.sweep.shards import parse_shard

    part = None if shard is None else parse_shard(shard)
    timing = where.timing(cache, warmup, repeat)
    with where.open(operation, device, deadline) as runner:
        calls = reading.calls_to_measure(shapes, where.with_defaults(operation, fields), runner, seed)
        problems = list(calls) if part is None else part.share_of(calls)
        say(f"{len(problems)} problems on {runner.device.card}, as {runner.device}")
        guide = guide_for(runner, data, timing.cache, seed) if guided else None
        chosen = SweepOptions(timing, where.job_count, max_kernels, deadline, guide, calls=calls)
        with progress_bar() as progress:
            summary = sweep(runner, data, problems, chosen, progress)
    if json:
        print_json(vars(summary))
    else:
        _print(summary, data)
    if summary.failure:
        say(f"tilepick: {printable(summary.failure)}")
        raise typer.Exit(1)


def _print(summary: "SweepSummary", data: Path) -> None:
    counts = (
        ", ".join(f"{count} {status}" for status, count in summary.statuses.most_common()) or "no new rows"
    )
    print(f"Measured {summary.problems} problems in {summary.measure_seconds:.0f} s: {counts}")
    for status, (kernel, why) in summary.first_failures.items():
        print(printable(f"First {status}: {kernel}: {last_words(why or '', _LONGEST_REASON)}"))
    if summary.already_stored:
        print(f"{summary.already_stored} problems were already in {data}")
    if summary.due_again:
        print(f"{summary.due_again} stored problems were due again: their rows are stale or suspect")
    if summary.out_of_time:
        print(f"{summary.out_of_time} problems did not fit the budget; run again to continue")
    for problem, why in summary.skipped.items():
        print(f"Skipped {problem}: {why}")
    print_incidents(summary)


COMMANDS = {"datagen": datagen}
