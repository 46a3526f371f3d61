"""The frame of a report: one self-contained HTML page."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from tilepick.errors import InputError
from tilepick.integrations.outputs import write_output
from tilepick.pipelines.report._html import Html, tag

_SIGNATURE = r"(?s)<!doctype html>.{,300}<title>tilepick: "


def write_page(out: Path, subject: str, parts: Sequence[Html | str]) -> None:
    if out.is_dir():
        raise InputError(f"{out} is a folder; name a file for the report, such as {out / 'report.html'}")
    title = f"tilepick: {subject}"
    head = tag(
        "head",
        Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", title),
        tag("style", Html((resources.files(__package__) / "style.css").read_text())),
    )
    page = tag("html", head, tag("body", tag("h1", title), *parts), lang="en")
    write_output(out, f"<!doctype html>\n{page}\n", signature=_SIGNATURE)
