"""Builds transformers' own model for a config on the meta device, where weights take no memory."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from inspect import signature
from typing import Any

from tilepick.datagen.workloads._hugging_face._config import ENCODER_DECODER, SIZES, Config, spellings
from tilepick.errors import InputError

# These name code to fetch or to import: a repository's own classes, and kernels from the hub.
_CODE = re.compile("auto_map|custom_pipelines|quantization_config|implementation")
_SHAPELESS = re.compile(
    r"(?:^|_)act(?:_fn|ivation(?:_function)?)?$|^rope_(?:scaling|parameters)$|_token_id$|dtype$"
)


def is_installed() -> bool:
    return all(find_spec(name) for name in ("transformers", "torch"))


def meta_model(config: Config) -> Any:
    """Build the language model, with its head if transformers has one. Return None for an unknown type."""
    with _offline_and_quiet():
        try:
            return _build(config)
        except InputError:
            raise
        # Each model's code rejects a config in its own way.
        except Exception:
            # What it lacks may be an activation or the like, which changes no size and can take its default.
            values, whole = (_without(_SHAPELESS, stated) for stated in (config.values, config.whole))
            return _build(replace(config, values=values, whole=whole))


def _build(config: Config) -> Any:
    import torch
    import transformers

    if (settings := _settings(transformers, config)) is None:
        return None
    if getattr(settings, "is_encoder_decoder", False):
        raise config.error(ENCODER_DECODER)
    settings = _with_stated_sizes(settings, config)
    kind, masked = type(settings), transformers.MODEL_FOR_MASKED_LM_MAPPING
    if kind in masked and not getattr(settings, "is_decoder", False):
        builder = transformers.AutoModelForMaskedLM.from_config
    elif kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        builder = transformers.AutoModelForCausalLM.from_config
    else:
        builder = transformers.AutoModel.from_config
    with torch.device("meta"):
        if kind not in transformers.MODEL_MAPPING and (named := _unlisted_class(transformers, kind)):
            return named(settings)
        return builder(settings, trust_remote_code=False)


def _with_stated_sizes(settings: Any, config: Config) -> Any:
    """Build a config again if its class has put a default in the place of a size that the file states.

    A multimodal class does so when the sizes are not under `text_config`, and any class when it knows a
    size by another name.
    """
    kind, values = type(settings), _without(_CODE, config.values)
    values.pop("model_type", None)
    own, built = {*signature(kind).parameters, *kind.attribute_map}, settings.to_dict()
    lost = {}
    for name in SIZES:
        stated = {key: values[key] for key in spellings(name) if type(values.get(key)) is int}
        if stated and own.isdisjoint(stated):
            stated = {key: max(stated.values()) for key in spellings(name) if key not in values}
        for key in own.intersection(stated):
            if built.get(kind.attribute_map.get(key, key), stated[key]) != stated[key]:
                lost[key] = stated[key]
    return kind.from_dict(values | lost) if lost else settings


def _unlisted_class(transformers: Any, kind: type) -> Any:
    """Find the class of a language model that is in none of transformers' tables."""
    if named := getattr(transformers, kind.__name__.removesuffix("Config") + "Model", None):
        return named
    package = import_module(kind.__module__.rpartition(".")[0])
    models = (getattr(package, name) for name in dir(package) if name.endswith("TextModel"))
    return next((model for model in models if model.config_class is kind), None)


def _settings(transformers: Any, config: Config) -> Any:
    """Return transformers' config of the language model. An unknown type may state a known architecture."""
    for values in (config.values, config.whole):
        kind = str(values.get("model_type"))
        if kind in transformers.CONFIG_MAPPING:
            whole = transformers.CONFIG_MAPPING[kind].from_dict(_without(_CODE, values))
            return whole if getattr(whole, "is_encoder_decoder", False) else whole.get_text_config()
        for name in map(str, config.listed("architectures")):
            if name.endswith("ForCausalLM") and hasattr(transformers, name) and "auto_map" in values:
                renamed = {key: value for key, value in values.items() if key != "model_type"}
                return getattr(transformers, name).config_class.from_dict(_without(_CODE, renamed))
        if "model_type" in values:
            break
    return None


def _without(keys: re.Pattern[str], values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without(keys, value) if isinstance(value, dict) else value
        for key, value in values.items()
        if not keys.search(key)
    }


@contextmanager
def _offline_and_quiet() -> Iterator[None]:
    """Keep transformers from looking a backbone up on the hub, and from remarking on token ids."""
    from huggingface_hub import constants

    offline, disabled = constants.HF_HUB_OFFLINE, logging.root.manager.disable
    constants.HF_HUB_OFFLINE = True
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        constants.HF_HUB_OFFLINE = offline
        logging.disable(disabled)
