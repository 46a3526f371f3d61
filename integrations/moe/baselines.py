"""What an engine would run without us. It is asked in another process, as importing it may open the GPU."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

from tilepick.dtypes import SCALE_BLOCK
from tilepick.errors import InputError
from tilepick.integrations.moe.declaration import SPACE
from tilepick.integrations.moe.engines import Config, Engine
from tilepick.kernels.workers.child import Child
from tilepick.ops.problem import Problem

T = TypeVar("T")

_IMPORT_SECONDS = 600.0


@dataclass(frozen=True)
class Baselines:
    """The engine's own configurations for a layer, by token count."""

    file_name: str
    default: dict[int, Config]
    tuned: dict[int, Config]  # from the file that the engine finds today, if there is one
    unsearched: list[str]  # what that file has beyond the settings of SPACE


def ask_baselines(engine: Engine, problems: Sequence[Problem]) -> Baselines:
    return _ask(_baselines, engine, problems)


def ask_defaults(engine: Engine, problems: Sequence[Problem]) -> dict[int, Config]:
    """Asks for the engine's default configurations, which needs no GPU."""
    return _ask(_defaults, engine, problems)


def _ask(question: Callable[..., T], engine: Engine, problems: Sequence[Problem]) -> T:
    with closing(Child()) as child:
        return child.call(_IMPORT_SECONDS, _answer, question, engine, problems)


def _answer(question: Callable[..., T], engine: Engine, problems: Sequence[Problem]) -> T:
    # Each engine warns that it has no tuned file.
    logging.disable(logging.WARNING)
    try:
        return question(engine.adapter(), problems)
    except Exception as error:
        raise InputError(
            f"{engine.title} raised {type(error).__name__} ({error}); see docs/engines.md for versions"
        ) from None


def _defaults(adapter: Any, problems: Sequence[Any]) -> dict[int, Config]:
    return {p.tokens: _settings(adapter.default(p, *_quantisation(p))) for p in problems}


def _baselines(adapter: Any, problems: Sequence[Any]) -> Baselines:
    layer = problems[0], *_quantisation(problems[0])
    file = adapter.tuned(*layer, down=False) or {}
    nearest = {p.tokens: file[min(file, key=lambda count: abs(count - p.tokens))] for p in problems if file}
    # vLLM overrides SPLIT_K.
    unsearched = sorted({setting for entry in file.values() for setting in entry} - {*SPACE, "SPLIT_K"})
    unsearched += ["a _down file"] if adapter.tuned(*layer, down=True) else []
    tuned = {tokens: _settings(entry) for tokens, entry in nearest.items()}
    return Baselines(adapter.file_name(*layer), _defaults(adapter, problems), tuned, unsearched)


def _quantisation(p: Any) -> tuple[str | None, list[int] | None]:
    """Spells a problem's quantisation as both engines do."""
    block = [SCALE_BLOCK, SCALE_BLOCK] if p.dtype == "fp8_block" else None
    return "fp8_w8a8" if p.dtype.startswith("fp8") else None, block


def _settings(entry: Config) -> Config:
    """Completes an entry with Triton's defaults."""
    import torch

    whole = {"num_warps": 4, "num_stages": 2 if torch.version.hip else 3} | entry
    return {setting: whole[setting] for setting in SPACE}
