"""Decides which model answers for a device."""

import json
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from tilepick.devices.description import Device
from tilepick.devices.presets import slug, unlisted_name
from tilepick.errors import InputError, ModelError, TilepickWarning
from tilepick.home import home, is_file, write_atomically
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant
from tilepick.selection.catalog import Catalog
from tilepick.selection.model_folder import MANIFEST, ModelFolder, surviving
from tilepick.selection.twins import borrowed, twins_of

MODEL_VARIABLE = "TILEPICK_MODEL"
SHIPPED = Path(__file__).parents[1] / "shipped"

ModelLike = str | os.PathLike[str]
# A variant in which None leaves a field to its default.
PartialVariant = Sequence[str | None]


def named_model(op: Op | str, model: ModelLike | None) -> ModelFolder | None:
    """Return the model given as an argument, else the one in the environment if it is for this op."""
    name, known = (op, None) if isinstance(op, str) else (op.name, op)
    if model is None:
        chosen = os.environ.get(MODEL_VARIABLE)
        found = [ModelFolder(Path(path), known) for path in (chosen or "").split(os.pathsep) if path]
        return next((folder for folder in found if folder.op.name == name), None)
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model must be the path of a model folder, not {model!r}")
    folder = ModelFolder(Path(model), known)
    if folder.op.name != name:
        raise ModelError(f"{model} holds a model for {folder.op.name}, not {name}")
    return folder


def last_trained(op: str, device: Device) -> Path | None:
    """Return where `tilepick train` last wrote a model of this op for the device, if it is still there."""
    pointer = _pointer(op, device)
    if not is_file(pointer):
        # It may have been trained before the card had a preset.
        product, _, units = unlisted_name(device).rpartition("-")
        with suppress(OSError):
            pointer = next(pointer.parent.glob(f"{product}-*{units}-{op}"), pointer)
    if not is_file(pointer):
        return None
    if is_file((path := surviving(home() / os.fsdecode(pointer.read_bytes()))) / MANIFEST):
        return path
    _warn(f"the {op} model last trained for {device} is gone from {path}; train again, or delete {pointer}")
    return None


def default_model(op: Op, device: Device, wanted: PartialVariant) -> ModelFolder | None:
    """Return the first of these that has the variant, else the first that has a twin of it: the model last
    trained for the device, and the shipped one for its chip.

    Failing those, a shipped one for its architecture.
    """
    found = []
    for folder in default_models(op, device):
        variant = complete_variant(op, wanted, folder.variants)
        if folder.device.same_chip(device) and variant in folder.variants:
            return folder
        if learned_variant(folder, variant):
            found.append(folder)
    return min(found, key=lambda folder: not folder.device.same_chip(device), default=None)


def learned_variant(folder: ModelFolder, variant: Variant) -> Variant | None:
    """Return the variant if the model has it, else a twin whose kernels the op also has for this one."""
    if variant in folder.variants:
        return variant
    twin = next((twin for twin in twins_of(folder.op, variant) if twin in folder.variants), None)
    if twin is None or not (pool := folder.op.pool(folder.device, variant)):
        return None
    with folder.reading(name := folder.selector_files[twin]):
        catalog = Catalog(**json.loads(folder.read(name))["kernels"])
    shared = len(catalog.names) - len(borrowed(folder.op, catalog, twin, variant, pool).missing)
    return twin if 2 * shared > min(len(catalog.names), len(pool)) else None


def default_models(op: Op, device: Device) -> Iterator[ModelFolder]:
    """Yield the default models for the device's architecture, whatever their variants."""
    folders = (ModelFolder(path, op) for path in _default_paths(op, device) if is_file(path / MANIFEST))
    return (folder for folder in folders if folder.op == op and folder.device.arch == device.arch)


def _default_paths(op: Op, device: Device) -> Iterator[Path]:
    if trained := last_trained(op.name, device):
        yield trained
    yield SHIPPED / f"{slug(device.name)}-{op.name}"
    yield from sorted(SHIPPED.glob(f"*-{op.name}"))


def remember_trained(op: Op, device: Device, folder: Path) -> None:
    # A link is remembered as the link, so that the default follows it when it moves.
    path = folder.parent.resolve() / folder.name if folder.is_symlink() else folder.resolve()
    try:
        # A model inside the home folder moves with it.
        inside = path.is_relative_to(root := home().resolve())
        write_atomically(_pointer(op.name, device), os.fsencode(path.relative_to(root) if inside else path))
    except OSError as error:
        # The model itself is in place, so the command has not failed.
        _warn(
            f"{path} is not made the default, as {home()} cannot be written ({error.strerror}); "
            f"set ${MODEL_VARIABLE} to it, or $TILEPICK_HOME to a folder that can be"
        )


def _warn(message: str) -> None:
    warnings.warn(message, TilepickWarning, stacklevel=1)


def _pointer(op: str, device: Device) -> Path:
    return home() / "last-trained" / f"{slug(device.name)}-{op}"


def complete_variant(op: Op, wanted: PartialVariant, available: Sequence[Variant]) -> Variant:
    """Fills each open field with the only value available, else with the op's default.

    An optional field has no say in the others: asking for an epilogue must not change the dtype.
    """
    optional = [name in op.problem.optional_fields for name in op.problem.variant_fields]
    fields = zip_longest(wanted, optional, op.default_variant)
    wanted = [x or (default if is_optional else None) for x, is_optional, default in fields]
    stated = {index: x for index, x in enumerate(wanted) if x is not None and not optional[index]}
    matching = [v for v in available if all(v[index] == x for index, x in stated.items())]
    completed = []
    for index, (value, default) in enumerate(zip(wanted, op.default_variant, strict=True)):
        choices = {variant[index] for variant in matching or available}
        completed.append(value or (choices.pop() if len(choices) == 1 else default))
    return tuple(completed)
