"""How often `tilepick aiter` names the kernel of aiter's tuner, on layers that it has not seen.

Each (N, K) is held out on all cards at once, in five folds, and M is thinned to half-octaves. Features and
settings were chosen by the scores of layers with an even checksum, so those with an odd one are also scored
apart.
"""

from pathlib import Path
from typing import Annotated, Any

import typer

from tilepick.errors import unknown
from tilepick.integrations.aiter.families import FAMILIES, given_configs
from tilepick.integrations.aiter.held_out import agreement, checksum, folds_of, outcomes_of
from tilepick.integrations.aiter.learner import lessons_in
from tilepick.integrations.aiter.table import Card, read_table


def run(
    *,
    tables: Annotated[Path, typer.Option(help="aiter's configs/ folder.")],
    family: Annotated[str | None, typer.Option(help="One table to score. Default: all.")] = None,
) -> dict[str, Any]:
    if family and family not in FAMILIES:
        raise unknown("family", family, FAMILIES)
    configs, scores = given_configs(tables), {}
    for each in [FAMILIES[family]] if family else FAMILIES.values():
        table = read_table(each, each.shipped(configs), Card("gfx942", 304))
        wins = lessons_in(table)
        outcomes = [outcome for fold in folds_of(wins) for outcome in outcomes_of(table, wins, fold)]
        for card in sorted({win.key.line.card for win in wins}):
            own = [outcome for outcome in outcomes if outcome.win.key.line.card == card]
            odd = [outcome for outcome in own if checksum(outcome.win.key.line.layer) % 2]
            parts = {"all layers": own, "layers that guided no choice": odd}
            scores[f"{each.name} on {card}"] = {
                label: agreement(part)._asdict() for label, part in parts.items() if part
            }
    return scores
