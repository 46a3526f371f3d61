"""Builds markup. Names come from files, so every string is escaped unless it is already `Html`."""

from collections.abc import Iterable, Sequence
from html import escape


class Html(str):
    """This text is finished markup, which is not escaped again."""


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """Return an element. `class_` is written as `class`, and `text_anchor` as `text-anchor`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(f"{x:.1f}" if isinstance(x, float) else str(x))}"'
        for key, x in attributes.items()
    )
    inside = "".join(child if isinstance(child, Html) else escape(str(child)) for child in children)
    return Html(f"<{name}{written}>{inside}</{name}>")


def note(text: str) -> Html:
    return tag("p", text, class_="note")


def code(text: str) -> Html:
    return tag("code", text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> Html:
    """Return a table. Columns after the first `text_columns` hold numbers, and align right."""

    def line(kind: str, cells: Sequence[object]) -> Html:
        classes = ("text" if index < text_columns else "number" for index in range(len(cells)))
        return tag("tr", *(tag(kind, cell, class_=c) for cell, c in zip(cells, classes, strict=True)))

    body = tag("tbody", *(line("td", row) for row in rows))
    return tag("div", tag("table", tag("thead", line("th", header)), body), class_="scroll")


def bar(share: float, strong: bool = True) -> Html:
    fill = tag("span", style=f"width:{share:.1%}", class_="strong" if strong else "weak")
    return tag("div", fill, class_="bar")


def folded(summary: str, *children: Html, shown: bool = False) -> Html:
    return tag("details", tag("summary", summary), *children, **({"open": ""} if shown else {}))
