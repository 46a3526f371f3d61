"""Reads a file's problems as the op has them now, whatever fields it has gained since the file was stored."""

from collections.abc import Iterable, Mapping
from typing import Any

from tilepick.errors import InputError, unknown
from tilepick.ops.declaration import Declaration
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

# Files of format 1 name only their op.
_FORMAT_1 = {
    "gemm": (("m", "n", "k", "batch"), ("dtype", "layout")),
    "fmha": (
        ("batch", "heads", "seqlen_q", "seqlen_k", "head_dim", "kv_heads", "v_dim"),
        ("dtype", "mask", "layout"),
    ),
}


def declaration_in(header: Mapping[str, Any], origin: object) -> Declaration:
    """Read the op's declaration from a part's header or a model's manifest."""
    try:
        if "declaration" in header:
            return Declaration.from_json(header["declaration"])
        if header["op"] not in _FORMAT_1:
            raise unknown("op", header["op"], _FORMAT_1)
        return Declaration(header["op"], *_FORMAT_1[header["op"]])
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


class StoredFields:
    """This maps a file's fields onto the op's.

    It raises InputError if the op has lost a field, or gained one that has no default: rows would be misread.
    """

    def __init__(self, stored: Declaration, op: Op, origin: object) -> None:
        self.stored, self._kind = stored, op.problem
        kind, had = op.problem, stored.sizes + stored.variants
        lost = (set(stored.sizes) - set(kind.size_fields)) | (set(stored.variants) - set(kind.variant_fields))
        if lost:
            raise InputError(
                f"{origin} has the field {min(lost)}, and {op.name} here does not; "
                "use the op or the tilepick that wrote it, or another folder"
            )
        self.gained = [name for name in kind.size_fields + kind.variant_fields if name not in had]
        if unfilled := [n for n in self.gained if n not in kind.defaults and n not in kind.size_fallbacks]:
            raise InputError(
                f"{origin} is from before {op.name} had the field {unfilled[0]}; "
                "give that field a default, or use another folder"
            )

    def completed(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Adds the gained sizes, or variant fields, to the stored ones."""
        whole, kind = dict(values), self._kind
        for name in self.gained:
            whole[name] = whole.get(kind.size_fallbacks.get(name, ""), kind.defaults.get(name))
        return whole

    def sizes(self, stored: Iterable[int]) -> tuple[int, ...]:
        """Return the op's sizes from a row that starts with the stored sizes."""
        if self.stored.sizes == self._kind.size_fields:
            return tuple(stored)[: len(self.stored.sizes)]
        whole = self.completed(dict(zip(self.stored.sizes, stored, strict=False)))
        return tuple(whole[name] for name in self._kind.size_fields)

    def variant(self, stored: Iterable[str]) -> Variant:
        whole = self.completed(dict(zip(self.stored.variants, stored, strict=True)))
        return tuple(whole[name] for name in self._kind.variant_fields)
