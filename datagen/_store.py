"""The data folder: parquet parts and nothing else, so that any parquet reader opens it.

Each part carries the format version, its op and its device's description in its own metadata.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tilepick._device import Device, device_from_dict
from tilepick._errors import InputError, TilepickError
from tilepick._home import write_atomically
from tilepick._op import Op, get_op

FORMAT = 1
_METADATA_KEY = b"tilepick"
_PART_ROWS = 100_000
_RESULT_COLUMNS = {
    "status": pa.string(),
    "reason": pa.string(),
    "time_us": pa.float64(),
    "tflops": pa.float32(),
    "spread": pa.float32(),
    "samples": pa.int32(),
    "error": pa.float32(),
    "cache": pa.string(),
    "run": pa.string(),
    "toolchain": pa.string(),
    "driver": pa.string(),
    "source": pa.string(),
    "traits": pa.string(),
    "suspect": pa.string(),
}


class Part(NamedTuple):
    path: Path
    op: Op
    device: Device


def schema(op: Op) -> pa.Schema:
    columns = dict.fromkeys(("op", "device", "kernel"), pa.string())
    columns |= dict.fromkeys(op.problem.size_fields, pa.int64())
    columns |= dict.fromkeys(op.problem.variant_fields, pa.string())
    return pa.schema(columns | _RESULT_COLUMNS)


def new_run_id() -> str:
    """Sorts by time, and differs between runs that start together."""
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(4).hex()}"


def list_parts(folder: Path) -> list[Part]:
    """Oldest first. A folder that does not exist has none."""
    if folder.exists() and not folder.is_dir():
        raise InputError(
            f"{folder} is a file; a data folder is wanted (`tilepick import` makes one from files)"
        )
    return [_open_part(path) for path in sorted(folder.glob("[!._]*.parquet"))]


def read_parts(parts: Sequence[Part], columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Rows of one op. Text columns come back as categories, which keeps millions of rows small."""
    fields = [schema(parts[0].op).field(name) for name in columns or schema(parts[0].op).names]
    text = [field.name for field in fields if field.type == pa.string()]
    tables = []
    for part in parts:
        with _reading(part.path):
            present = pq.read_schema(part.path).names
            file = pq.ParquetFile(part.path, read_dictionary=[name for name in text if name in present])
            table = file.read([field.name for field in fields if field.name in present])
        for index, field in enumerate(fields):
            if field.name not in present:
                kind = pa.dictionary(pa.int32(), field.type) if field.name in text else field.type
                table = table.add_column(index, field.name, pa.nulls(len(table), kind))
        tables.append(table)
    return pa.concat_tables(tables).to_pandas()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is damaged ({error}); move it out of the folder") from error


def _open_part(path: Path) -> Part:
    with _reading(path):
        metadata = pq.read_schema(path).metadata or {}
    try:
        header = json.loads(metadata[_METADATA_KEY])
        if header["format"] > FORMAT:
            raise TilepickError(
                f"{path} has format {header['format']}, newer than {FORMAT}; upgrade tilepick"
            )
        return Part(path, get_op(header["op"]), device_from_dict(header["device"], str(path)))
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError):
        raise InputError(
            f"{path} was not written by tilepick; move it out and `tilepick import` it"
        ) from None


class Writer:
    """Adds one run's rows for one device.

    The run's newest part is replaced whole on each write until it is full, so no reader sees half a file or
    a row twice, and a long run leaves few files.
    """

    def __init__(self, folder: Path, op: Op, device: Device) -> None:
        for part in list_parts(folder):
            if part.op is not op:
                raise InputError(f"{folder} holds {part.op.name} data; give {op.name} a folder of its own")
            if part.device.name == device.name and not part.device.same_chip(device):
                raise InputError(f"{folder} holds data from {part.device}, not {device}; use another folder")
        self.run = new_run_id()
        self._folder, self._constants = folder, {"op": op.name, "device": device.name, "run": self.run}
        header = json.dumps({"format": FORMAT, "op": op.name, "device": asdict(device)})
        self._schema = schema(op).with_metadata({_METADATA_KEY: header})
        self._newest, self._number = self._schema.empty_table(), 0

    def write(self, rows: Sequence[Mapping[str, Any]] | pd.DataFrame) -> None:
        """Columns that are left out are null."""
        frame = pd.DataFrame(rows).assign(**self._constants)
        for start in range(0, len(frame), _PART_ROWS):
            if len(self._newest) >= _PART_ROWS:
                self._newest, self._number = self._schema.empty_table(), self._number + 1
            table = pa.concat_tables([self._newest, self._table(frame.iloc[start : start + _PART_ROWS])])
            content = pa.BufferOutputStream()
            pq.write_table(table, content, compression="zstd")
            path = self._folder / f"{self.run}-{self._number:05}.parquet"
            try:
                write_atomically(path, content.getvalue())
            except OSError as error:
                raise TilepickError(
                    f"cannot write {path} ({error.strerror}); stored rows are intact"
                ) from error
            self._newest = table

    def _table(self, frame: pd.DataFrame) -> pa.Table:
        columns = [
            pa.array(frame[field.name], from_pandas=True).cast(field.type, safe=False)
            if field.name in frame and frame[field.name].notna().any()
            else pa.nulls(len(frame), field.type)
            for field in self._schema
        ]
        return pa.Table.from_arrays(columns, schema=self._schema)
