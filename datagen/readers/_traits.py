"""Takes kernel traits from a table's spare columns."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from tilepick.datagen.readers._columns import setting_values, typed, typed_value
from tilepick.datagen.readers._roles import KERNELS_EPILOGUE
from tilepick.datagen.readers._tables import Table
from tilepick.kernel import Trait


def trait_text(table: Table, kernels: pd.Series, offered: Sequence[str]) -> tuple[pd.Series, list[str]]:
    """Each row's traits as JSON, from the `offered` columns that are constant for a kernel; then the rest."""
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


def with_settings(table: Table, names: pd.Series, settings: Sequence[str]) -> pd.Series:
    """Each name followed by the row's settings, as `Op.kernel` spells them. An empty one is left out."""
    for setting in settings:
        values = setting_values(table, setting)
        names = names.mask(values.notna(), names + f",{setting}=" + values.dropna().map(str).astype(object))
    return names.str.removeprefix(",").astype(object)


def _from_json(table: Table, line: Any, text: Any) -> dict[str, Trait]:
    try:
        stated = json.loads(text)
    except (TypeError, ValueError, RecursionError):
        stated = None
    if not isinstance(stated, dict) or not all(isinstance(value, Trait) for value in stated.values()):
        raise table.error(line, "traits must be a JSON object of numbers and text; correct or rename it")
    plain = {name: value if isinstance(value, str) else typed_value(value) for name, value in stated.items()}
    return {name: value for name, value in plain.items() if value is not None}
