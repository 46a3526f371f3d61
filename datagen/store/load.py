"""Loads a data folder for training or scoring."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tilepick.datagen.store.folder import list_parts, parts_for, read_parts
from tilepick.datagen.store.newest import rows_that_count
from tilepick.datagen.store.parts import AMONG_FASTEST, VERSIONS, Part
from tilepick.devices.description import Device
from tilepick.devices.presets import unlisted_name
from tilepick.errors import InputError
from tilepick.features.names import describe
from tilepick.kernel import Kernel
from tilepick.kernels.runner import FAILURES
from tilepick.models.dataset import Dataset, Row
from tilepick.ops.op import Op

_PROVENANCE = ("cache", "timing_method", "run", *VERSIONS)


def load_dataset(folder: Path, device: str | None = None, cache: str | None = None) -> Dataset:
    """One device's rows. Timings from a warm cache are used when asked for, or when there are no others."""
    parts = parts_of_device(folder, device)
    op = parts[0].op
    fields = [*op.problem.size_fields, *op.problem.variant_fields]
    frame = rows_that_count(parts, ["time_us", "traits", "original", "reason"], cache)
    if not (frame["status"] == "ok").any():
        raise InputError(
            f"{folder} holds no {f'{cache}-cache ' if cache else ''}timings; run `tilepick datagen`"
        )
    # Sorting makes the dataset, and so the model, independent of how the rows fell into files.
    for name in ("kernel", *op.problem.variant_fields):
        used = frame[name].cat.remove_unused_categories()
        frame[name] = used.cat.reorder_categories(sorted(used.cat.categories))
    frame["problem"] = frame.groupby(fields, observed=True).ngroup()
    frame = frame.sort_values(["problem", "kernel"])
    statuses = frame["status"].astype(pd.CategoricalDtype(["ok", *FAILURES]))
    times = frame["time_us"].where(
        (statuses == "ok") & (frame["time_us"] > 0) & np.isfinite(frame["time_us"])
    )
    problems = [op.problem(**row) for row in frame.drop_duplicates("problem")[fields].to_dict("records")]
    # Imported rows name no driver. Where there is one kernel in all, only aiter's has won anything.
    is_searched = frame["original"].notna() | (frame["kernel"].nunique() > 1)
    shortlisted = frame["reason"] == AMONG_FASTEST
    alone = frame["driver"].isna() & ~frame["problem"].duplicated(keep=False) & is_searched & ~shortlisted
    originals = frame.loc[times.notna() & frame["original"].notna(), ["problem", "kernel", "original"]]
    return Dataset(
        op,
        parts[-1].device,
        problems=problems,
        kernels=_kernels(frame, op, parts[-1].device),
        problem_index=frame["problem"].to_numpy(np.int32),
        kernel_index=frame["kernel"].cat.codes.to_numpy(np.int32),
        time_us=times.to_numpy(np.float64),
        faulty=statuses.isin(["wrong", "crashed", "build_failed"]).to_numpy(),
        provenance={name: sorted(frame[name].dropna().unique()) for name in _PROVENANCE},
        winners_alone=frozenset(problems[index] for index in frame.loc[alone, "problem"]),
        shortlisted=frozenset(problems[index] for index in frame.loc[shortlisted, "problem"]),
        originals={(problems[index], name): row for index, name, row in originals.itertuples(index=False)},
    )


def stored_timings(folder: Path, op: Op, device: Device, cache: str) -> list[Row]:
    """The rows that a search may start from; none if the folder has no timing of the device."""
    if parts := parts_for(folder, op, device):
        stored = read_parts(parts, ["status", "cache"])
        if ((stored["status"] == "ok") & ((stored["cache"] == "warm") == (cache == "warm"))).any():
            return load_dataset(folder, device.name, cache).rows()
    return []


def parts_of_device(folder: Path, device: str | None) -> list[Part]:
    parts = list_parts(folder)
    if not parts:
        raise InputError(f"{folder} holds no data; fill it with `tilepick datagen` or `tilepick import`")
    if len({part.op.name for part in parts}) > 1:
        raise InputError(f"{folder} mixes ops; give each a folder of its own")
    names = sorted({part.device.name for part in parts})
    if device not in names:
        # A card that has since got a preset still answers to its earlier name.
        device = next((part.device.name for part in parts if unlisted_name(part.device) == device), device)
    if device not in names and (device is not None or len(names) > 1):
        raise InputError(f"{folder} holds data for {' and '.join(names)}; name one of them with --device")
    parts = [part for part in parts if device in (None, part.device.name)]
    if other := next((part for part in parts if not part.device.same_chip(parts[0].device)), None):
        raise InputError(
            f"{folder} holds data from both {parts[0].device} and {other.device}, as in {other.path.name}; "
            "give each a folder of its own"
        )
    return parts


def _kernels(frame: pd.DataFrame, op: Op, device: Device) -> list[Kernel]:
    stated: dict[str, dict[str, Any]] = {}
    for name, text in frame[["kernel", "traits"]].dropna().drop_duplicates().itertuples(index=False):
        try:
            stated.setdefault(name, {}).update(json.loads(text))
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"the stored traits of {name} are not a JSON object: {text[:80]}") from None
    kernels = [describe(name, stated.get(name), device) for name in frame["kernel"].cat.categories]
    return [replace(kernel, rules=kernel.rules + op.rules_for(kernel.traits)) for kernel in kernels]
