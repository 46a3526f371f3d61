"""One file of a data folder. It carries the format version, its op and its device in its own metadata."""

import io
import json
import os
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tilepick.datagen.store.disk import PART_NAME
from tilepick.devices.description import Device, device_from_dict
from tilepick.devices.presets import as_named_today
from tilepick.errors import InputError
from tilepick.ops.lookup import stored_op
from tilepick.ops.op import Op
from tilepick.ops.stored_fields import StoredFields, declaration_in

FORMAT = 2
PART_ROWS = 100_000
VERSIONS = ("toolchain", "driver", "source")
# How the toolchain begins in a row that CK timed, whether in datagen or in a file that was imported.
CK_TOOLCHAINS = "CK "
# The `reason` of a timed row from a table that lists only each problem's few fastest kernels.
AMONG_FASTEST = "among the fastest"
_HEADER_KEY, _LABEL_KEY = b"tilepick", b"tilepick-wrapped"
_CHECKSUM_MARK = b"tilepick-crc32"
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
    "original": pa.string(),
    "timing_method": pa.string(),
}
# Every part was written with these, and with the fields that its header declares.
_FIRST_COLUMNS = (
    *("op", "device", "kernel", "status", "reason", "time_us", "tflops", "spread", "samples", "error"),
    *("cache", "run", "toolchain", "driver", "source", "traits"),
)


class DamageError(Exception):
    """A file's bytes are not a part. Failing to get at them, for want of permission say, is an OSError."""


class Part(NamedTuple):
    path: Path
    op: Op
    device: Device
    rows: int
    stored_schema: pa.Schema
    fields: StoredFields
    content: bytes | None = None  # for a part that is not a file of its own yet

    def read_as(self, op: Op) -> "Part":
        """For another declaration of its op, which may have gained fields."""
        return self._replace(op=op, fields=StoredFields(self.fields.stored, op, self.path))


def new_run_id() -> str:
    """Sorts by time, within a second too, and differs between runs that start together."""
    now = time.time()
    second = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    return f"{second}-{int(now % 1 * 0x10000):04x}{os.urandom(2).hex()}"


def schema(op: Op) -> pa.Schema:
    columns = dict.fromkeys(("op", "device", "kernel"), pa.string())
    columns |= dict.fromkeys(op.problem.size_fields, pa.int64())
    columns |= dict.fromkeys(op.problem.variant_fields, pa.string())
    return pa.schema(columns | _RESULT_COLUMNS)


def schema_with_header(op: Op, device: Device) -> pa.Schema:
    return schema(op).with_metadata(_header(op, asdict(device)))


def redeclared(part: Part) -> dict[bytes, str]:
    """The part's metadata, once it holds the fields of the op that it is read as."""
    return _header(part.op, json.loads(part.stored_schema.metadata[_HEADER_KEY])["device"])


def _header(op: Op, device: Mapping[str, Any]) -> dict[bytes, str]:
    header = {"format": FORMAT, "op": op.name, "declaration": op.declaration.to_json(), "device": device}
    return {_HEADER_KEY: json.dumps(header)}


def encode(table: pa.Table) -> bytes:
    """Parquet's checksums leave out the pages' headers and the footer, so one of the whole file is added.

    It stands before the footer, where no reader looks, and is gone if another program writes the file again.
    """
    file = io.BytesIO()
    pq.write_table(table, file, compression="zstd", write_page_checksum=True)
    pages, footer = _cut_at_footer(file.getvalue())
    return pages + _checksum(pages, footer) + footer


def _cut_at_footer(content: bytes) -> tuple[bytes, bytes]:
    start = -8 - int.from_bytes(content[-8:-4], "little")
    return content[:start], content[start:]


def _checksum(pages: bytes, footer: bytes) -> bytes:
    return _CHECKSUM_MARK + zlib.crc32(footer, zlib.crc32(pages)).to_bytes(4, "little")


def _verify_checksum(content: bytes) -> None:
    before, footer = _cut_at_footer(content)
    pages = before[: -len(_CHECKSUM_MARK) - 4]
    if before.startswith(_CHECKSUM_MARK, len(pages)) and not before.endswith(_checksum(pages, footer)):
        raise DamageError("its checksum is wrong")


