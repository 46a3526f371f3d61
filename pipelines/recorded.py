"""What `tilepick train` trains when it is given no data: the kernels that the Triton tuner has recorded."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tilepick.datagen.store.folder import list_parts
from tilepick.errors import InputError, ModelError, TilepickError
from tilepick.home import write_atomically
from tilepick.integrations.tuner.real_sizes import tabulate_real_sizes
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.recordings import recordings, recordings_folder


class Job(NamedTuple):
    data: Path
    device: str | None
    out: Path
    rows: int | None = None  # of a recording, before it was read

    def note_done(self) -> None:
        """Rows that were recorded in the meantime are then still due."""
        if self.rows is not None and self.out.parent == self.data.parent:
            write_atomically(self._note, json.dumps(self.rows).encode())

    def is_done(self) -> bool:
        with suppress(OSError, ValueError, ModelError):
            model = ModelFolder(self.out)
            return (
                all(map(model.read, model.manifest["files"]))
                and json.loads(self._note.read_bytes()) == self.rows
            )
        return False

    @property
    def _note(self) -> Path:
        return self.out.with_name(f"rows-in-{self.out.name}.json")


def recorded_jobs(device: str | None, everything: bool) -> list[Job]:
    """Return a job for each recording whose model lacks rows or is damaged, or for all with `everything`.

    The kernel recorded last comes last.
    """
    outdone, jobs = tabulate_real_sizes(), {}
    for recording in (recording for recording in recordings() if recording not in outdone):
        try:
            parts = list_parts(recording.data)
        except (TilepickError, OSError):
            # Its job meets the same error, and reports it without holding up the others.
            jobs[Job(recording.data, device, recording.model(device or ""))], parts = "", []
        for name in (
            name for name in dict.fromkeys(part.device.name for part in parts) if device in (None, name)
        ):
            own = [part for part in parts if part.device.name == name]
            job = Job(recording.data, name, recording.model(name), sum(part.rows for part in own))
            jobs[job] = max(part.path.name for part in own)
    if not jobs:
        raise InputError(
            f"there is nothing to train in {recordings_folder()}; pass --data and --out, "
            "or first run a Triton program under `tilepick run`"
        )
    return sorted((job for job in jobs if everything or not job.is_done()), key=jobs.__getitem__)
