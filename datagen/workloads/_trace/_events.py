"""Streams a Chrome trace's events one at a time, since a trace can be gigabytes."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilepick.datagen.readers._text import read_head, stream_chunks
from tilepick.errors import InputError

_CHUNK, _LONGEST_EVENT = 1 << 22, 1 << 24
# The list of events is a member of the trace, or the whole of it.
_START = re.compile(r'"traceEvents"\s*:\s*\[|\A\s*\[(?=\s*\{[^{}]*(?:\{[^{}]*\}[^{}]*)?"ph"\s*:)')
_BETWEEN = re.compile(r"[\s,]*")


def recognises(path: Path) -> bool:
    return bool(_START.search(read_head(path, _CHUNK)))


def events(path: Path, notes: list[str]) -> Iterator[dict[str, Any]]:
    # Names of Python frames are written with their control characters unescaped.
    decode, count = json.JSONDecoder(strict=False).raw_decode, 0
    chunks = stream_chunks(path, _CHUNK)
    text = next(chunks, "")
    place = _end(_START.search(text))
    while True:
        place = _end(_BETWEEN.match(text, place))
        if text.startswith("]", place):
            return
        try:
            event, place = decode(text, place)
        except (ValueError, RecursionError):
            more = next(chunks, "")
            text, place = text[place:] + more, 0
            if len(text) > _LONGEST_EVENT or (not more and text.count('"ph"') > 1):
                raise InputError(f"{path}: event {count + 1} is not valid JSON; export it again") from None
            if not more:
                notes.append(f"it is cut short after {count} events")
                return
        else:
            count += 1
            if isinstance(event, dict):
                yield event


def _end(match: re.Match[str] | None) -> int:
    return match.end() if match else 0
