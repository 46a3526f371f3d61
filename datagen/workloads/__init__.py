"""Reads the problems in a user's own files. The format is told from the content, never from the name."""

from pathlib import Path

from tilepick.datagen.readers._tables import has_header, is_parquet, read_table, required_columns
from tilepick.datagen.workloads import _hugging_face, _logs, _plain, _trace
from tilepick.datagen.workloads.workload import Workload, WorkloadSettings
from tilepick.errors import InputError
from tilepick.ops.op import Op

__all__ = ["Workload", "WorkloadSettings", "read_workload"]


def read_workload(path: Path, op: Op, settings: WorkloadSettings) -> Workload:
    """Read a file's problems of `op`. If it has none, raise an InputError that says why."""
    workload = Workload(path, op)
    _read(workload, settings)
    if not workload.entries:
        raise InputError(f"{path} has no {op.name} problem that can be read: {'; '.join(workload.notes)}")
    return workload


def _read(workload: Workload, settings: WorkloadSettings) -> None:
    path, op = workload.path, workload.op
    if is_parquet(path) or has_header(path, op):
        _plain.read(read_table(path, op), workload, settings)
    elif _trace.recognises(path):
        _trace.read(workload)
    elif _logs.recognises(path):
        _logs.read(workload)
    elif _hugging_face.recognises(path):
        _hugging_face.read(workload, settings)
    elif not path.stat().st_size:
        raise InputError(f"{path} is empty; give a table, a log, a trace or a model's config.json")
    else:
        raise InputError(
            f"{path} has no header with the columns {', '.join(required_columns(op))} near its top, and is "
            "neither a log with problems in it, a trace nor a model's config.json; see docs/importing.md"
        )
