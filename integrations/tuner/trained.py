"""Asks a model that `tilepick train` wrote, and says whether it holds for this kernel, machine and size."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from tilepick.devices.discovery import local_device
from tilepick.errors import ModelError, NoKernelError
from tilepick.home import is_file
from tilepick.integrations.tuner.identity import Identity, settings_in
from tilepick.integrations.tuner.learning import Prediction
from tilepick.integrations.tuner.problems import TunedProblem
from tilepick.integrations.tuner.tables import op_name, stated
from tilepick.integrations.tuner.trouble import warn_once
from tilepick.ops.declaration import free_name
from tilepick.selection.locate import ModelLike, last_trained, named_model
from tilepick.selection.model_folder import MANIFEST, ModelFolder
from tilepick.selection.select import selector_for


def trained_prediction(
    identity: Identity, named: ModelLike | None, problem: TunedProblem, allowed: Collection[str]
) -> Prediction | None:
    """A model that the user named may be of any version of the kernel. It then only orders a race."""
    settings = {setting for name in allowed for setting in settings_in(name)}
    try:
        for model in _models(identity, named, problem, settings):
            fields = {*model.op.problem.size_fields, *model.op.problem.variant_fields}
            others = {name: x for name, x in problem.others.items() if free_name(name, settings) in fields}
            op, asked = stated(identity.name, settings, problem, others)
            if model.op.problem.size_fields == op.problem.size_fields and asked.variant in model.variants:
                selector = selector_for(model.op, asked.variant, None, model.path)
                names = {model.op.kernel(settings_in(name)).name: name for name in allowed}
                ranked = [names.get(selector.names[index]) for index in selector.candidates(asked.sizes)]
                order = list(dict.fromkeys([*filter(None, ranked), *allowed]))
                with suppress(NoKernelError):
                    is_inside = any(ranked) and not selector.pick(asked.sizes).extrapolated
                    return Prediction(order, is_inside and _holds(model, identity))
    except ModelError as error:
        warn_once(f"model of {identity.name}", f"a model of {identity.name} is passed over: {error}")
    return None


def _models(
    identity: Identity, named: ModelLike | None, problem: TunedProblem, settings: Collection[str]
) -> Iterator[ModelFolder]:
    name = op_name(identity.name)
    if model := named_model(name, named):
        yield model
    recording = stated(identity.name, settings, problem).recording(identity)
    # Finding the device may take a moment, and most kernels are never trained.
    if any(recording.folder.parent.parent.glob(f"last-trained/*-{name}")) or any(
        recording.folder.glob("model-*")
    ):
        for path in last_trained(name, local_device()), recording.model(local_device().name):
            # The one trained last may be of another kernel with this name.
            if path and is_file(path / MANIFEST) and _is_of(found := ModelFolder(path), identity):
                yield found


def _is_of(model: ModelFolder, identity: Identity) -> bool:
    return model.manifest.get("provenance", {}).get("source") == [identity.version]


def _holds(model: ModelFolder, identity: Identity) -> bool:
    same_compiler = model.manifest.get("provenance", {}).get("toolchain") == [identity.compiler]
    return _is_of(model, identity) and same_compiler and model.device.same_chip(local_device())
