"""The command that fills aiter's tuned GEMM tables."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilepick.devices.lookup import resolve_device
from tilepick.errors import InputError, unknown
from tilepick.integrations.aiter.families import FAMILIES, given_configs, installed_configs
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._output import print_json, print_table, say
from tilepick.pipelines.cli._problems import counts_in

if TYPE_CHECKING:
    from tilepick.integrations.aiter.fill import Filled
    from tilepick.integrations.aiter.table import Card


def aiter(
    *,
    shapes: Annotated[
        list[Path], typer.Option(help="A config.json, a log of aiter's, or an untuned table; repeatable.")
    ],
    device: Annotated[str, typer.Option(help="The card, such as mi300x or mi355x.")],
    out: Annotated[Path, typer.Option(help="The folder for the tables.")],
    tables: options.AiterTables = None,
    family: Annotated[
        list[str] | None,
        typer.Option(
            help=f"The table, where --shapes does not say; repeatable. One of: {', '.join(FAMILIES)}."
        ),
    ] = None,
    tp: Annotated[
        int | None, typer.Option(min=1, help="For a config.json: tensor-parallel ranks. Default: 1.")
    ] = None,
    tokens: Annotated[
        str | None,
        typer.Option(
            help="The M for each layer of a config.json or a log. Default: enough to serve 1 to 32768."
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Add predicted rows to aiter's tuned GEMM tables, for shapes that they lack. Needs no GPU."""
    from tilepick.integrations.aiter.candidates import device_of
    from tilepick.integrations.aiter.fill import fill
    from tilepick.integrations.aiter.table import Card
    from tilepick.integrations.aiter.wanted import wanted_in

    target = resolve_device(device)
    card = Card.of(target)
    if target.vendor != "amd" or not device_of(card):
        raise InputError(f"{target} is not an AMD card of a known architecture; give one such as mi300x")
    if not (configs := given_configs(tables) if tables else installed_configs()):
        raise InputError(
            "aiter is not installed here; give --tables the configs/ folder of the one that will run"
        )
    for name in family or ():
        if name not in FAMILIES:
            raise unknown("family", name, FAMILIES)
    families = [FAMILIES[name] for name in dict.fromkeys(family or ())]
    wanted = wanted_in(shapes, families, tp, counts_in("--tokens", tokens))
    say(f"learning {', '.join(each.name for each in wanted)} from {configs}")
    for each in wanted:
        if each.named_by_variable():
            say(f"{each.variable} is set, so the rows that it names come first")
    filled = fill(wanted, configs, card, out)
    if json:
        print_json({each.family.name: _as_json(each) for each in filled})
    else:
        _print(filled, card)


def _as_json(filled: Filled) -> dict[str, Any]:
    written = filled.written
    held_out = filled.held_out and filled.scored_on and filled.scored_on._asdict() | filled.held_out._asdict()
    return vars(written) | {
        "left": [
            {"m": key.m, "n": key.line.n, "k": key.line.k, "why": why} for key, why in written.left.items()
        ],
        "path": filled.path and str(filled.path),
        "variable": filled.family.variable,
        "held_out": held_out,
    }


def _print(filled: list[Filled], card: Card) -> None:
    from tilepick.integrations.aiter.report import NOT_RUN, left_lines, loading_lines

    print(f"Shapes on {card}, by what serves them")
    print_table(
        ["", "measured", "predicted", "aiter's default", "rows kept", "rows added"],
        (
            [each.family.name, w.measured, w.predicted, len(w.left), w.rows_kept, w.rows_added]
            for each in filled
            for w in [each.written]
        ),
    )
    for each in filled:
        for line in (*left_lines(each.written), *each.written.notes):
            print(f"{each.family.name}: {line}")
    _print_held_out([each for each in filled if each.held_out], card)
    if tables := [(each.family, each.path) for each in filled if each.path]:
        print("", NOT_RUN, *loading_lines(tables), sep="\n")


def _print_held_out(scored: list[Filled], card: Card) -> None:
    if not scored:
        return
    print("\nHow often the pick is the tuner's, on held-out layers of these tables")
    print_table(
        ["", "layers", "problems", "with a pick", "kernel", "and splitK", "nearest shape's kernel"],
        (
            [each.family.name, *score[:2], *(f"{share:.1%}" for share in score[2:])]
            for each in scored
            if (score := each.held_out)
        ),
    )
    for each in scored:
        if each.scored_on != card:
            print(f"{each.family.name}: the card has no rows, so this is for {each.scored_on}; expect less")


COMMANDS = {"aiter": aiter}