def open_part(path: Path, content: bytes | None = None) -> Part:
    """Reads the footer only."""
    with path.open("rb") if content is None else io.BytesIO(content) as file, _parsing():
        footer = pq.read_metadata(file)
        stored = footer.schema.to_arrow_schema()
        text = (stored.metadata or {}).get(_HEADER_KEY)
    if text is None and not PART_NAME.search(path.name):
        raise InputError(f"{path} was not written by tilepick; move it out and `tilepick import` it")
    # The checksum needs the whole file, but Arrow writes the header in the footer twice.
    if text is None or text != footer.metadata.get(_HEADER_KEY):
        raise DamageError("its header is lost")
    with _parsing():
        header = json.loads(text)
        newer = header["format"] > FORMAT
    if newer:
        raise InputError(f"{path} has format {header['format']}, newer than {FORMAT}; upgrade tilepick")
    with _parsing():
        declaration, device = (
            declaration_in(header, path),
            as_named_today(device_from_dict(header["device"], str(path))),
        )
    if lost := {*_FIRST_COLUMNS, *declaration.sizes, *declaration.variants} - set(stored.names):
        raise DamageError(f"it has no column {min(lost)}")
    op = stored_op(declaration)
    return Part(path, op, device, footer.num_rows, stored, StoredFields(declaration, op, path), content)


def read_part(part: Part, columns: Sequence[str] | None = None) -> pa.Table:
    """Text comes as dictionaries, which keeps millions of rows small.

    A field that the op has gained since takes its default. Any other column that the part lacks is null.
    """
    content = part.path.read_bytes() if part.content is None else part.content
    _verify_checksum(content)
    whole, present = schema(part.op), part.stored_schema.names
    text = [field.name for field in whole if field.type == pa.string()]
    wanted = pa.schema(
        (name, pa.dictionary(pa.int32(), pa.string()) if name in text else whole.field(name).type)
        for name in columns or whole.names
    )
    with _parsing():
        file = pq.ParquetFile(
            pa.BufferReader(content),
            read_dictionary=[name for name in text if name in present],
            page_checksum_verification=True,
        )
        needed = {*wanted.names, *(part.fields.stored.sizes if part.fields.gained else ())}
        needed |= {"toolchain"} if "cache" in needed else set()
        table = file.read([name for name in present if name in needed], use_threads=False)
        table.validate(full=True)  # an older part has only its pages' checksums
        if len(table) != file.metadata.num_rows:
            raise DamageError(f"it has {len(table)} of its {file.metadata.num_rows} rows")
        values = part.fields.completed({name: table[name] for name in table.column_names})
        if "cache" in values:
            values["cache"] = _true_cache(table["cache"], table["toolchain"])
        filled = [_column(values.get(field.name), field.type, len(table)) for field in wanted]
        return pa.Table.from_arrays(filled, schema=wanted)


def _true_cache(cache: pa.ChunkedArray, toolchain: pa.ChunkedArray) -> pa.ChunkedArray:
    """CK's times are all warm, though older parts say that they are cold, or nothing."""
    if not any(name.startswith(CK_TOOLCHAINS) for c in toolchain.chunks for name in c.dictionary.to_pylist()):
        return cache
    by_ck = pc.starts_with(toolchain.cast(pa.string()), CK_TOOLCHAINS).fill_null(False)
    return pc.if_else(by_ck, "warm", cache.cast(pa.string())).dictionary_encode()


def _column(value: Any, kind: pa.DataType, rows: int) -> Any:
    if isinstance(value, pa.ChunkedArray):
        return value
    return pa.nulls(rows, kind) if value is None else pa.repeat(value, rows).cast(kind)


def wrap(content: bytes, like: pa.Schema, label: Mapping[str, Any]) -> bytes:
    """`content`, then a parquet file of no rows, which is all that a parquet reader sees of the two.

    Polars opens every file under a folder, however it is named, so nothing else can be kept there.
    """
    metadata = {_LABEL_KEY: json.dumps({**label, "bytes": len(content)})}
    return content + encode(like.with_metadata(metadata).empty_table())


def unwrap(wrapped: bytes) -> tuple[bytes, dict[str, Any]]:
    with _parsing():
        label = json.loads(pq.read_metadata(pa.BufferReader(wrapped)).metadata[_LABEL_KEY])
        return wrapped[: label["bytes"]], label


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        # Arrow reports bad bytes as an OSError too, but with no number.
        # What this tilepick cannot make sense of, in a sound header, is no damage.
        if isinstance(error, MemoryError | InputError) or getattr(error, "errno", None):
            raise
        raise DamageError(ascii(str(error).strip()[:200])[1:-1]) from error
