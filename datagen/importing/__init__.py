"""Adds measurements made elsewhere to a data folder."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from tilepick.datagen.importing import _top_k
from tilepick.datagen.importing._devices import keep_device
from tilepick.datagen.importing._kernels import add_traits, name_settings
from tilepick.datagen.importing._new_rows import new_rows
from tilepick.datagen.importing._repeats import problem_key, require_agreement, require_true_repeats
from tilepick.datagen.readers import Choices as Choices
from tilepick.datagen.readers import Results, read_results
from tilepick.datagen.readers._times import flops_of
from tilepick.datagen.store.folder import Writer, list_parts, read_parts
from tilepick.devices.description import Device
from tilepick.errors import InputError
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant


@dataclass(frozen=True)
class Imported:
    file: str
    format: str
    added: int
    skipped: dict[str, int]
    notes: list[str]


def import_files(
    files: Sequence[Path],
    folder: Path,
    device: Device,
    op: Op,
    variant: Variant,
    choices: Choices,
) -> list[Imported]:
    """Add files' rows to a folder.

    Every file is read before any is stored, so one bad file changes nothing.
    """
    choices = replace(choices, whole=_whole_settings(folder))
    contents = [read_file(path, op, variant, device, choices) for path in files]
    op = contents[0].op
    for path, results in zip(files, contents, strict=True):
        if results.op != op:
            raise InputError(
                f"{path} holds {results.op.name} results and {files[0]} does not; import them apart"
            )
    writer = Writer(folder, op, device)
    stored = _stored(folder, op, device)
    sources = {str(folder): stored} if len(stored) else {}
    for path, results in zip(files, contents, strict=True):
        sources[str(path)] = results.rows
        require_agreement(op, sources, results.table.settings if results.table else ())
    report: list[Imported] = []
    for path, results in zip(files, contents, strict=True):
        known = _stored(folder, op, device) if report else stored
        rows, skipped = new_rows(results, _top_k.without_unmarked(known) if choices.top_k else known)
        writer.write(rows.assign(tflops=flops_of(op, rows) / rows["time_us"] / 1e6, toolchain=results.format))
        report.append(Imported(str(path), results.format, len(rows), dict(+skipped), _notes(results)))
    return report


def read_file(path: Path, op: Op, variant: Variant, device: Device, choices: Choices) -> Results:
    """Read a file's rows for one device, tell their kernels apart, and give them their traits."""
    results = read_results(path, op, variant, choices)
    table = results.table
    if not table and (choices.config or choices.where or choices.ignore):
        raise InputError(f"{path} has no columns; leave out --config, --where and --ignore")
    keep_device(results, device)
    if results.rows.empty:
        raise InputError(f"{path} has no usable row ({'; '.join(+results.skipped) or 'it is empty'})")
    if table:
        name_settings(results, table)
        require_true_repeats(results, table)
        add_traits(results, table)
    if choices.top_k:
        results.rows = _top_k.marked(results.rows)
    else:
        results.notes = [*results.notes, *_top_k.hints(results.op, results.rows)]
    return results


def _notes(results: Results) -> list[str]:
    if not results.table:
        return results.notes
    statuses = results.rows["status"]
    failures = statuses[statuses != "ok"].value_counts().items()
    return [*results.notes, *(f"{count} rows are marked as failures: {status}" for status, count in failures)]


def _whole_settings(folder: Path) -> frozenset[str]:
    """Return the settings that are integers in every stored kernel's name."""
    parts = list_parts(folder)
    names = read_parts(parts, ["kernel"])["kernel"].dropna().unique() if parts else ()
    stated = {pair for name in names for pair in re.findall(r"(\w+)=(.*?)(?=,\w+=|$)", name)}
    others = {setting for setting, value in stated if not re.fullmatch(r"-?\d+|None", value)}
    return frozenset(setting for setting, _ in stated) - others


def _stored(folder: Path, op: Op, device: Device) -> pd.DataFrame:
    columns = ["kernel", *problem_key(op), "cache", "timing_method", "traits", "status", "reason", "driver"]
    parts = [part for part in list_parts(folder, op) if part.device.name == device.name]
    return read_parts(parts, columns) if parts else pd.DataFrame(columns=columns)
