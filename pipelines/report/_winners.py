"""A map of the fastest kernels over two of the problem's sizes."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tilepick.kernel import Kernel
from tilepick.models.dataset import Dataset
from tilepick.ops.op import Op
from tilepick.pipelines.report._html import Html, code, folded, note, table, tag
from tilepick.pipelines.report._plot import Axis, Plot

# Paul Tol's light scheme, then paler tones. All take dark text.
COLOURS = (
    *("#77aadd", "#ee8866", "#eedd88", "#44bb99", "#ffaabb", "#99ddff", "#bbcc33", "#aaaa00"),
    *("#c2a5cf", "#ccddaa", "#d9b38c"),
)
OTHER_COLOUR = "#dddddd"
_LISTED = 14


class Cell(NamedTuple):
    """The problems whose two sizes lie in [2 ** column, 2 ** (column + 1)), and likewise for the row."""

    column: int
    row: int
    problems: int
    kernel: Kernel
    efficiency: float  # the kernel's mean on those problems


def map_fields(op: Op) -> tuple[str, str]:
    """Name the size that changes from call to call, and one that belongs to the layer: for GEMM, m and n."""
    across = op.slice_fields[0]
    others = [name for name in (*op.group_fields, *op.problem.size_fields) if name != across]
    return across, next((name for name in others if name in op.free_fields), [*others, across][0])


def cells(data: Dataset) -> list[Cell]:
    """Group the problems of `data`, which holds one variant.

    A kernel that lacks a time on a problem scores 0 there.
    """
    columns = [data.op.problem.size_fields.index(name) for name in map_fields(data.op)]
    members: dict[tuple[int, int], list[int]] = {}
    for index in np.flatnonzero(~np.isnan(data.best_us)).tolist():
        column, row = (int(size).bit_length() - 1 for size in data.sizes[index, columns])
        members.setdefault((column, row), []).append(index)
    found = []
    for (column, row), problems in sorted(members.items()):
        total = np.zeros(len(data.kernels))
        for rows in map(data.rows_of, problems):
            total[data.kernel_index[rows]] += data.efficiency[rows]
        best = int(total.argmax())
        found.append(Cell(column, row, len(problems), data.kernels[best], total[best] / len(problems)))
    return found


def winners(data: Dataset) -> list[Html]:
    across, up = map_fields(data.op)
    # Where only winners were timed, a kernel's efficiency is 1 where it won and unknown elsewhere.
    merit = "share of wins" if data.winner_only.all() else "mean efficiency"
    parts = [
        note(
            f"Each cell holds the measured problems in one range of {across} and {up}. Its number is the "
            f"kernel with the best {merit} on them, and its colour that kernel's tile; rare and "
            "unknown tiles are grey."
        )
    ]
    # The vendor's library picks among kernels of its own, so over a whole cell it would beat any single one.
    single = np.array([not data.op.is_vendors(kernel) for kernel in data.kernels])
    mapped = data.with_rows(single[data.kernel_index])
    for variant, part in sorted(mapped.by_variant(), key=lambda pair: -len(pair[1].problems)):
        if found := cells(part):
            label = f"{part.op.problem.label(variant)}: {len(part.problems):,} problems"
            parts.append(folded(label, *_map(data.op, found, merit), shown=len(parts) == 1))
    return parts


def tile_sides(op: Op) -> list[str]:
    """Return the traits that give a tile its height and width."""
    return [name for name in op.assumed_traits if name.startswith("tile_")][:2]


def _tile(op: Op, kernel: Kernel) -> str | None:
    if not tile_sides(op) and op.declaration.config:
        return " ".join(str(kernel.traits.get(name)) for name in op.declaration.config[:2])
    sides = [kernel.traits.get(name) for name in tile_sides(op)]
    return "×".join(map(str, sides)) if sides and None not in sides else None


def _map(op: Op, found: list[Cell], merit: str) -> list[Html]:
    held = Counter(cell.kernel for cell in found)
    numbers = {kernel: number for number, (kernel, _) in enumerate(held.most_common(), 1)}
    tiles = Counter(tile for cell in found if (tile := _tile(op, cell.kernel)))
    by_tile = {tile: colour for (tile, _), colour in zip(tiles.most_common(), COLOURS, strict=False)}
    colours = {kernel: by_tile.get(_tile(op, kernel) or "", OTHER_COLOUR) for kernel in held}
    across, up = (
        Axis(name, 2, min(powers), max(powers) + 1)
        for name, powers in zip(
            map_fields(op), ([cell.column for cell in found], [cell.row for cell in found]), strict=True
        )
    )
    width, height = 92 + 36 * (across.high - across.low), 56 + 26 * (up.high - up.low)
    plot = Plot(across, up, width, height)
    marks = (_square(plot, cell, numbers[cell.kernel], colours[cell.kernel], merit) for cell in found)
    rows = [
        [
            tag("span", number, class_="chip", style=f"background:{colours[kernel]}"),
            code(kernel.name),
            _tile(op, kernel) or "",
            held[kernel],
        ]
        for kernel, number in numbers.items()
    ]
    header, rest = ["", "kernel", "tile", "cells"], rows[_LISTED:]
    legend = tag(
        "div",
        table(header, rows[:_LISTED], text_columns=2),
        folded(f"{len(rest)} more", table(header, rest, text_columns=2)) if rest else "",
    )
    return [
        tag("div", plot.draw(f"Winners over {across.label} and {up.label}", marks), legend, class_="pair")
    ]


def _square(plot: Plot, cell: Cell, number: int, colour: str, merit: str) -> Html:
    left, right = plot.x(2**cell.column), plot.x(2 ** (cell.column + 1))
    top, bottom = plot.y(2 ** (cell.row + 1)), plot.y(2**cell.row)
    return tag(
        "g",
        tag("title", f"{cell.kernel.name}\n{merit} {cell.efficiency:.1%}; problems: {cell.problems}"),
        tag("rect", x=left + 1, y=top + 1, width=right - left - 2, height=bottom - top - 2, fill=colour),
        tag("text", number, x=(left + right) / 2, y=(top + bottom) / 2 + 4, class_="cell"),
    )
