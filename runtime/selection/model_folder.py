"""Reads a model folder. `model.json` describes the model and holds a checksum of each other file."""

from __future__ import annotations

import json
import os
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape
from pathlib import Path
from typing import Any

from tilepick.devices.description import Device, device_from_dict
from tilepick.devices.presets import as_named_today
from tilepick.errors import InputError, ModelError, NoKernelError, TilepickWarning
from tilepick.home import is_file
from tilepick.ops.lookup import stored_op
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant
from tilepick.ops.stored_fields import StoredFields, declaration_in

FORMAT = 2
MANIFEST = "model.json"


def selector_file(variant: Variant) -> str:
    """Name a variant's selector file, by a checksum if its values are not safe in a file name."""
    name = "-".join(variant)
    if len(name) > 100 or not all(re.fullmatch("[a-z0-9_*]+", value) for value in variant):
        name = f"{zlib.crc32(json.dumps(variant).encode()):08x}"
    return f"select-{name}.json.gz"


def manifest_checksum(manifest: dict[str, Any]) -> int:
    """Return a checksum of what decides a pick. Notes such as the provenance may be edited."""
    deciding = [manifest[name] for name in ("op", "device", "variants", "files")]
    deciding += [manifest["declaration"]] if manifest["format"] > 1 else []
    return zlib.crc32(json.dumps(deciding, sort_keys=True).encode())


def set_aside(path: Path) -> list[Path]:
    """Return where `train` moves a model for the instant in which it replaces it."""
    return sorted(path.parent.glob(f".{escape(path.name)}.????????.old"))


def surviving(path: Path) -> Path:
    """Return the path, or the model that was set aside if a `train` was killed while replacing it."""
    with suppress(OSError):
        if not path.exists() and (kept := [old for old in set_aside(path) if is_file(old / MANIFEST)]):
            message = f"{path} was being replaced, so the model before it is read from {kept[0]}; train again"
            warnings.warn(message, TilepickWarning, stacklevel=1)
            return kept[0]
    return path


class ModelFolder:
    def __init__(self, path: Path, op: Op | None = None) -> None:
        """Open a model. `op` is the op as it is now, if the caller has it and the model is for it."""
        # A link is followed once, so that every file comes from one model even if the link then moves.
        if os.path.islink(path):  # noqa: PTH114
            path = Path(os.path.realpath(path))
        self.path = path = surviving(path)
        if not is_file(path / MANIFEST):
            raise ModelError(
                f"{path} is not a model folder (it has no {MANIFEST}); `tilepick train` writes one"
            )
        with self.reading(MANIFEST):
            self.manifest: dict[str, Any] = json.loads((path / MANIFEST).read_bytes())
            if self.manifest["format"] > FORMAT:
                raise ModelError(
                    f"{path} has format {self.manifest['format']}, newer than {FORMAT}; upgrade tilepick"
                )
            if self.manifest["checksum"] != manifest_checksum(self.manifest):
                raise ValueError("its checksum is wrong")
        try:
            declaration = declaration_in(self.manifest, path)
            self.op: Op = op if op and op.name == declaration.name else stored_op(declaration)
            self.fields = StoredFields(declaration, self.op, path)
            self.device: Device = as_named_today(
                device_from_dict(self.manifest["device"], str(path / MANIFEST))
            )
        except InputError as error:
            raise ModelError(str(error)) from None
        self.selector_files = {self.fields.variant(v): selector_file(v) for v in self.manifest["variants"]}
        self.variants: list[Variant] = list(self.selector_files)

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Reports whatever goes wrong in making sense of a file as damage to it."""
        try:
            yield
        except (
            OSError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            RecursionError,
            zlib.error,
        ) as error:
            raise ModelError(f"{self.path / name} is damaged ({error}); restore it or train again") from error

    def read(self, name: str) -> bytes:
        """Return the checked and decompressed content of a file."""
        with self.reading(name):
            content = (self.path / name).read_bytes()
            if zlib.crc32(content) != self.manifest["files"][name]:
                raise ValueError(f"its checksum differs from the one in {MANIFEST}")
            return zlib.decompress(content, wbits=31)

    def require(self, variant: Variant) -> None:
        if variant not in self.variants:
            known = ", ".join(map(self.op.problem.label, self.variants))
            raise NoKernelError(
                f"the model in {self.path} has no {self.op.problem.label(variant)} kernels; it has {known}"
            )
