"""Writes a model folder."""

import gzip
import json
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tilepick.errors import InputError
from tilepick.home import require_writable
from tilepick.models.predictor import Predictor
from tilepick.models.ranker import RANKER_FILE
from tilepick.models.training.replace_folder import replace_folder
from tilepick.ops.problem import Variant
from tilepick.selection.model_folder import FORMAT, MANIFEST, manifest_checksum, selector_file
from tilepick.selection.vendor import VENDOR_FILE


@dataclass(frozen=True)
class Model:
    predictor: Predictor
    selectors: Mapping[Variant, dict[str, Any]]
    # The groups of problems seen by the model that this one was continued from.
    earlier_groups: Collection[tuple[int, ...]] = ()
    originals: Sequence[Any] = ()  # rows of aiter's tables, from `originals_to_keep`
    vendor: dict[str, Any] | None = None  # from `compare_with_vendor`


def check_destination(folder: Path) -> None:
    """Raise unless the folder can be written and holds nothing but a model."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; choose a folder for the model")
    ours = {MANIFEST, RANKER_FILE, VENDOR_FILE, *(path.name for path in folder.glob(selector_file(("*",))))}
    if others := sorted({path.name for path in folder.glob("*")} - ours):
        raise InputError(f"{folder} holds {others[0]}, which is not part of a model; choose another folder")
    require_writable(folder.resolve().parent, "choose another place for the model")


def save_model(model: Model, folder: Path, notes: Mapping[str, Any]) -> None:
    """Write a model beside its folder and then move it there, so that a failure leaves the old model."""
    check_destination(folder)
    contents = {selector_file(variant): selector for variant, selector in model.selectors.items()}
    contents[RANKER_FILE] = model.predictor.to_json() | {"earlier_groups": sorted(model.earlier_groups)}
    contents[RANKER_FILE] |= {"originals": model.originals} if model.originals else {}
    contents |= {VENDOR_FILE: model.vendor} if model.vendor else {}
    files = {
        name: gzip.compress(json.dumps(content, separators=(",", ":")).encode(), mtime=0)
        for name, content in contents.items()
    }
    encoder = model.predictor.encoder
    manifest = {
        "format": FORMAT,
        "op": encoder.op.name,
        "declaration": encoder.op.declaration.to_json(),
        "device": asdict(encoder.device),
        "variants": list(model.selectors),
        "files": {name: zlib.crc32(content) for name, content in files.items()},
    }
    files[MANIFEST] = json.dumps(
        {**manifest, "checksum": manifest_checksum(manifest), **notes}, indent=1
    ).encode()
    replace_folder(folder.resolve(), files)
