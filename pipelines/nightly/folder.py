"""The folder of nightly runs. A model is never changed once written: promotion only moves one link."""

import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tilepick.errors import InputError, TilepickError
from tilepick.home import write_atomically
from tilepick.selection.locate import remember_trained
from tilepick.selection.model_folder import MANIFEST, ModelFolder
from tilepick.selection.select import forget_models

MODEL, _SUMMARY = "model", "summary.json"
# Beside a promoted model, a link to the one before it. With a single `previous` link at the top, promotion
# would take two steps, and could die between them.
_REPLACED = "replaced"
_RUN_NAME = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{8}")


class BusyError(TilepickError):
    """Another process holds the folder."""


class NightlyFolder:
    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file; choose a folder for the nightly runs")
        if (path / MANIFEST).exists():
            raise InputError(f"{path} is a model; give nightly runs a folder of their own")
        self.path = path.resolve()
        self.link, self._runs = self.path / "current", self.path / "runs"
        if self.link.exists() and not self.link.is_symlink():
            raise InputError(f"{self.link} is not a link that `tilepick nightly` made; move it away")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the folder. The lock goes when its holder dies, so a killed run never blocks the next."""
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / ".lock").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BusyError(f"another run is using {self.path}; try again when it has ended") from None
            yield

    def current(self) -> ModelFolder | None:
        return ModelFolder(self.link) if self.link.is_symlink() else None

    def run_path(self, run: str) -> Path:
        return self._runs / run

    def record(self, run: str, summary: Mapping[str, Any]) -> None:
        content = (json.dumps(summary, indent=2) + "\n").encode()
        for folder in (self.run_path(run), self.path):
            write_atomically(folder / _SUMMARY, content)

    def promote(self, run: str) -> None:
        folder = self.run_path(run)
        if self.link.is_symlink():
            (folder / _REPLACED).symlink_to(os.path.relpath(self.link.resolve(), folder))
        # After a power cut, the link must not lead to files that never reached the disk.
        for path in (*(folder / MODEL).iterdir(), folder / MODEL, folder, self._runs):
            _sync(path)
        self._serve(folder / MODEL)

    def roll_back(self) -> Path:
        """Returns to the model that the current one replaced. The current one need not be readable."""
        earlier = self._replaced()
        if earlier is None:
            raise InputError(f"{self.path} holds no earlier model to roll back to")
        self._serve(earlier)
        return earlier

    def prune(self, keep: int, run: str) -> None:
        """Leaves `run` and the newest others, `keep` in all, and the current model and its fallback."""
        needed = {path.parent for path in (self.link.resolve(), self._replaced()) if path}
        others = [
            path for path in self._runs.iterdir() if _RUN_NAME.fullmatch(path.name) and path.name != run
        ]
        for path in sorted(others, reverse=True)[keep - 1 :]:
            if path.resolve() not in needed:
                shutil.rmtree(path, ignore_errors=True)

    def _replaced(self) -> Path | None:
        link = self.link.resolve().parent / _REPLACED
        return link.resolve() if self.link.is_symlink() and link.exists() else None

    def _serve(self, path: Path) -> None:
        model = ModelFolder(path)
        for name in model.manifest["files"]:
            model.read(name)
        new = self.path / ".current.new"
        new.unlink(missing_ok=True)
        # Relative, so that the folder can be copied, or mounted elsewhere on another host.
        new.symlink_to(os.path.relpath(path, self.path))
        new.replace(self.link)
        _sync(self.path)
        remember_trained(model.op, model.device, self.link)
        forget_models()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
