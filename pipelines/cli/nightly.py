"""Commands that keep a model fresh with nobody watching."""

import random
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from tilepick.errors import InputError
from tilepick.ops.lookup import is_op_file, open_op
from tilepick.ops.problem import Problem
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._fields import VariantFields
from tilepick.pipelines.cli._groups import given
from tilepick.pipelines.cli._output import print_incidents, print_json, progress_bar, say
from tilepick.pipelines.cli._problems import ShapeOptions, Shapes
from tilepick.pipelines.cli._runners import Cache, RunnerOptions

# 1 is what Python exits with on a bug, and 2 means an error in every command.
_EXIT_CODES = {"promoted": 0, "rejected": 3, "undecided": 4, "busy": 5}
_BUDGET, _NEW_PROBLEMS, _RETIMED, _SEEDS = "1h", 500, 10, 2**31

Out = Annotated[Path, typer.Option("--out", help="The folder of nightly runs. OUT/current is the model.")]


def nightly(
    *,
    data: options.Data,
    out: Out,
    op: Annotated[
        str | None,
        typer.Option(help="gemm, fmha or an op file. Default: gemm; with --no-measure, the data's."),
    ] = None,
    shapes: Shapes = None,
    reading: ShapeOptions,
    fields: VariantFields,
    new: Annotated[
        int | None,
        typer.Option(
            min=0, max=1_000_000, help=f"Problems to sample beside --shapes. Default: {_NEW_PROBLEMS}."
        ),
    ] = None,
    retime: Annotated[
        int | None,
        typer.Option(
            min=0, help=f"Stored problems to time again, to find slower kernels. Default: {_RETIMED}."
        ),
    ] = None,
    budget: Annotated[
        str | None, typer.Option(help=f"Stop measuring after this long. Default: {_BUDGET}.")
    ] = None,
    max_kernels: Annotated[
        int | None, typer.Option(min=1, help="Measure only a spread of each pool.")
    ] = None,
    guided: Annotated[bool, typer.Option("--guided", help="Let a model choose what to measure.")] = False,
    cache: Cache = None,
    where: RunnerOptions,
    measure: Annotated[bool, typer.Option(help="Measure first, or use the data as it is.")] = True,
    device: Annotated[
        str | None,
        typer.Option(
            help="With --no-measure: which device, if the data has several. Or the one that runs CK."
        ),
    ] = None,
    vendor: options.Vendor = True,
    min_problems: Annotated[int, typer.Option(min=1, help="The fewest held-out problems to judge by.")] = 20,
    tolerance: Annotated[float, typer.Option(help="Mean efficiency that may be lost, as in 0.002.")] = 0.0,
    keep: Annotated[int, typer.Option(min=1, help="How many runs to keep.")] = 14,
    seed: Annotated[
        int | None, typer.Option(min=0, max=_SEEDS - 1, help="Default: a new one each run.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Measure, train, report, and promote the model if it is no worse. Exit 3 if it is worse."""
    deadline = options.deadline_after(_BUDGET if budget is None else budget)
    for_measuring = (
        guided or None,
        shapes,
        new,
        retime,
        budget,
        max_kernels,
        *given(reading, fields, where).values(),
    )
    if not measure and any(value is not None for value in for_measuring):
        raise InputError(
            "--no-measure uses the data as it is; leave out the options that say what to measure"
        )
    if measure and device and not where.with_ck:
        raise InputError("--device chooses among stored devices; use it with --no-measure")
    if not 0 <= tolerance <= 1:
        raise InputError(f"--tolerance is {tolerance}; give a share from 0 to 1, as in 0.002")
    if out.resolve().is_relative_to(data.resolve()):
        raise InputError("a data folder holds only parquet files; put --out outside --data")
    # An op that a table declared has a name and no file.
    by_name = not measure and op and not is_op_file(op)
    operation = open_op("gemm" if by_name else op or "gemm")
    fields.check(operation)
    fields = where.with_defaults(operation, fields)
    from tilepick.datagen.store.load import load_dataset
    from tilepick.datagen.sweep.guide import guide_for
    from tilepick.datagen.sweep.run import SweepOptions
    from tilepick.pipelines.gate import Gate
    from tilepick.pipelines.nightly.folder import BusyError, NightlyFolder
    from tilepick.pipelines.nightly.night import Night

    night = Night(NightlyFolder(out), random.SystemRandom().randrange(_SEEDS) if seed is None else seed)
    summary, timing = night.summary, where.timing(cache)
    named: set[Problem] = set()
    swept = None
    try:
        with night.running(keep):
            if measure:
                with where.open(operation, device, deadline) as runner:
                    night.check_fits(runner.op, runner.device)
                    calls = reading.calls_to_measure(shapes, fields, runner, summary.seed)
                    problems, named = list(calls), set(calls) if shapes else set()
                    usual = _NEW_PROBLEMS if operation.shape_sets else 0
                    if count := usual if new is None else new:
                        problems += ShapeOptions().to_measure(f"wide:{count}", fields, runner, summary.seed)
                    guide = guide_for(runner, data, timing.cache, summary.seed) if guided else None
                    chosen = SweepOptions(timing, where.job_count, max_kernels, deadline, guide, calls=calls)
                    count = _RETIMED if retime is None else retime
                    with progress_bar() as progress:
                        swept = night.measure(runner, data, problems, chosen, count, progress, say)
                    device = runner.device.name
            stored = load_dataset(data, device, timing.cache if measure else cache)
            if op and stored.op.name != (op if by_name else operation.name):
                raise InputError(f"{data} holds timings of {stored.op.name}, and --op is {op}; check both")
            # Only its file knows which configurations a declared op still has.
            stored = replace(stored, op=operation) if operation.file else stored
            night.decide(stored, data, named, Gate(tolerance), min_problems, vendor, say)
    except BusyError as error:
        summary.outcome, summary.reason = "busy", str(error)
    if json:
        print_json(asdict(summary))
    else:
        print(f"{summary.outcome.capitalize()}: {summary.reason}")
        if swept:
            print_incidents(swept)
        if summary.machine_ratio:
            print(f"Most kernels take {summary.machine_ratio:.2f}× as long: check the machine and its driver")
        for entry in summary.slower or ():
            print("Slower: {kernel} takes {ratio:.2f}× as long, on {problems} problems".format(**entry))
        for name in summary.damaged or ():
            print(f"Damaged and set aside: {name}")
        for label, path in (("Current model", summary.current), ("Report", summary.report)):
            if path:
                print(f"{label}: {path}")
    raise typer.Exit(_EXIT_CODES[summary.outcome])


def rollback(out: Out, json: options.Json = False) -> None:
    """Go back to the model that the current nightly one replaced."""
    from tilepick.pipelines.nightly.folder import NightlyFolder

    folder = NightlyFolder(out)
    if not folder.link.is_symlink():
        raise InputError(f"{out} has no current model; give the --out of `tilepick nightly`")
    with folder.locked():
        model = folder.roll_back()
    print_json({"current": str(model)}) if json else print(f"Current model: {model}")


COMMANDS = {"nightly": nightly, "rollback": rollback}
