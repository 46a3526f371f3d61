"""What `tilepick train` trains when it is given no data: the kernels that the Triton drop-in has recorded."""

import math
from pathlib import Path
from typing import NamedTuple

from tilepick.datagen.store.folder import list_parts
from tilepick.errors import InputError, TilepickError
from tilepick.selection.model_folder import MANIFEST
from tilepick.selection.recordings import recordings, recordings_folder


class Job(NamedTuple):
    data: Path
    device: str | None
    out: Path


def recorded_jobs(device: str | None, everything: bool) -> list[Job]:
    """Return a job for each recording that is newer than its model, or for all with `everything`.

    The kernel recorded last comes last.
    """
    newest: dict[Job, float] = {}
    for recording in recordings():
        try:
            parts = list_parts(recording.data)
        except (TilepickError, OSError):
            # Its job meets the same error, and reports it without holding up the others.
            newest[Job(recording.data, device, recording.model(device or ""))], parts = math.inf, []
        for part in parts:
            if device in (None, name := part.device.name):
                job = Job(recording.data, name, recording.model(name))
                newest[job] = max(newest.get(job, 0), _modified(part.path))
    if not newest:
        raise InputError(
            f"there is nothing to train in {recordings_folder()}; pass --data and --out, "
            "or first run a kernel under tilepick.integrations.triton.autotune"
        )
    due = [job for job in newest if everything or newest[job] >= _modified(job.out / MANIFEST)]
    return sorted(due, key=newest.__getitem__)


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0
