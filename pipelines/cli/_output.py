"""Results go to stdout and progress to stderr."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.progress import Progress

    from tilepick.datagen.sweep.run import SweepSummary


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """Print a plain table that never wraps, so that long kernel names can be copied. Numbers align right."""
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows) if row]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = enumerate(zip(line, widths, strict=True))
        print(
            "  ".join(c.ljust(w) if index < text_columns else c.rjust(w) for index, (c, w) in cells).rstrip()
        )


def print_nested(result: Mapping[str, Any], indent: str = "") -> None:
    for name, value in result.items():
        if isinstance(value, Mapping):
            print(f"{indent}{printable(name)}:")
            print_nested(value, indent + "  ")
        else:
            text = f"{value:.5g}" if isinstance(value, float) else str(value)
            print(f"{indent}{printable(name)}: {printable(text)}")


def printable(text: str) -> str:
    """Escape text from a file, so that it cannot steer the terminal."""
    return text if text.isprintable() else ascii(text)


def progress_bar() -> Progress:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("left"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        refresh_per_second=2,
    )


def print_scores(scores: dict[str, Any]) -> None:
    """Prints `Comparison.to_json()`."""
    if scores["slices"]:
        _print_efficiency(scores)
    if "agreement" in scores:
        _print_agreement(scores["agreement"], scores["basis"])


def _print_agreement(methods: dict[str, Any], basis: str) -> None:
    ours = next(iter(methods.values()))
    print(f"Agreement with the tuner on {ours['all']['problems']} problems ({basis})")
    print("Only their winners were timed, so the efficiency of another pick is unknown.")
    print_table(
        ["", *(f"{label} ({part['problems']})" for label, part in ours.items()), "top-5", "no pick"],
        (
            [
                name,
                *(f"{part['top1']:.2%}" for part in parts.values()),
                f"{parts['all']['top5']:.2%}",
                parts["all"]["no_pick"],
            ]
            for name, parts in methods.items()
        ),
    )


def _print_efficiency(scores: dict[str, Any]) -> None:
    methods, slices = scores["methods"], scores["slices"]
    ours = next(iter(methods))
    print(f"Efficiency on {methods[ours]['problems']} problems ({scores['basis']})")
    shares = {"mean": "mean", "p10": "P10", "worst": "worst", "top1": "top-1", "top5": "top-5"}
    if any(score["unmeasured"] for score in methods.values()):
        shares["mean_among_measured"] = "mean among measured"
    print_table(
        ["", *shares.values(), "failed", "unmeasured"],
        (
            [name, *(f"{s[key]:.2%}" for key in shares), s["failed"], s["unmeasured"]]
            for name, s in methods.items()
        ),
    )
    print("\nMean by slice")
    print_table(
        ["", "problems", *methods, f"P10 of {ours}", f"worst of {ours}"],
        (
            [
                label,
                s["problems"],
                *(f"{slices[m][label]['mean']:.2%}" for m in methods),
                f"{s['p10']:.2%}",
                f"{s['worst']:.2%}",
            ]
            for label, s in slices[ours].items()
        ),
    )
    for rows, error in scores["time_error"].items():
        if error:
            print(f"Error of predicted time, {rows}: median {error['median']:.1%}, P90 {error['p90']:.1%}")


def print_incidents(summary: SweepSummary) -> None:
    if len(summary.workers) > 1:
        print(
            "Problems: " + ", ".join(f"{count} on {name}" for name, count in sorted(summary.workers.items()))
        )
    for name, why in summary.left_out.items():
        print(f"Went on without {name}: {printable(why)}")
    for kernel, why in summary.set_aside.items():
        print(f"Set aside {kernel} for this run: {printable(why)}")
    for why, count in summary.suspect.items():
        print(f"{count} rows are suspect: {why}")
