"""Reads a cache file of Kernel Tuner, which has one kernel's configurations on one problem."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from tilepick.datagen.readers import Choices, Reader, Results
from tilepick.datagen.readers._headers import spelling
from tilepick.datagen.readers._roles import TUNED_KERNEL
from tilepick.datagen.readers._tables import Table
from tilepick.datagen.readers._text import read_head, read_text
from tilepick.datagen.readers._verdicts import may_be_verdict
from tilepick.datagen.readers.plain import table_results
from tilepick.errors import InputError
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

_SIGNATURE = re.compile(r'"tune_params_keys"\s*:|"cache"\s*:\s*\{')
# Older releases write one of these in place of the time, and newer ones under `__error__`.
_FAILURES = {
    "InvalidConfig": "unsupported",
    "CompilationFailedConfig": "build_failed",
    "RuntimeFailedConfig": "crashed",
    "ErrorConfig": "crashed",
}
_AXES = ("size_x", "size_y", "size_z")


class KernelTunerCache:
    name = "Kernel Tuner cache"
    order = 15
    op_name: str | None = None

    def recognises(self, path: Path) -> bool:
        return bool(_SIGNATURE.search(read_head(path)))

    def read(self, path: Path, op: Op, variant: Variant, choices: Choices) -> Results:
        if not op.is_declared:
            raise InputError(
                f"{path} is a cache of Kernel Tuner's; leave out --op, or name an op of your own"
            )
        content, table = _load(path), Table(path, pd.DataFrame())
        keys = content["tune_params_keys"]
        records = [_record(entry, keys) for entry in content["cache"].values()]
        frame = pd.DataFrame(records, range(1, len(records) + 1), dtype=object)
        fields = [*op.problem.size_fields, *op.problem.variant_fields]
        # A parameter that the op does not declare still tells kernels apart.
        further = [key for key in keys if key not in (*fields, *op.declaration.config, *choices.config)]
        for key in (key for key in keys if key not in fields):
            values = [_value(entry[key]) for entry in content["cache"].values()]
            table.settings[key] = pd.Series(values, frame.index, object)
        stated = {"device_name": content.get("device_name") or None, TUNED_KERNEL: content.get("kernel_name")}
        stated = {name: None if value is None else str(value) for name, value in stated.items()}
        table.frame = frame.assign(**stated, **_sizes(path, content, op))
        return table_results(table, op, variant, replace(choices, config=[*choices.config, *further]))


def declared_by(path: Path) -> tuple[str, list[str], list[str]] | None:
    """Return the name, sizes and settings of the op that a cache holds, or None for any other file."""
    if not (path.is_file() and READER.recognises(path)):
        return None
    content = _load(path)
    name = re.sub(r"\W+", "_", str(content.get("kernel_name") or "kernel"), flags=re.ASCII)
    return name, list(_AXES[: len(_problem_size(path, content))]), content["tune_params_keys"]


def _load(path: Path) -> dict[str, Any]:
    """Parse a cache. Kernel Tuner leaves one open until it ends, and a kill may cut its last entry short."""
    text, content = read_text(path).rstrip(), None
    for whole in (text, text.removesuffix(",") + "}}", text + "}", text[: text.rfind("},") + 1] + "}}"):
        with suppress(ValueError, RecursionError):
            content = json.loads(whole)
            break
    if not isinstance(content, dict):
        raise InputError(f"{path} is damaged, or ends before its first entry does; copy it again")
    keys, entries = content.get("tune_params_keys"), content.get("cache")
    if not (
        isinstance(keys, list) and all(isinstance(key, str) for key in keys) and isinstance(entries, dict)
    ):
        raise InputError(
            f"{path} is not laid out as Kernel Tuner's cache; it needs tune_params_keys and cache"
        )
    if not entries:
        raise InputError(f"{path} holds no entry yet; wait for Kernel Tuner to time a configuration")
    for label, entry in entries.items():
        if lacking := [key for key in keys if not isinstance(entry, dict) or key not in entry]:
            raise InputError(f"{path}: the entry {label[:80]!r} has no {lacking[0]}; mend or remove it")
        if not isinstance(entry, dict):
            raise InputError(f"{path}: the entry {label[:80]!r} is not an object; mend or remove it")
    return content


def _record(entry: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """Return an entry's time, outcome and parameters, with any metric of the user's that may be a verdict."""
    measured = {name: value for name, value in entry.items() if name not in keys}
    failure = next((x for x in measured.values() if isinstance(x, str) and x in _FAILURES), None)
    record = {
        spelling(name): str(value)
        for name, value in measured.items()
        if may_be_verdict(spelling(name)) and value is not None and not failure
    }
    time = None if failure or measured.get("time") is None else str(measured["time"])
    outcome = {"run_status": _FAILURES.get(failure or ""), "reason": failure, "time_ms": time}
    return record | outcome | {key: str(entry[key]) for key in keys}


def _value(value: Any) -> Any:
    return value if isinstance(value, int | float | str) else str(value)


def _problem_size(path: Path, content: dict[str, Any]) -> list[Any]:
    stated = content.get("problem_size")
    sizes = stated if isinstance(stated, list) else [stated]
    if not 1 <= len(sizes) <= len(_AXES) or not all(
        re.fullmatch(r"\d+(?:\.0)?", str(size)) for size in sizes
    ):
        raise InputError(
            f"{path} has {json.dumps(stated)[:80]} for its problem_size; "
            'write the sizes that were tuned there, as in "problem_size": [4096, 4096]'
        )
    return sizes


def _sizes(path: Path, content: dict[str, Any], op: Op) -> dict[str, str]:
    """Give the problem's sizes, in order, to those of the op that are not among the parameters."""
    names = [name for name in op.problem.size_fields if name not in content["tune_params_keys"]]
    sizes = [str(size) for size in _problem_size(path, content)]
    # To Kernel Tuner, a size that is left out is 1.
    padded = sizes + ["1"] * (len(_AXES) - len(sizes))
    if len(names) > len(padded) or set(padded[len(names) :]) - {"1"}:
        raise InputError(
            f"{path} has a problem_size of {', '.join(sizes)}, and {op.name} has the sizes "
            f"{', '.join(op.problem.size_fields)}; give --sizes a name for each, in that order"
        )
    if len(names) > len(sizes) and names != list(_AXES[: len(names)]):
        raise InputError(f"{path} states no {names[len(sizes)]}; add it to its problem_size")
    return dict(zip(names, padded, strict=False))


READER: Reader = KernelTunerCache()
