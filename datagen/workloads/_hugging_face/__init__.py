"""Reads a Hugging Face config.json as the problems that one rank meets when the model is served."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilepick.datagen.readers._text import read_head
from tilepick.datagen.workloads._hugging_face import _meta_model
from tilepick.datagen.workloads._hugging_face._built_in import built_in_layers, with_defaults
from tilepick.datagen.workloads._hugging_face._config import Config, load_config, without_remarks
from tilepick.datagen.workloads._hugging_face._layers import Layers
from tilepick.datagen.workloads._hugging_face._modules import layers_of
from tilepick.datagen.workloads._hugging_face._problems import ADD_PROBLEMS
from tilepick.datagen.workloads.workload import Workload, WorkloadSettings
from tilepick.dtypes import canonical_dtype
from tilepick.errors import InputError

_ATTENTION_LAYERS = ("attention", "full_attention", "sliding_attention", "chunked_attention")


def recognises(path: Path) -> bool:
    return without_remarks(read_head(path)).lstrip().startswith("{")


def read(workload: Workload, settings: WorkloadSettings) -> None:
    op, notes = workload.op.name, workload.notes
    if op not in ADD_PROBLEMS:
        raise InputError(
            f"{workload.path}: a model's config gives {' and '.join(ADD_PROBLEMS)} problems only"
        )
    config = load_config(workload.path, settings.tp or 1, notes)
    config, layers = model_layers(config, notes)
    workload.is_model = True
    notes += layers.notes[op]
    if dtype := config.values.get("dtype") or config.values.get("torch_dtype"):
        with suppress(InputError):
            workload.suggested["dtype"] = canonical_dtype(dtype)
        if "dtype" not in workload.suggested:
            notes.append(f"its dtype {dtype!r} is not one of tilepick's, so --dtype applies")
    ADD_PROBLEMS[op](workload, layers, config, settings)


def model_layers(config: Config, notes: list[str]) -> tuple[Config, Layers]:
    """Return the config, completed by its defaults, and the model's layers."""
    failure = ""
    try:
        model = _meta_model.meta_model(config) if config.model_type and _meta_model.is_installed() else None
    except InputError:
        raise
    # Each model's code rejects a config in its own way.
    except Exception as error:
        why = " ".join(f"{type(error).__name__}: {error}".split())[:160]
        model, failure = None, f"transformers could not build the model ({why})"
        notes.append(f"{failure}, so its config alone is read")
    if model is not None:
        completed = replace(config, values=config.values | _stated(model.config.to_dict()))
        return completed, layers_of(model, config)
    config = with_defaults(config)
    try:
        layers = built_in_layers(config)
    except InputError as error:
        raise InputError(f"{error}; {failure}" if failure else str(error)) from None
    kinds = dict.fromkeys(map(str, config.listed("layer_types")))
    if others := [kind for kind in kinds if kind not in _ATTENTION_LAYERS]:
        layers.note(f"these layers are not understood, and are read as plain attention: {', '.join(others)}")
    return config, layers


def _stated(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
