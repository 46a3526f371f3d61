"""A page about the kernels that the Triton tuner has met: which configuration wins at which size."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from tilepick.errors import InputError
from tilepick.integrations.tuner.identity import label_of
from tilepick.integrations.tuner.records import Record
from tilepick.integrations.tuner.status import KernelStatus, kernel_statuses
from tilepick.pipelines.report._html import Html, code, folded, note, table, tag
from tilepick.pipelines.report._page import write_page
from tilepick.pipelines.report._plot import Axis, Plot
from tilepick.pipelines.report._winners import COLOURS, OTHER_COLOUR

_ABOUT = (
    "Each disc is a problem that was raced, with the number and the time of its winner. A line rises from "
    "it to the time of the configuration that Triton would have kept."
)


def write_tuned_report(out: Path) -> int:
    """Returns how many kernels the page shows."""
    kernels = [kernel for kernel in kernel_statuses() if any(x.pick in x.times for x in kernel.records)]
    if not kernels:
        raise InputError("no Triton kernel has been timed; use `tilepick run`, or give --model and --data")
    write_page(out, "Triton kernels", [note(_ABOUT), *map(_section, kernels)])
    return len(kernels)


def _section(kernel: KernelStatus) -> Html:
    raced = [record for record in kernel.records if record.pick in record.times]
    wins = Counter(record.pick for record in raced)
    numbers = {name: number for number, (name, _) in enumerate(wins.most_common(), 1)}
    colours = dict.fromkeys(wins, OTHER_COLOUR) | dict(zip(numbers, COLOURS, strict=False))
    chips = {
        name: tag("span", numbers[name], class_="chip", style=f"background:{colours[name]}") for name in wins
    }
    legend = table(
        ["", "configuration", "wins"], ([chips[x], code(label_of(x)), wins[x]] for x in numbers), 2
    )
    size, shown = _widest(raced), list(kernel.telling_sizes())
    rows = (
        [chips[x.pick], *(x.problem.point.sizes.get(name, "") for name in shown), f"{x.times[x.pick]:.1f}"]
        for x in sorted(raced, key=lambda x: x.problem.point.sizes.get(size, 1))
    )
    gain = f" It gains {kernel.gain:.2f}× over what Triton would have kept." if kernel.gain else ""
    return tag(
        "section",
        tag("h2", kernel.kernel),
        note(f"{kernel.module}, on {kernel.card} with {kernel.compiler}.{gain}"),
        tag("div", _plot(raced, size, numbers, colours), legend, class_="pair"),
        folded(f"{len(raced)} problems", table(["winner", *shown, "µs"], rows)),
    )


def _widest(records: Sequence[Record]) -> str:
    """Returns the size that tells the most problems apart, and of those one that the kernel names."""
    sizes = [record.problem.point.sizes for record in records]
    names = dict.fromkeys(name for each in sizes for name in each)
    return max(names, key=lambda name: (len({x.get(name) for x in sizes}), "." not in name), default="calls")


def _plot(records: Sequence[Record], size: str, numbers: dict[str, int], colours: dict[str, str]) -> Html:
    sizes = [record.problem.point.sizes.get(size, 1) for record in records]
    kept = [record.times.get(record.baseline or "", record.times[record.pick]) for record in records]
    times = [record.times[record.pick] for record in records]
    across = Axis(size, 2, max(min(sizes).bit_length() - 2, 0), max(sizes).bit_length())
    up = Axis("µs", 10, math.floor(math.log10(min(times))), math.floor(math.log10(max(*times, *kept))) + 1)
    plot, marks = Plot(across, up, 620, 280), []
    for record, at, time_us, kept_us in zip(records, sizes, times, kept, strict=True):
        x, y = plot.x(at), plot.y(time_us)
        marks += [
            tag("line", x1=x, x2=x, y1=y, y2=plot.y(kept_us), stroke="#b3401f"),
            tag(
                "g",
                tag("title", f"{label_of(record.pick)}\n{size}={at}: {time_us:.1f} µs"),
                tag("circle", cx=x, cy=y, r=8, style=f"fill:{colours[record.pick]};fill-opacity:1"),
                tag("text", numbers[record.pick], x=x, y=y + 4, class_="cell"),
            ),
        ]
    return plot.draw(f"Winners over {size}", marks)
