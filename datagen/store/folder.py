"""The data folder: parquet parts, which any parquet reader opens. Reading takes no lock."""

import errno
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa

from tilepick.datagen.store.compaction import MERGED, PENDING_PREFIX, Merge, batches, merge, pending_merges
from tilepick.datagen.store.concurrent_writers import ConcurrentWriters
from tilepick.datagen.store.damage import set_aside
from tilepick.datagen.store.disk import Lock, leftovers, locked, publish, require_outside_data
from tilepick.datagen.store.migration import is_mixed, migrate
from tilepick.datagen.store.parts import (
    PART_ROWS,
    DamageError,
    Part,
    encode,
    new_run_id,
    open_part,
    read_part,
    schema,
    schema_with_header,
)
from tilepick.devices.description import Device
from tilepick.errors import InputError, TilepickError
from tilepick.ops.op import Op

T = TypeVar("T")
# How a part shows that another process has merged or replaced it. The second is NFS's way.
_GONE = (errno.ENOENT, errno.ESTALE)


def list_parts(folder: Path, op: Op | None = None) -> list[Part]:
    """A folder that does not exist has none. Mends a kill's leavings, damage and mixed columns if it can.

    `op` is what the folder is for. Without it, parts are read as the op with the most fields among them.
    """
    if not folder.exists():
        return []
    if not folder.is_dir():
        raise InputError(
            f"{folder} is a file; a data folder is wanted (`tilepick import` makes one from files)"
        )
    if pending_merges(folder) or leftovers(folder):
        with suppress(OSError, DamageError), locked(folder) as lock:
            if lock is Lock.HELD:
                _recover(folder)
    parts, damaged = _survey(folder)
    for path, damage in damaged.items():
        set_aside(path, damage, parts[0].stored_schema if parts else op and schema(op))
    ops = {part.op.name: part.op for part in sorted(parts, key=lambda part: len(schema(part.op)))}
    if len(ops) == 1 and is_mixed(folder, parts):
        (widest,) = ops.values()
        with suppress(InputError):  # `op` may yet cover them all
            migrate(folder, [part.read_as(widest) for part in parts], schema(widest))
        parts = _survey(folder)[0]
    ops |= {op.name: op} if op else {}
    return [part.read_as(ops.get(part.op.name, part.op)) for part in parts]


def parts_for(folder: Path, op: Op, device: Device) -> list[Part]:
    return [part for part in list_parts(folder, op) if part.op == op and part.device.name == device.name]


def read_each(
    parts: Sequence[Part], columns: Sequence[str] | None, digest: Callable[[pa.Table], T]
) -> list[T]:
    """What `digest` makes of each sound part of one device, with one part in memory at a time."""
    digests = []
    for part in parts:
        try:
            digests.append(digest(read_part(part, columns)))
        except DamageError as damage:
            set_aside(part.path, damage, part.stored_schema)
        except OSError as error:
            if error.errno not in _GONE:
                raise
            # It may have been merged with some that were read already.
            digests.clear()
            return read_each(parts_for(part.path.parent, part.op, part.device), columns, digest)
    return digests


