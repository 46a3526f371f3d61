"""Gives all of a folder's files the same columns, as other parquet readers go by the first file's alone.

A part is replaced under its own name by one with the same rows, so a kill can neither lose nor repeat a row.
"""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tilepick.datagen.store.compaction import pending_merges
from tilepick.datagen.store.damage import damaged_files, set_aside
from tilepick.datagen.store.disk import Lock, locked, staged
from tilepick.datagen.store.parts import (
    DamageError,
    Part,
    encode,
    open_part,
    read_part,
    redeclared,
    schema,
    unwrap,
    wrap,
)

# Each holds two file descriptors until it is in place.
_STAGED_AT_ONCE = 100


class _Replacement(NamedTuple):
    path: Path
    before: os.stat_result
    content: bytes


def is_mixed(folder: Path, parts: Sequence[Part]) -> bool:
    """Whether the folder's files differ in their columns."""
    schemas = [*(part.stored_schema for part in parts), *_wrapper_schemas(folder).values()]
    return any(not other.equals(schemas[0]) for other in schemas)


def migrate(folder: Path, parts: Sequence[Part], columns: pa.Schema) -> None:
    """Gives every file `columns`, and any others that a part has. `parts` are read as the op of `columns`.

    It gives up if the folder is busy, full or read-only. tilepick itself reads the folder whole regardless.
    """
    if any(part.content for part in parts):  # a merge is pending
        return
    others = {f.name: f for part in parts for f in part.stored_schema if f.name not in columns.names}
    replacements = _replacements(folder, parts, pa.schema([*columns, *others.values()]))
    with suppress(OSError):
        while _replace(folder, islice(replacements, _STAGED_AT_ONCE)):
            pass


def _replacements(folder: Path, parts: Sequence[Part], columns: pa.Schema) -> Iterator[_Replacement]:
    """The oldest part comes first, so that even halfway no reader drops a column in silence."""
    for part in parts:
        if not part.stored_schema.equals(columns):
            try:
                yield _Replacement(part.path, part.path.stat(), _with_columns(part, columns))
            except DamageError as damage:
                set_aside(part.path, damage, columns)
    for path, stored in _wrapper_schemas(folder).items():
        if not stored.equals(columns):
            with suppress(DamageError):
                before, (content, label) = path.stat(), unwrap(path.read_bytes())
                yield _Replacement(path, before, wrap(content, columns, label))


def _with_columns(listed: Part, columns: pa.Schema) -> bytes:
    """The part is opened afresh, since its run may have added rows after it was listed."""
    content = listed.path.read_bytes()
    part = open_part(listed.path, content).read_as(listed.op)
    table = read_part(part).cast(schema(part.op))
    stored = pq.ParquetFile(io.BytesIO(content))
    for field in list(columns)[table.num_columns :]:
        has_it = field.name in part.stored_schema.names
        values = stored.read([field.name])[0] if has_it else pa.nulls(len(table), field.type)
        table = table.append_column(field.name, values)
    return encode(table.replace_schema_metadata(redeclared(part)))


def _replace(folder: Path, replacements: Iterator[_Replacement]) -> bool:
    """Says whether there may be more to do.

    All are on the disk before the first takes its place. So the lock is held, and the folder is half done,
    only for an instant, and a full disk changes nothing.
    """
    with ExitStack() as stack:
        commits = [
            (path, before, stack.enter_context(staged(path, content)))
            for path, before, content in replacements
        ]
        # A pending merge knows its sources by their sizes.
        if not commits or stack.enter_context(locked(folder)) is Lock.BUSY or pending_merges(folder):
            return False
        for path, before, commit in commits:
            if _is_unchanged(path, before):
                commit()
                path.chmod(before.st_mode)
    return True


def _is_unchanged(path: Path, before: os.stat_result) -> bool:
    """A part that has grown or been merged meanwhile must not come back as it was."""
    try:
        now = path.stat()
    except FileNotFoundError:
        return False
    return (now.st_ino, now.st_size, now.st_mtime_ns) == (before.st_ino, before.st_size, before.st_mtime_ns)


def _wrapper_schemas(folder: Path) -> dict[Path, pa.Schema]:
    """The columns of the empty tables that hide damaged parts."""
    found = {}
    for path in damaged_files(folder):
        with suppress(OSError, pa.ArrowException):
            found[path] = pq.read_schema(path)
    return found
