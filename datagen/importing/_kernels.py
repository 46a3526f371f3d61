"""Tells a table's kernels apart by their settings, and gives them their traits."""

import json
import math
from typing import Any

import pandas as pd

from tilepick.datagen.readers import Results
from tilepick.datagen.readers._columns import trait_values
from tilepick.datagen.readers._roles import (
    ARCHITECTURES,
    CARDS,
    KERNELS_EPILOGUE,
    SETTINGS,
    STRIDES,
    UNIT_COUNTS,
    is_of_one_run,
)
from tilepick.datagen.readers._settings import with_settings
from tilepick.datagen.readers._tables import Table
from tilepick.errors import InputError
from tilepick.kernel import Trait

_NOT_TRAITS = (
    *STRIDES,
    *ARCHITECTURES,
    *CARDS,
    *UNIT_COUNTS,
    "op",
    "toolchain",
    "driver",
    "source",
    "cache",
    "timing_method",
)


def name_settings(results: Results, table: Table) -> None:
    """Require each kernel to have a name, and add to it any usual setting that differs under that name."""
    names = results.rows["kernel"].astype(object)
    if (nameless := names == "").all():
        raise InputError(
            f"{table.path} has no kernel column; add one, or name the settings' columns in --config"
        )
    if nameless.any():
        raise table.error(nameless.idxmax(), "the kernel has no name or setting; give it one")
    for name in () if results.op.is_declared else (name for name in SETTINGS if name in results.spare):
        values = trait_values(table, name)
        if (unclear := values.groupby(names).transform("nunique") > 1).any():
            names = names.mask(unclear, with_settings(names, {name: values}))
            results.notes.append(f"{table.header(name)} differs under one name, so it was added to the name")
    results.rows = results.rows.assign(kernel=names)


def add_traits(results: Results, table: Table) -> None:
    """Give each kernel its settings, and the spare columns that are constant for it, as JSON."""
    kernels = results.rows["kernel"]
    codes, names = pd.factorize(kernels)
    traits: list[dict[str, Trait]] = [{} for _ in names]
    if "traits" in table.frame:  # a part of another data folder
        for line, text in table.frame["traits"].dropna().groupby(kernels).head(1).items():
            traits[names.get_loc(kernels[line])] = _from_json(table, line, text)
    spare = [name for name in results.spare if name not in _NOT_TRAITS and not is_of_one_run(name)]
    columns = {name: trait_values(table, name) for name in spare}
    columns |= {name: _launched(values[kernels.index]) for name, values in table.settings.items()}
    varying = []
    for name, values in columns.items():
        stated = pd.DataFrame({"kernel": codes, "value": values}).dropna().drop_duplicates()
        if not (again := stated["kernel"].duplicated()).any():
            for code, value in stated.itertuples(index=False):
                traits[code]["epilogue" if name == KERNELS_EPILOGUE else name] = value
        elif name in table.settings:
            raise table.error(again.idxmax(), "its settings spell another kernel's name; remove their commas")
        else:
            varying.append(table.header(name))
    text = pd.Series([json.dumps(entry, sort_keys=True) if entry else None for entry in traits], dtype=object)
    results.rows = results.rows.assign(traits=text.iloc[codes].set_axis(kernels.index))
    if varying:
        results.notes.append(
            f"ignored {', '.join(varying)}: not constant for each kernel; "
            "name any that is a kernel's setting in --config"
        )


def _launched(values: pd.Series) -> pd.Series:
    """Take None among numbers for Python's, which a kernel's name records and its traits leave out."""
    is_numeric = {value for value in values.unique() if isinstance(value, str)} == {"None"}
    return values.where(values != "None", None) if is_numeric else values


def _from_json(table: Table, line: Any, text: Any) -> dict[str, Trait]:
    try:
        stated = json.loads(text)
    except (TypeError, ValueError, RecursionError):
        stated = None
    if not isinstance(stated, dict) or not all(isinstance(value, Trait) for value in stated.values()):
        raise table.error(line, "traits must be a JSON object of numbers and text; correct or rename it")
    return {
        name: value for name, value in stated.items() if not isinstance(value, float) or math.isfinite(value)
    }
