"""Reads text files, however they were encoded or compressed. Any line ending reads as a newline."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from tilepick.errors import InputError

LONGEST_LINE = 1 << 20
COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")
_HEAD = 1 << 16
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_head(path: Path, length: int = _HEAD) -> str:
    with _opened(path, _HEAD) as file:
        return file.read(length)


def read_text(path: Path) -> str:
    with _opened(path) as file:
        return file.read()


def read_lines(path: Path) -> Iterator[str]:
    with _opened(path) as file:
        yield from file


def stream_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a file that may not fit in memory. A very long line comes in pieces."""
    with _opened(path, _HEAD) as file:
        yield from iter(lambda: file.readline(LONGEST_LINE), "")


def stream_chunks(path: Path, length: int) -> Iterator[str]:
    with _opened(path, _HEAD) as file:
        yield from iter(lambda: file.read(length), "")


@contextmanager
def _opened(path: Path, sample_bytes: int = -1) -> Iterator[IO[str]]:
    """Open a file in the encoding that its first bytes show, or by default all of them."""
    import chardet
    from xopen import xopen

    try:
        # A file without a name is judged by its content. Browsers unpack downloads and leave the ".gz".
        with os.fdopen(os.open(path, os.O_RDONLY), "rb") as unnamed, xopen(unnamed, "rb", threads=0) as file:
            sample = file.read(sample_bytes)
            found = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)
            file.seek(0)
            # chardet names no encoding for a log that is full of colour codes.
            yield io.TextIOWrapper(file, found["encoding"] or "utf-8", errors="replace")
    # Each decompressor has an exception of its own.
    except Exception as error:
        raise InputError(f"cannot read {path} ({error}); check the path, or copy it again") from error
