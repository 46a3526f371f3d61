"""The command that lists the problems in a shape set or a file."""

from typing import Annotated

import typer

from tilepick.datagen.spreadsheets import csv_text
from tilepick.devices.lookup import resolve_device
from tilepick.ops.lookup import open_op
from tilepick.ops.problem import table_of
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._fields import VariantFields
from tilepick.pipelines.cli._output import print_json
from tilepick.pipelines.cli._problems import ShapeOptions


def shapes(
    *,
    source: Annotated[
        str, typer.Argument(metavar="SET|FILE", help="Shape sets, as in llm,wide:50, or a file.")
    ],
    reading: ShapeOptions,
    op: options.OpName = "gemm",
    fields: VariantFields,
    device: Annotated[str, typer.Option(help="The device that samplers and --calls judge time by.")] = "h100",
    calls: Annotated[
        bool, typer.Option("--calls", help="Add each problem's calls and share of the time; largest first.")
    ] = False,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Print the distinct problems in a shape set or a file, as CSV."""
    from tilepick.datagen.shapes import time_shares

    operation, target = open_op(op), resolve_device(device)
    counts = reading.calls(source, fields, operation, target, seed)
    rows = table_of(counts)
    if calls:
        shares = time_shares(operation, target, counts)
        rows = [
            row | {"calls": counts[problem], "time_share": round(shares.get(problem, 0.0), 6)}
            for problem, row in zip(shares | counts, table_of(shares | counts), strict=True)
        ]
    if json:
        print_json(rows)
        return
    print(csv_text([rows[0], *(row.values() for row in rows)]), end="")


COMMANDS = {"shapes": shapes}