def read_parts(parts: Sequence[Part], columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Rows of one device. Text columns come back as categories."""
    tables = read_each(parts, columns, lambda table: table)
    if not tables:
        # The damage may be in a part's own schema.
        empty = parts[0]._replace(content=encode(schema(parts[0].op).empty_table()))
        tables = [read_part(empty, columns)]
    return pa.concat_tables(tables).to_pandas()


def _survey(folder: Path) -> tuple[list[Part], dict[Path, DamageError]]:
    """The folder as it was at one moment, whatever is being merged."""
    while True:
        paths = _paths(folder)
        try:
            found = _open_all(paths)
        except OSError as error:
            if error.errno not in _GONE:
                raise
        else:
            if set(paths) <= set(now := _paths(folder)) and _merges(paths) == _merges(now):
                return found


def _paths(folder: Path) -> list[Path]:
    names = (name for name in sorted(os.listdir(folder)) if name.endswith(".parquet"))  # noqa: PTH208
    paths = [folder / name for name in names if name[0] not in "._" or name.startswith(PENDING_PREFIX)]
    for path in paths:
        if path.is_symlink() and not path.exists():
            raise InputError(f"{path} is a link that leads nowhere; mend or remove it")
    return paths


def _merges(paths: Sequence[Path]) -> list[Path]:
    return [path for path in paths if MERGED in path.name]


def _open_all(paths: Sequence[Path]) -> tuple[list[Part], dict[Path, DamageError]]:
    parts: dict[Path, Part] = {}
    damaged = {}
    for path in sorted(paths, key=lambda path: path.name.startswith(PENDING_PREFIX)):
        try:
            if path.name.startswith(PENDING_PREFIX):
                pending = Merge.read(path)
                merged = open_part(path, pending.content)
                parts = {other: part for other, part in parts.items() if not pending.replaces(other)}
                parts[pending.target] = merged
            else:
                parts[path] = open_part(path)
        except DamageError as damage:
            damaged[path] = damage
    return [parts[path] for path in sorted(parts)], damaged


def _recover(folder: Path) -> None:
    """Needs the folder's lock."""
    for path in leftovers(folder):
        path.unlink(missing_ok=True)
    for path in pending_merges(folder):
        Merge.read(path).finish()


def compact(folder: Path, parts: Sequence[Part]) -> None:
    """Merges small parts if there are many. It can wait for another day if the disk is full or busy."""
    for batch in batches(parts):
        with suppress(OSError, DamageError), locked(folder) as lock:
            if lock is Lock.HELD and not pending_merges(folder):
                merge(batch)


class Writer:
    """Adds one run's rows for one device.

    The run's newest part is replaced whole on each write until it is full, so no reader sees half a file or
    a row twice, and a long run leaves few files.
    """

    def __init__(self, folder: Path, op: Op, device: Device) -> None:
        self.run = new_run_id()
        self._folder, self._op, self._device = folder, op, device
        require_outside_data(folder)
        parts = self._fitting_parts()
        self._other_writers = ConcurrentWriters(folder, op, device, self.run, parts)
        compact(folder, parts)
        self._constants = {"op": op.name, "device": device.name, "run": self.run}
        self._schema = schema_with_header(op, device)
        self._nothing = self._schema.empty_table()
        # The newest part's number and rows, and the rows that were given last. They change in one step.
        self._state = 0, self._nothing, self._nothing

    def write(self, rows: Sequence[Mapping[str, Any]] | pd.DataFrame) -> None:
        """Columns that are left out are null. After an interrupt, the same rows may be given again."""
        frame = pd.DataFrame(rows).assign(**self._constants)
        for start in range(0, len(frame), PART_ROWS):
            try:
                self._append(self._table(frame.iloc[start : start + PART_ROWS]))
            except OSError as error:
                raise TilepickError(
                    f"cannot write to {self._folder} ({error.strerror or error}); stored rows are intact, "
                    "and the same command resumes once that is mended"
                ) from error

    def _append(self, given: pa.Table) -> None:
        number, newest, last = self._state
        new = given.slice(len(last)) if given.slice(0, len(last)).equals(last) else given
        self._folder.mkdir(parents=True, exist_ok=True)
        if not len(last):
            # Not before there is a row, as the folder then keeps any field that the op has gained.
            migrate(self._folder, self._fitting_parts(), schema(self._op))
        self._other_writers.look()  # most of the reading, while no other writer has to wait for it
        with locked(self._folder) as lock:
            self._other_writers.look()
            new = self._other_writers.not_stored(new)
            if not len(new):
                return
            # A part that is merged, or may be at this moment, must not come back.
            in_doubt = lock is Lock.BUSY or pending_merges(self._folder) or not self._path(number).exists()
            if len(newest) >= PART_ROWS or (len(newest) and in_doubt):
                number, newest, _ = self._state = number + 1, self._nothing, last
            table = pa.concat_tables([newest, new])
            content = encode(table)
            try:
                publish(self._path(number), content)
            except FileNotFoundError:
                # Without the lock, another process may take the temporary file for a leftover.
                publish(self._path(number), content)
            self._state = number, table, given
        if self._other_writers.with_other_columns:
            with suppress(OSError, InputError):
                list_parts(self._folder)  # which mends that

    def _fitting_parts(self) -> list[Part]:
        """Raises if this run's rows do not belong with the folder's."""
        folder, op, device = self._folder, self._op, self._device
        parts = list_parts(folder, op)
        for part in parts:
            if part.op != op:
                raise InputError(f"{folder} holds {part.op.name} data; give {op.name} a folder of its own")
            if part.device.name == device.name and not part.device.same_chip(device):
                raise InputError(f"{folder} holds data from {part.device}, not {device}; use another folder")
        return parts

    def _path(self, number: int) -> Path:
        return self._folder / f"{self.run}-{number:05}.parquet"

    def _table(self, frame: pd.DataFrame) -> pa.Table:
        columns = [
            pa.array(frame[field.name], from_pandas=True).cast(field.type, safe=False)
            if field.name in frame and frame[field.name].notna().any()
            else pa.nulls(len(frame), field.type)
            for field in self._schema
        ]
        return pa.Table.from_arrays(columns, schema=self._schema)
