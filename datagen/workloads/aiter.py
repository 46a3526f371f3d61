"""Reads the look-ups that aiter will make: a GEMM's sizes, its table, and the rest of that table's key."""

import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tilepick.datagen.readers import column_name
from tilepick.datagen.readers._columns import problem_columns, trait_values
from tilepick.datagen.readers._roles import key_columns
from tilepick.datagen.readers._tables import has_header, is_parquet, read_table
from tilepick.datagen.readers._terms import terms_of
from tilepick.datagen.readers._text import COLOUR_CODE, stream_lines
from tilepick.datagen.workloads import _hugging_face
from tilepick.datagen.workloads._hugging_face._config import Config, load_config
from tilepick.datagen.workloads._hugging_face._quantisation import (
    excludes_layers,
    quantised_dtypes,
    unquantised_widths,
)
from tilepick.datagen.workloads._left_out import LeftOut
from tilepick.datagen.workloads._logs import _aiter
from tilepick.dtypes import DTYPE_SPELLINGS, element_dtype
from tilepick.errors import InputError, TilepickWarning
from tilepick.ops.gemm import OP
from tilepick.ops.problem import Sizes

_ARGUMENT = re.compile(r"\b(dtype|otype|bias|scaleAB|bpreshuffle|q_dtype_w)[=:]\W{0,2}([\w.]*\w)")
_BEFORE_RECORD = re.compile(f"(?={_aiter.MARK.pattern})")
_TABLE = re.compile(r"\bin\s+(\S+\.csv)")
# Older versions say this in place of the a4w4 table's path.
_OF_A4W4 = "CKGEMM or asmGEMM"
# Engines choose between a GEMM and its preshuffled form by their own settings, so a model gets both.
_TABLES = {
    "fp8_row": ("a8w8", "a8w8_bpreshuffle"),
    "fp8_block": ("a8w8_blockscale", "a8w8_blockscale_bpreshuffle"),
    "int8": ("a8w8",),
    "fp4": ("a4w4",),
}


class Lookup(NamedTuple):
    sizes: Sizes
    table: str  # a path or a name that may say which of aiter's tables is asked
    dtype: str | None = None
    conditions: tuple[
        tuple[str, str], ...
    ] = ()  # further columns such as `bias`, as `column_name` spells them


def is_table(path: Path) -> bool:
    return is_parquet(path) or has_header(path, OP)


def is_model(path: Path) -> bool:
    """Tell a config.json from a log, whose lines may be JSON too."""
    return _hugging_face.recognises(path) and not any(map(_aiter.MARK.search, stream_lines(path)))


def lookups_in_table(path: Path) -> list[Lookup]:
    table, terms = read_table(path, OP), terms_of(OP)
    names = {*terms.conditions, *key_columns(table.frame)} - {*OP.problem.size_fields, "dtype"}
    terms.restate(table, OP)
    cells = {name: trait_values(table, name) for name in table.frame if name in names}
    has_dtype = table.frame.reindex(columns=["dtype"])["dtype"].notna()
    lookups = []
    for line, fields in problem_columns(table, OP, OP.default_variant).to_dict("index").items():
        conditions = tuple(
            (name, str(values[line])) for name, values in cells.items() if values[line] is not None
        )
        dtype = fields["dtype"] if has_dtype[line] else None
        lookups.append(Lookup(OP.problem(**fields).sizes, path.name, dtype, conditions))
    return lookups


def lookups_in_log(path: Path) -> list[Lookup]:
    """Read what aiter prints when it looks a GEMM up. For the bf16 table, that is the whole key."""
    records: dict[str, int] = {}
    for number, line in enumerate(stream_lines(path), 1):
        # Ranks that share a terminal can put two records on one line.
        for record in _BEFORE_RECORD.split(COLOUR_CODE.sub("", line))[1:]:
            records.setdefault(record, number)
    lookups, left_out = [], LeftOut("line")
    for record, number in records.items():
        try:
            lookups.append(_logged(record))
        except InputError as error:
            left_out.add(number, str(error))
    _warn(path, left_out.notes())
    return list(dict.fromkeys(lookups))


def _logged(record: str) -> Lookup:
    said = {column_name(name): value for name, value in _ARGUMENT.findall(record)}
    weights, plain = said.pop("q_dtype_w", None), said.pop("dtype", None)
    dtype = (weights or plain or "").removeprefix("torch.")
    conditions = tuple(("outdtype" if name == "otype" else name, value) for name, value in said.items())
    table = found[1] if (found := _TABLE.search(record)) else "a4w4" if _OF_A4W4 in record else ""
    fields = _aiter.parse(record).fields
    sizes = OP.problem(**{name: fields[name] for name in OP.problem.size_fields}).sizes
    return Lookup(sizes, table, DTYPE_SPELLINGS.get(dtype, dtype or None), conditions)


def lookups_of_model(path: Path, tp: int, tables: Sequence[str] = ()) -> list[Lookup]:
    """List one rank's linear layers with an M of 1, in `tables` or else in those of the checkpoint's format.

    Routed experts are left out, as aiter runs them in its fused MoE.
    """
    notes: list[str] = []
    config, layers = _hugging_face.model_layers(load_config(path, tp, notes), notes)
    _warn(path, [*notes, *layers.notes["gemm"]])
    dense = [(1, n, k, 1) for n, k, batch, experts in layers.projections if batch == 1 and not experts]
    never_quantised = unquantised_widths(config)
    scheme = config.values.get("quantization_config")
    formats = [(name, None) for name in tables if name != "bf16"] if tables else _formats(path, scheme)
    lookups = [
        Lookup(sizes, name, dtype)
        for name, dtype in formats
        for sizes in dense
        if sizes[1] not in never_quantised
    ]
    if tables and "bf16" not in tables:
        return lookups
    if formats and not tables and not excludes_layers(scheme):
        dense = [sizes for sizes in dense if sizes[1] in never_quantised]
    stated = DTYPE_SPELLINGS.get(str(config.values.get("dtype") or config.values.get("torch_dtype")))
    biases = ("False", "True") if _has_biases(config) else ("False",)
    return lookups + [
        Lookup(sizes, "bf16", "fp16" if stated == "fp16" else "bf16", (("bias", bias),))
        for sizes in dense
        for bias in biases
    ]


def _formats(path: Path, scheme: Any) -> Sequence[tuple[str, str | None]]:
    """List the tables and dtypes of a checkpoint's quantised GEMMs."""
    formats = [(name, element_dtype(dtype)) for dtype in quantised_dtypes(scheme) for name in _TABLES[dtype]]
    if scheme and not formats:
        _warn(
            path,
            ["no GEMM of aiter's is known for its quantization_config, so only bf16 is filled; see --family"],
        )
    return formats


def _has_biases(config: Config) -> bool:
    # Qwen2's config does not state that Q, K and V have one.
    is_stated = any(name.endswith("bias") and value is True for name, value in config.values.items())
    return is_stated or config.model_type.startswith("qwen2")


def _warn(path: Path, notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(f"{path}: {note if note.isprintable() else ascii(note)}", TilepickWarning, stacklevel=2)
