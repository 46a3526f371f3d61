"""The command that verifies and times kernels on problems that the user names."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tilepick.errors import InputError
from tilepick.ops.lookup import open_op
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._bench_table import print_bench
from tilepick.pipelines.cli._fields import ProblemFields, Sizes
from tilepick.pipelines.cli._groups import given
from tilepick.pipelines.cli._output import print_json, progress_bar
from tilepick.pipelines.cli._problems import ShapeOptions, Shapes
from tilepick.pipelines.cli._runners import Cache, DeviceOptions, Repeat, Warmup


def bench(
    *,
    sizes: Sizes = None,
    op: options.OpName = "gemm",
    shapes: Shapes = None,
    reading: ShapeOptions,
    fields: ProblemFields,
    where: DeviceOptions,
    kernel: Annotated[
        list[str] | None, typer.Option(help="Run this kernel, not the pool; repeatable.")
    ] = None,
    trait: Annotated[
        list[str] | None,
        typer.Option(help="Vary the pick, or each --kernel, as in tile_m=64,128; repeatable."),
    ] = None,
    max_kernels: Annotated[int | None, typer.Option(min=1, help="Run only a spread of the pool.")] = None,
    warmup: Warmup = None,
    repeat: Repeat = None,
    cache: Cache = None,
    model: Annotated[Path | None, typer.Option(help="A model folder. Default: the device's.")] = None,
    device: Annotated[str | None, typer.Option(help="For CK: the GPU that runs it, such as mi300x.")] = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Verify and time kernels on a problem or a shape set, a row a kernel. Exit 1 if one fails."""
    if bool(sizes or (fields.given and not shapes)) == bool(shapes):
        raise InputError("give one of: a problem's sizes, or --shapes")
    options.refuse("without the ck backend", device=None if where.with_ck else device)
    operation = open_op(op)
    fields = where.with_defaults(operation, fields)
    if shapes:
        options.refuse("to --shapes", **fields.sizes(operation))
        fields.check(operation)
    else:
        # An op's size may be called tokens.
        own = {
            name: str(text) for name, text in given(reading).items() if name in operation.problem.size_fields
        }
        options.refuse("without --shapes", **{n: text for n, text in given(reading).items() if n not in own})
        fields = ProblemFields({**fields.given, **own})
        one = fields.problem_sizes(operation, sizes)
    from tilepick.pipelines.bench import bench_kernels
    from tilepick.pipelines.candidates import Choice

    timing = replace(where.timing(cache, warmup, repeat), seed=seed)
    choice = Choice(kernel or (), trait or (), max_kernels)
    with where.open_device(operation, device) as runner:
        if shapes:
            chosen = reading.to_measure(shapes, fields, runner, seed, swept=False)
        else:
            chosen = [operation.make(one, v) for v in fields.variants(operation, runner.device)]
        with progress_bar() as progress:
            result = bench_kernels(runner, chosen, choice, model, timing, where.job_count, progress)
    print_json(result) if json else print_bench(result)
    if not result["passed"]:
        raise typer.Exit(1)


COMMANDS = {"bench": bench}
