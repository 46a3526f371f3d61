"""Kernels that the user has pinned or denied."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tilepick.errors import InputError
from tilepick.ops.lookup import get_op, op_names
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant

_OVERRIDES_VARIABLE = "TILEPICK_OVERRIDES"
_Complete = Callable[[list[str | None]], Variant]


class Overrides(NamedTuple):
    pinned: Mapping[Problem, str] = {}
    denied: frozenset[str] = frozenset()

    def on_top_of(self, other: Overrides) -> Overrides:
        return Overrides({**other.pinned, **self.pinned}, other.denied | self.denied)


def overrides_from_environment(op: Op, complete: _Complete) -> Overrides:
    """Read the file that $TILEPICK_OVERRIDES names: `{"deny": [name], "pin": [{"kernel": name, "m": 1}]}`.

    `complete` fills in the variant fields that a pin of `op` leaves out, as it does for a pick.
    """
    path = os.environ.get(_OVERRIDES_VARIABLE)
    if not path:
        return Overrides()
    try:
        content = json.loads(Path(path).read_bytes())
        if set(content) - {"pin", "deny"} or not isinstance(content.get("deny", []), list):
            raise ValueError('it may hold two lists, "pin" and "deny"')
        pinned = {}
        for entry in content.get("pin", []):
            name, named = entry.pop("kernel"), entry.pop("op", "gemm")
            if named == op.name:
                pinned[_pinned_problem(op, name, entry, complete)] = name
            elif named in op_names():
                pinned[get_op(named).problem(**entry)] = name
        denied = content.get("deny", [])
        if not all(isinstance(name, str) for name in (*denied, *pinned.values())):
            raise ValueError("a kernel is given by its name")
        return Overrides(pinned, frozenset(denied))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"cannot use ${_OVERRIDES_VARIABLE}, {path} ({error}); see docs/selecting.md"
        ) from error


def _pinned_problem(op: Op, kernel: str, entry: Mapping[str, Any], complete: _Complete) -> Problem:
    """Make a pin's problem. A field that it leaves out is first looked for in the kernel's name."""
    kind, parsed = op.problem, (source.parse(kernel) for source in op.sources if source.parse)
    fields = {**next((kind.built_for(found.traits) for found in parsed if found), {}), **entry}
    given = [kind.canonical(name, fields[name]) if name in fields else None for name in kind.variant_fields]
    return kind(**fields | dict(zip(kind.variant_fields, complete(given), strict=True)))
