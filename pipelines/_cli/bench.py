"""The benchmark command."""

from pathlib import Path
from typing import Annotated

import typer

from tilepick.pipelines._benchmarks import Inputs, run_suite
from tilepick.pipelines._cli import _options as options
from tilepick.pipelines._cli._output import print_json, print_nested


def bench(
    suite: Annotated[str, typer.Option(help="One of tilepick's own benchmarks; see docs/benchmarks.md.")],
    data: Annotated[Path | None, typer.Option(help="Measurements, for a suite that trains.")] = None,
    model: Annotated[Path | None, typer.Option(help="A model folder. Default: the device's.")] = None,
    device: options.DeviceName = None,
    problems: Annotated[int | None, typer.Option(min=1, help="How many problems a suite uses.")] = None,
    jobs: options.Jobs = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Run a benchmark."""
    result = run_suite(suite, Inputs(data, model, device, problems, options.job_count(jobs), seed))
    print_json(result) if json else print_nested(result)


COMMANDS = {"bench": bench}
