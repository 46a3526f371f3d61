"""Describes how an engine's server would run a model, which decides whether it reads a tuned file at all."""

from pathlib import Path
from typing import Any, NamedTuple

from tilepick.datagen.workloads.experts import ExpertLayer
from tilepick.integrations.moe.engines import Engine

TRITON = "triton"


class Checkpoint(NamedTuple):
    """A model as an engine is asked about it."""

    config: Path  # its config.json
    values: dict[str, Any]  # those of its language model
    tp: int
    layer: ExpertLayer  # with any shared experts apart
    fuse_shared: bool | None = None  # None leaves that to the engine


class Server(NamedTuple):
    """What the engine answers, for a server that is started with no options but the model and its --tp."""

    kernel: str | None  # the engine's name for it, in lower case; None if it could not be asked
    why_unknown: str = ""

    @property
    def reads_file(self) -> bool:
        return self.kernel == TRITON

    def describe(self, engine: Engine) -> str:
        if self.reads_file:
            return f"{engine.title} runs its Triton kernel for this layer and card, which reads the file"
        flag = f"serve with `{engine.triton_flag}`"
        if self.kernel is None:
            return (
                f"warning: could not ask {engine.title} which kernel it runs ({self.why_unknown}). "
                f"Only its Triton kernel reads the file: {flag}"
            )
        return (
            f"warning: {engine.title} runs {self.kernel} for this layer and card, which ignores the file and "
            f"may be faster than Triton's kernel. To use the file, {flag}"
        )
