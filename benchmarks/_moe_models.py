"""What the fused MoE suites share: the models, their results in --data, and what is searched exhaustively."""

import json
import os
import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from tilepick.datagen.workloads.experts import ExpertLayer
from tilepick.devices.description import Device
from tilepick.errors import unknown
from tilepick.home import write_atomically
from tilepick.integrations.moe.engines import TOKEN_COUNTS, Engine, find_engine
from tilepick.integrations.moe.proposals import misfit, suits_rows
from tilepick.integrations.moe.server import Checkpoint
from tilepick.integrations.moe.tuning import layer_problems
from tilepick.kernel import Kernel

LAYERS = {
    "qwen3-30b-a3b": ExpertLayer(128, 8, 2048, 384, 2, "bf16"),  # --tp 2
    "mixtral-8x7b": ExpertLayer(8, 2, 4096, 7168, 2, "bf16"),  # --tp 2
    "deepseek-v3": ExpertLayer(256, 8, 7168, 256, 2, "fp8_block"),  # --tp 8
}
# One count is drawn from each range. Below 16, Triton would compile the whole space over again.
_RANGES = ((256, 4096), (16, 128))
# Above this, the slowest tiles alone would keep the GPU for minutes.
_MOST_FLOPS = 4e11

EngineName = Annotated[str | None, typer.Option(help="vllm or sglang. Default: the one that is installed.")]
ModelNames = Annotated[
    list[str] | None, typer.Option(help=f"Only this model; repeatable. One of: {', '.join(LAYERS)}.")
]
Results = Annotated[Path | None, typer.Option(help="The folder of results that the three MoE suites share.")]


@dataclass(frozen=True)
class Model:
    name: str
    engine: Engine
    folder: Path | None
    seed: int

    @property
    def layer(self) -> ExpertLayer:
        return LAYERS[self.name]

    @property
    def checkpoint(self) -> Checkpoint:
        """The layer is timed whichever kernel a server would run, so it needs no config.json."""
        return Checkpoint(Path(os.devnull), {}, 1, self.layer, fuse_shared=False)

    def random(self) -> random.Random:
        return random.Random(f"{self.name} {self.seed}")

    def drawn_problems(self) -> list[Any]:
        """The larger comes first."""
        op, rng = self.engine.op(), self.random()
        problems: list[Any] = layer_problems(op, self.layer, TOKEN_COUNTS)
        cheap = [problem for problem in problems if op.flops(problem) <= _MOST_FLOPS]
        return [rng.choice([p for p in cheap if low <= p.tokens <= high]) for low, high in _RANGES]

    def space(self, device: Device) -> tuple[list[Kernel], dict[str, int]]:
        """The configurations that fit the device, the likeliest first, and how many do not, by reason."""
        op, problems = self.engine.op(), self.drawn_problems()
        pool = op.pool(device, problems[0].variant)
        reasons = [misfit(op, device, problems[0], kernel) for kernel in pool]
        fitting = [kernel for kernel, reason in zip(pool, reasons, strict=True) if not reason]
        self.random().shuffle(fitting)
        fitting.sort(key=lambda kernel: not any(suits_rows(problem, kernel) for problem in problems))
        return fitting, dict(Counter(filter(None, reasons)))

    def save(self, stage: str, result: dict[str, Any]) -> None:
        if self.folder:
            write_atomically(self.folder / f"{stage}.json", json.dumps(result, indent=1).encode())

    def saved(self, stage: str) -> dict[str, Any] | None:
        file = self.folder / f"{stage}.json" if self.folder else None
        return json.loads(file.read_text()) if file and file.exists() else None


def chosen_models(engine: str | None, names: list[str] | None, data: Path | None, seed: int) -> list[Model]:
    found = find_engine(engine)
    if strangers := set(names or ()) - set(LAYERS):
        raise unknown("model", min(strangers), LAYERS)
    return [Model(name, found, data and data / found.name / name, seed) for name in names or LAYERS]
