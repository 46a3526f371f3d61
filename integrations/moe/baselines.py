"""What an engine would run without us. It is asked in another process, as importing it may open the GPU."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

from tilepick.datagen.workloads.experts import ExpertLayer
from tilepick.errors import InputError
from tilepick.integrations.moe.declaration import settings_of, space
from tilepick.integrations.moe.engines import Config, Engine
from tilepick.integrations.moe.server import Checkpoint, Server
from tilepick.kernels.workers.child import Child

T = TypeVar("T")

_IMPORT_SECONDS = 600.0


@dataclass(frozen=True)
class Baselines:
    """The engine's own configurations for a layer, by token count."""

    layer: ExpertLayer  # as the engine runs it, which may be with its shared experts fused
    file_name: str
    default: dict[int, Config]
    tuned: dict[int, Config]  # from the file that the engine finds today, if there is one
    unsearched: list[str]  # what that file has beyond the settings that are searched
    server: Server
    doubts_shared: bool = False  # whether the engine could not say if it fuses the shared experts


def ask_baselines(engine: Engine, model: Checkpoint, tokens: Sequence[int]) -> Baselines:
    """Ask the engine how it runs a model on this host's GPU."""
    return _ask(_baselines, engine, model, tokens)


def ask_defaults(engine: Engine, layer: ExpertLayer, tokens: Sequence[int]) -> dict[int, Config]:
    """Ask for the engine's default configurations, which needs no GPU."""
    return _ask(_defaults, engine, layer, tokens)


def nearest_entries(engine: Engine, file: dict[int, Config], tokens: Sequence[int]) -> dict[int, Config]:
    """Return the entry of a tuned file that the engine takes for each count."""
    return {n: settings_of(engine, file[min(file, key=lambda m: abs(m - n))]) for n in tokens if file}


def unsearched_in(engine: Engine, file: dict[int, Config], has_down_file: bool) -> list[str]:
    # vLLM overrides SPLIT_K, and loads through TMA unless it is told not to. SGLang does so only if told.
    usual = {"USE_TMA": engine.name == "vllm"}
    stated = {name for entry in file.values() for name, value in entry.items() if usual.get(name) != value}
    return sorted(stated - {*space(engine), "SPLIT_K"}) + ["a _down file"] * has_down_file


def _ask(question: Callable[..., T], engine: Engine, *arguments: Any) -> T:
    with closing(Child()) as child:
        return child.call(_IMPORT_SECONDS, _answer, question, engine, *arguments)


def _answer(question: Callable[..., T], engine: Engine, *arguments: Any) -> T:
    # Each engine warns that it has no tuned file.
    logging.disable(logging.WARNING)
    os.environ["HF_HUB_OFFLINE"] = "1"
    try:
        return question(engine, *arguments)
    except Exception as error:
        raise InputError(f"{engine.title} raised {_cause(error)}; see docs/engines.md for versions") from None


def _cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _defaults(engine: Engine, layer: ExpertLayer, tokens: Sequence[int]) -> dict[int, Config]:
    default, spelt = engine.adapter().default, engine.quantisation(layer)
    return {
        n: settings_of(engine, default(SimpleNamespace(tokens=n, **layer._asdict()), *spelt)) for n in tokens
    }


def _baselines(engine: Engine, model: Checkpoint, tokens: Sequence[int]) -> Baselines:
    adapter, fused = engine.adapter(), model.fuse_shared
    # These two questions go deep into the engine, and a search is still of use without their answers.
    try:
        server = Server(adapter.served_kernel(model))
    except (Exception, SystemExit) as error:
        server = Server(None, _cause(error))
    if fused is None:
        with suppress(Exception, SystemExit):
            fused = bool(model.layer.shared) and adapter.fuses_shared(model)
    layer = model.layer.with_shared_fused() if fused else model.layer
    asked = layer, *engine.quantisation(layer)
    file = adapter.tuned(*asked, down=False) or {}
    return Baselines(
        layer,
        adapter.file_name(*asked),
        _defaults(engine, layer, tokens),
        nearest_entries(engine, file, tokens),
        unsearched_in(engine, file, bool(adapter.tuned(*asked, down=True))),
        server,
        doubts_shared=fused is None,
    )
