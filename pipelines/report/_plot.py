"""An SVG plot with two logarithmic axes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tilepick.pipelines.report._html import Html, tag

_LEFT, _TOP, _RIGHT, _BOTTOM = 68, 12, 24, 44
_MOST_TICKS = 16


@dataclass(frozen=True)
class Axis:
    """An axis runs from base ** low to base ** high."""

    label: str
    base: int
    low: int
    high: int

    def share(self, value: float) -> float:
        return (math.log(value, self.base) - self.low) / (self.high - self.low)

    def ticks(self) -> list[float]:
        step = math.ceil((self.high - self.low) / _MOST_TICKS)
        return [float(self.base) ** power for power in range(self.low, self.high + 1, step)]


@dataclass(frozen=True)
class Plot:
    across: Axis
    up: Axis
    width: int
    height: int

    def x(self, value: float) -> float:
        return _LEFT + self.across.share(value) * (self.width - _LEFT - _RIGHT)

    def y(self, value: float) -> float:
        return self.height - _BOTTOM - self.up.share(value) * (self.height - _TOP - _BOTTOM)

    def draw(self, description: str, marks: Iterable[Html]) -> Html:
        right, bottom = self.width - _RIGHT, self.height - _BOTTOM
        frame = []
        for value in self.across.ticks():
            x = self.x(value)
            frame += [
                tag("line", x1=x, x2=x, y1=_TOP, y2=bottom, class_="grid"),
                tag("text", _short(value, self.across.base), x=x, y=bottom + 16, text_anchor="middle"),
            ]
        for value in self.up.ticks():
            y = self.y(value)
            frame += [
                tag("line", x1=_LEFT, x2=right, y1=y, y2=y, class_="grid"),
                tag("text", _short(value, self.up.base), x=_LEFT - 7, y=y + 4, text_anchor="end"),
            ]
        upright = f"translate(14 {(_TOP + bottom) / 2}) rotate(-90)"
        frame += [
            tag("text", self.across.label, x=(_LEFT + right) / 2, y=self.height - 6, class_="axis"),
            tag("text", self.up.label, transform=upright, class_="axis"),
        ]
        box = f"0 0 {self.width} {self.height}"
        return tag("svg", *frame, *marks, viewBox=box, width=self.width, role="img", aria_label=description)


def _short(value: float, base: int) -> str:
    """Write a tick's label, with powers of two as 4K and 2M, which fit under a narrow cell."""
    if base == 2:
        thousands = min(int(math.log2(value)) // 10, 4)
        return f"{value / 1024**thousands:g}{' KMGT'[thousands].strip()}"
    return f"{value:g}"
