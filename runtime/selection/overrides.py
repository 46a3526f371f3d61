"""Kernels that the user has pinned or denied."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tilepick.errors import InputError
from tilepick.ops.lookup import get_op
from tilepick.ops.problem import Problem

_OVERRIDES_VARIABLE = "TILEPICK_OVERRIDES"


class Overrides(NamedTuple):
    pinned: Mapping[Problem, str] = {}
    denied: frozenset[str] = frozenset()

    def on_top_of(self, other: Overrides) -> Overrides:
        return Overrides({**other.pinned, **self.pinned}, other.denied | self.denied)


def overrides_from_environment() -> Overrides:
    """Read the file that $TILEPICK_OVERRIDES names: `{"deny": [name], "pin": [{"kernel": name, "m": 1}]}`."""
    path = os.environ.get(_OVERRIDES_VARIABLE)
    if not path:
        return Overrides()
    try:
        content = json.loads(Path(path).read_bytes())
        if set(content) - {"pin", "deny"} or not isinstance(content.get("deny", []), list):
            raise ValueError('it may hold two lists, "pin" and "deny"')
        pinned = {}
        for entry in content.get("pin", []):
            name, op = entry.pop("kernel"), get_op(entry.pop("op", "gemm"))
            pinned[op.problem(**entry)] = name
        denied = content.get("deny", [])
        if not all(isinstance(name, str) for name in (*denied, *pinned.values())):
            raise ValueError("a kernel is given by its name")
        return Overrides(pinned, frozenset(denied))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"cannot use ${_OVERRIDES_VARIABLE}, {path} ({error}); see docs/selecting.md"
        ) from error
