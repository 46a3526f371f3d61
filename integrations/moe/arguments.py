"""The arguments that `tilepick moe` shares with the engines' exporter: layer, token counts and folder."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tilepick.dtypes import DTYPE_SPELLINGS
from tilepick.errors import InputError, unknown
from tilepick.integrations.moe.declaration import DTYPES
from tilepick.integrations.moe.engines import TOKEN_COUNTS, Engine

if TYPE_CHECKING:
    from tilepick.datagen.workloads.experts import ExpertLayer
    from tilepick.integrations.moe.files import TunedFile
    from tilepick.integrations.moe.server import Checkpoint, Server


def read_checkpoint(config: Path, tp: int, dtype: str | None, fuse_shared: bool | None) -> Checkpoint:
    from tilepick.datagen.workloads.experts import expert_layer, read_config
    from tilepick.integrations.moe.server import Checkpoint

    if dtype is not None and DTYPE_SPELLINGS.get(dtype.lower()) not in DTYPES:
        raise unknown("dtype", dtype, DTYPES)
    read = read_config(config, tp)
    layer = expert_layer(read, dtype and DTYPE_SPELLINGS[dtype.lower()])
    if fuse_shared and not layer.shared:
        raise InputError(f"{config} has no shared expert to fuse; leave out --fuse-shared")
    return Checkpoint(read.path, read.values, tp, layer, fuse_shared)


def shared_experts_note(engine: Engine, layer: ExpertLayer) -> str:
    fused = layer.with_shared_fused().experts
    return (
        f"warning: could not ask {engine.title} if it fuses the shared experts; "
        f"if its log asks for E={fused}, add --fuse-shared"
    )


def token_counts(text: str | None) -> list[int]:
    if text is None:
        return list(TOKEN_COUNTS)
    if not re.fullmatch(r"[1-9][0-9]{0,6}(,[1-9][0-9]{0,6})*", text.replace(" ", "")):
        raise InputError(f"--tokens is {text!r}; give positive counts, as in 1,64,8192")
    return [int(count) for count in text.split(",")]


def check_folder(out: Path) -> None:
    if out.suffix == ".json" or (out.exists() and not out.is_dir()):
        raise InputError(f"{out} is not a folder; give --out one, as the engine decides the file's name")
    out.mkdir(parents=True, exist_ok=True)


def say_how_to_use(file: TunedFile, server: Server, say: Callable[[str], None]) -> None:
    engine = file.engine
    flag = "" if server.reads_file else f", and serve with {engine.triton_flag}"
    say(f"wrote {file.path}")
    say(f"to use it: export {engine.variable}={shlex.quote(str(file.out.resolve()))}{flag}")
