"""Finds the tuned files that an engine reads today, and writes one more without hiding or replacing them."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tilepick.datagen.workloads.experts import ExpertLayer
from tilepick.errors import InputError
from tilepick.home import write_atomically
from tilepick.integrations.moe.engines import Config, Engine
from tilepick.integrations.outputs import check_output, write_output


@dataclass(frozen=True)
class TunedFile:
    """One layer's file under --out. Its name has no hidden size or top-k, so other layers may share it."""

    engine: Engine
    layer: ExpertLayer
    out: Path
    name: str
    toolchain: str  # of the timings; SGLang has a folder for each version of Triton
    is_measured: bool = True

    @property
    def path(self) -> Path:
        if self.engine.name != "sglang":
            return self.out / self.name
        if not (version := re.search(r"triton (\d+(?:\.\d+)*)", self.toolchain)):
            raise InputError("these timings name no version of Triton; measure with `tilepick moe`")
        return self.out / "configs" / f"triton_{version[1].replace('.', '_')}" / self.name

    def check(self) -> None:
        """Raise unless the file is new, is a copy of the engine's, or is tilepick's for the same layer."""
        if not self._is_replaceable():
            check_output(self.path, self._subject(self.is_measured))

    def write(self, entries: Mapping[int, Config]) -> None:
        text = json.dumps({str(tokens): entries[tokens] for tokens in sorted(entries)}, indent=4)
        self.check()
        if self._is_replaceable():
            self.path.unlink()
        write_output(self.path, f"{text}\n", self._subject(self.is_measured))
        self._copy_hidden()

    def _copy_hidden(self) -> None:
        """Copy what --out would hide, less the _down file of each file that has been superseded."""
        here = self._files_in(self.out).values()
        copies = {path for path in here if path.is_file() and self._is_copy(path)}
        superseded = {down_name(path) for path in here if path not in copies}
        for path in copies:
            if path.name == down_name(self.path):
                path.unlink()
        for place, source in self._hidden.items():
            if source.name not in superseded and not os.path.lexists(self.out / place):
                write_atomically(self.out / place, source.read_bytes())

    def present(self) -> list[Path]:
        """Return the other files of this name that the engine may read today, the one it prefers first."""
        own = self._files_in(self.engine.own_folder()) if self.engine.is_installed else {}
        found = [path for path in (*self._hidden.values(), *own.values()) if path.name == self.name]
        return sorted(found, key=lambda path: path.parent.name != self.path.parent.name)

    def _subject(self, is_measured: bool) -> str:
        experts, top_k, hidden, width, projections, dtype, _ = self.layer
        sizes = f"{experts} experts, top-{top_k}, hidden size {hidden}, width {projections} × {width}"
        return f"{'the measured' if is_measured else 'the predicted'} {dtype} layer of {sizes}"

    def _is_replaceable(self) -> bool:
        """Say whether the file is one that can be had again: a copy, or a prediction for this layer."""
        if not self.path.is_file():
            return False
        try:
            check_output(self.path, self._subject(is_measured=False))
        except InputError:
            return self._is_copy(self.path)
        return not self.path.is_symlink()

    def _is_copy(self, path: Path) -> bool:
        place = path.relative_to(self.out)
        originals = [self._hidden[place]] if place in self._hidden else []
        originals += [self.engine.own_folder() / place] if self.engine.is_installed else []
        return any(
            file.is_file() and not file.samefile(path) and file.read_bytes() == path.read_bytes()
            for file in originals
        )

    @cached_property
    def _hidden(self) -> dict[Path, Path]:
        """Return the files that the engine would stop reading if it were given --out, by their places.

        It reads one folder of the user's, and SGLang then reads none of its own.
        """
        folder = os.environ.get(self.engine.variable)
        if not folder and self.engine.name == "sglang" and self.engine.is_installed:
            return self._files_in(self.engine.own_folder())
        return self._files_in(Path(folder)) if folder and Path(folder).resolve() != self.out.resolve() else {}

    def _files_in(self, folder: Path) -> dict[Path, Path]:
        """Return a folder's tuned files by their places in it, those for the newest Triton first."""
        paths = folder.glob("configs/triton_*/E=*.json" if self.engine.name == "sglang" else "E=*.json")
        ordered = sorted(paths, key=lambda path: [*map(int, re.findall(r"\d+", path.parent.name))])
        return {path.relative_to(folder): path for path in reversed(ordered)}


def down_name(path: Path) -> str:
    """Name the file that may give the second GEMM of a tuned file's layer other configurations."""
    return f"{path.stem}_down.json"
