"""Tells a table's kernels apart by their settings, and gives them their traits."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from tilepick.datagen.readers import Results
from tilepick.datagen.readers._columns import typed, typed_value, with_settings
from tilepick.datagen.readers._roles import (
    ARCHITECTURES,
    CARDS,
    KERNELS_EPILOGUE,
    SETTINGS,
    STRIDES,
    UNIT_COUNTS,
    is_of_one_run,
)
from tilepick.datagen.readers._tables import Table
from tilepick.errors import InputError
from tilepick.kernel import Trait

_NOT_TRAITS = (*STRIDES, *ARCHITECTURES, *CARDS, *UNIT_COUNTS, "op", "toolchain", "driver", "source")


def name_settings(results: Results, table: Table, config: Sequence[str]) -> None:
    """Add the `config` columns to the kernels' names, and any usual setting that differs under one name."""
    names = results.rows["kernel"].astype(object)
    if config:
        names = with_settings(table, names, list(map(table.find, config)))
    if (nameless := names == "").all():
        raise InputError(
            f"{table.path} has no kernel column; add one, or name the settings' columns in --config"
        )
    if nameless.any():
        raise table.error(nameless.idxmax(), "the kernel has no name or setting; give it one")
    for name in () if results.op.is_declared else SETTINGS:
        if (
            name in results.spare
            and (unclear := typed(table, name).groupby(names).transform("nunique") > 1).any()
        ):
            names = names.mask(unclear, with_settings(table, names, [name]))
            results.notes.append(f"{table.header(name)} differs under one name, so it was added to the name")
    results.rows = results.rows.assign(kernel=names)


def add_traits(results: Results, table: Table, config: Sequence[str]) -> None:
    settings = (*results.op.declaration.config, *map(table.find, config))
    spare = [name for name in results.spare if name not in _NOT_TRAITS and not is_of_one_run(name)]
    offered = list(dict.fromkeys([*spare, *(name for name in settings if name in table.frame)]))
    traits, varying = _trait_text(table, results.rows["kernel"], offered)
    results.rows = results.rows.assign(traits=traits)
    if varying:
        results.notes.append(
            f"ignored {', '.join(map(table.header, varying))}: not constant for each kernel; "
            "name any that is a kernel's setting in --config"
        )


def _trait_text(table: Table, kernels: pd.Series, offered: Sequence[str]) -> tuple[pd.Series, list[str]]:
    """Return each row's traits as JSON, and the `offered` columns that are not constant for a kernel."""
    codes, names = pd.factorize(kernels)
    traits: list[dict[str, Trait]] = [{} for _ in names]
    if "traits" in table.frame:  # a part of another data folder
        for line, text in table.frame["traits"].dropna().groupby(kernels).head(1).items():
            traits[names.get_loc(kernels[line])] = _from_json(table, line, text)
    varying = []
    for name in offered:
        stated = pd.DataFrame({"kernel": codes, "value": typed(table, name)}).dropna().drop_duplicates()
        if stated["kernel"].duplicated().any():
            varying.append(name)
            continue
        for code, value in stated.itertuples(index=False):
            traits[code]["epilogue" if name == KERNELS_EPILOGUE else name] = value
    text = pd.Series([json.dumps(entry, sort_keys=True) if entry else None for entry in traits], dtype=object)
    return text.iloc[codes].set_axis(kernels.index), varying


def _from_json(table: Table, line: Any, text: Any) -> dict[str, Trait]:
    try:
        stated = json.loads(text)
    except (TypeError, ValueError, RecursionError):
        stated = None
    if not isinstance(stated, dict) or not all(isinstance(value, Trait) for value in stated.values()):
        raise table.error(line, "traits must be a JSON object of numbers and text; correct or rename it")
    plain = {name: value if isinstance(value, str) else typed_value(value) for name, value in stated.items()}
    return {name: value for name, value in plain.items() if value is not None}
