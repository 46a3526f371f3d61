"""Follows the other runs that write to a data folder, so that a pair which two measure is stored once."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from tilepick.datagen.store.compaction import MERGED
from tilepick.datagen.store.parts import VERSIONS, DamageError, Part, open_part, read_part, schema
from tilepick.devices.description import Device
from tilepick.errors import InputError
from tilepick.features.matrix import Array
from tilepick.ops.op import Op


class ConcurrentWriters:
    """`parts` are the folder's when this run began. Rows that come after theirs are the other runs'."""

    def __init__(self, folder: Path, op: Op, device: Device, run: str, parts: Sequence[Part]) -> None:
        self._folder, self._op, self._device, self._run = folder, op, device, run
        fields = [*op.problem.size_fields, *op.problem.variant_fields]
        self._key = ["kernel", *fields, "cache", "timing_method", *VERSIONS]
        self._rows = {part.path: part.rows for part in parts}
        self._stamps: dict[Path, tuple[int, int]] = {}
        self._stored: list[Array] = []
        self.with_other_columns: set[Path] = set()

    def look(self) -> None:
        for path in self._folder.glob("[!._]*.parquet"):
            if not path.name.startswith(self._run):
                # A fault in another's file is for a reader to name. It must not cost this run its rows.
                with suppress(OSError, DamageError, InputError):
                    self._follow(path)

    def not_stored(self, table: pa.Table) -> pa.Table:
        if not self._stored:
            return table
        ours, theirs = self._hashes(table), pd.Series(np.concatenate(self._stored))
        return table.filter(~np.isin(ours, theirs[theirs.isin(ours)]))

    def _follow(self, path: Path) -> None:
        status = path.stat()
        if self._stamps.get(path) == (stamp := (status.st_size, status.st_mtime_ns)):
            return
        part, seen = open_part(path), self._rows.get(path, 0)
        if part.stored_schema.equals(schema(self._op)):
            self.with_other_columns.discard(path)
        else:
            self.with_other_columns.add(path)
        is_new = part.rows > seen and MERGED not in path.name
        if is_new and part.op == self._op and part.device.name == self._device.name:
            table = read_part(part.read_as(self._op), [*self._key, "suspect"])
            new = table.slice(seen)
            self._stored.append(self._hashes(new.filter(new["suspect"].is_null())))
            self._rows[path] = len(table)
        self._stamps[path] = stamp

    def _hashes(self, table: pa.Table) -> Array:
        frame = table.select(self._key).to_pandas(strings_to_categorical=True)
        return pd.util.hash_pandas_object(frame, index=False).to_numpy()
