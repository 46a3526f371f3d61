"""Adds measurements made elsewhere to a data folder."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from tilepick.datagen.importing import _top_k
from tilepick.datagen.importing._devices import keep_device
from tilepick.datagen.importing._kernels import add_traits, name_settings
from tilepick.datagen.importing._repeats import (
    mark_conditions,
    merge_repeats,
    problem_key,
    require_agreement,
    require_true_repeats,
)
from tilepick.datagen.readers import Results, read_results
from tilepick.datagen.readers._columns import error_ratios, typed, typed_value
from tilepick.datagen.readers._tables import Table
from tilepick.datagen.readers._times import flops_of
from tilepick.datagen.store.folder import Writer, list_parts, read_parts
from tilepick.devices.description import Device
from tilepick.errors import InputError
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant


@dataclass(frozen=True)
class Choices:
    """Holds what the user says of a table's columns."""

    config: Sequence[str] = ()  # settings of the kernel, beyond those that the op declares
    where: Mapping[str, str] = field(default_factory=dict)  # the value of each row that is kept
    ignore: Sequence[str] = ()  # may differ between repeats
    max_error: float = 0.05  # as in aiter's tuner
    top_k: bool = False  # whether each problem lists only its few fastest kernels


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
    choices: Choices = Choices(),
) -> list[Imported]:
    """Add files' rows to a folder.

    Every file is read before any is stored, so one bad file changes nothing.
    """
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
        require_agreement(op, sources)
    report: list[Imported] = []
    for path, results in zip(files, contents, strict=True):
        known = _stored(folder, op, device) if report else stored
        rows, skipped = _new_rows(results, _top_k.without_unmarked(known) if choices.top_k else known)
        writer.write(rows.assign(tflops=flops_of(op, rows) / rows["time_us"] / 1e6, toolchain=results.format))
        report.append(Imported(str(path), results.format, len(rows), dict(+skipped), _notes(results)))
    return report


def read_file(path: Path, op: Op, variant: Variant, device: Device, choices: Choices) -> Results:
    """Read a file's rows for one device, tell their kernels apart, and give them their traits."""
    results = read_results(path, op, variant)
    table = results.table
    if not table and (choices.config or choices.where or choices.ignore):
        raise InputError(f"{path} has no columns; leave out --config, --where and --ignore")
    ignored = [table.find(header) for header in choices.ignore] if table else []
    keep_device(results, device, ignored)
    if table:
        _keep_where(results, table, choices.where)
    if results.rows.empty:
        raise InputError(f"{path} has no usable row ({'; '.join(+results.skipped) or 'it is empty'})")
    if table:
        results.spare = [name for name in results.spare if name not in ignored]
        _mark_inexact(results, table, choices.max_error, ignored)
        name_settings(results, table, choices.config)
        require_true_repeats(results, table, choices.config)
        add_traits(results, table, choices.config)
    if choices.top_k:
        results.rows = _top_k.marked(results.rows)
    else:
        results.notes = [*results.notes, *_top_k.hints(results.op, results.rows)]
    return results


def _keep_where(results: Results, table: Table, where: Mapping[str, str]) -> None:
    for header, wanted in where.items():
        name = table.find(header)
        if name in results.op.problem.variant_fields:
            others = results.rows[name] != results.op.problem.canonical(name, wanted)
        else:
            others = typed(table, name).fillna("") != typed_value(wanted)
        results.leave_out(others, f"{header} is not {wanted}")


def _mark_inexact(results: Results, table: Table, max_error: float, ignored: Sequence[str]) -> None:
    for name, ratios in error_ratios(table).items():
        rows = results.rows
        wrong = (ratios > max_error) & (rows["status"] == "ok") & (name not in ignored)
        results.rows = rows.assign(
            status=rows["status"].mask(wrong, "wrong"),
            reason=rows["reason"].mask(wrong, f"{table.header(name)} is over {max_error:g}"),
            time_us=rows["time_us"].mask(wrong),
        )


def _notes(results: Results) -> list[str]:
    if not results.table:
        return results.notes
    statuses = results.rows["status"]
    failures = statuses[statuses != "ok"].value_counts().items()
    return [*results.notes, *(f"{count} rows are marked as failures: {status}" for status, count in failures)]


def _stored(folder: Path, op: Op, device: Device) -> pd.DataFrame:
    columns = ["kernel", *problem_key(op), "cache", "timing_method", "traits", "status", "reason", "driver"]
    parts = [part for part in list_parts(folder, op) if part.device.name == device.name]
    return read_parts(parts, columns) if parts else pd.DataFrame(columns=columns)


def _new_rows(results: Results, stored: pd.DataFrame) -> tuple[pd.DataFrame, Counter[str]]:
    key, skipped = ["kernel", *problem_key(results.op), "warm", "as_network"], results.skipped.copy()
    rows = merge_repeats(mark_conditions(results.rows.reset_index(drop=True)), key)
    skipped["merged with a repeat of the same pair"] = len(results.rows) - len(rows)
    if len(stored):
        known = pd.MultiIndex.from_frame(rows[key]).isin(
            pd.MultiIndex.from_frame(mark_conditions(stored)[key])
        )
        rows, skipped["already stored"] = rows[~known], int(known.sum())
    return rows, skipped
