"""From a caller's arguments to the selector that answers them."""

import sys
import warnings
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from pathlib import Path

from tilepick.devices.discovery import host_cpu, host_gpu, local_device
from tilepick.devices.lookup import DeviceLike, resolve_device
from tilepick.errors import InputError, TilepickWarning
from tilepick.ops.lookup import get_op, op_names
from tilepick.ops.op import Op, variant_in_each_dtype
from tilepick.selection.analytical import AnalyticalSelector
from tilepick.selection.locate import (
    ModelLike,
    complete_variant,
    default_model,
    default_models,
    last_trained,
    learned_variant,
    named_model,
)
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.overrides import Overrides, overrides_from_environment
from tilepick.selection.selector import Selector, TreeSelector


def resolve_op(op: Op | str, device: DeviceLike | None, model: ModelLike | None) -> Op:
    """Find an op by its name. A declared op is known by its name only through a model of it."""
    if isinstance(op, Op):
        return op
    if not isinstance(op, str):
        raise InputError(f"op must be a name or a tilepick.Op, not {op!r}")
    if op in op_names():
        return get_op(op)
    if folder := named_model(op, model):
        return folder.op
    target = local_device() if device is None else resolve_device(device)
    if (trained := last_trained(op, target)) and (folder := named_model(op, trained)):
        return folder.op
    raise InputError(f"there is no model of the op {op!r} for {target}; pass model=, or run `tilepick train`")


def resolve_selector(
    op: Op,
    given: Sequence[object],
    device: DeviceLike | None,
    model: ModelLike | None,
    overrides: Overrides,
    warned: set[str],
) -> Selector:
    """Return the selector that answers a call.

    `given` has a value, or None, for each variant field. A warning in `warned` is not repeated.
    """
    wanted = [
        None if value is None else op.problem.canonical(field, value)
        for field, value in zip_longest(op.problem.variant_fields, given)
    ]
    folder = named_model(op, model)
    if device is not None:
        target = resolve_device(device)
    elif folder:
        # A machine with no GPU, such as a build host, takes a GPU's model at its word.
        target = host_cpu() if folder.device.vendor == "cpu" else host_gpu() or folder.device
    else:
        target = local_device()
    folder = folder or default_model(op, target, wanted)
    available = folder.variants if folder else list(variant_in_each_dtype(op, target).values())
    complete = partial(complete_variant, op, available=available)
    variant, overrides = complete(wanted), overrides.on_top_of(overrides_from_environment(op, complete))
    if folder is None:
        selector = AnalyticalSelector(op, target, variant, overrides)
        remedy = "run `tilepick datagen` and `tilepick train` on it"
        missing = f"no {op.name} model for {target}"
        if other := next(default_models(op, target), None):
            missing = (
                f"the {op.name} model for {other.device} has no {op.problem.label(selector.variant)} kernels"
            )
        _warn(f"{missing}, so picks are analytical estimates; {remedy}", warned)
        return selector
    if not folder.device.same_chip(target):
        _warn(
            f"the model in {folder.path} was trained on {folder.device}, not {target}; train one for it",
            warned,
        )
    own = folder.device.same_chip(target) and folder.device.name == target.name
    if "" in variant:
        place = variant.index("")
        choices = ", ".join(sorted({other[place] for other in folder.variants}))
        raise InputError(
            f"{op.name} needs a value for {op.problem.variant_fields[place]}; give one of {choices}"
        )
    twin = None if variant in folder.variants else learned_variant(folder, variant)
    source = "other_device" if not own else "other_variant" if twin else "model"
    tree = TreeSelector(folder, variant, source, overrides, target, twin)
    if target.shared_bytes < folder.device.shared_bytes:
        tree.deny_larger_than(target.shared_bytes)
    if file := _edited_file(op, folder):
        tree.is_outdated = True
        _warn(f"{file} has changed since it was measured; measure and train again", warned)
    return tree


def _edited_file(op: Op, folder: ModelFolder) -> Path | None:
    provenance = folder.manifest.get("provenance", {})
    if not (op.is_declared and provenance.get("driver") and len(provenance.get("source", ())) == 1):
        return None
    from tilepick.ops.version import edited_file

    return edited_file(op, provenance["source"][0])


def _warn(message: str, warned: set[str]) -> None:
    if message in warned:
        return
    warned.add(message)
    depth, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals["__name__"].startswith("tilepick."):
        depth, frame = depth + 1, frame.f_back
    warnings.warn(message, TilepickWarning, stacklevel=depth)
