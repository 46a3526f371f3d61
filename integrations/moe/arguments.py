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


def read_layer(
    config: Path, tp: int, dtype: str | None, fuse_shared: bool, say: Callable[[str], None]
) -> ExpertLayer:
    from tilepick.datagen.workloads.experts import read_expert_layer

    if dtype is not None and DTYPE_SPELLINGS.get(dtype.lower()) not in DTYPES:
        raise unknown("dtype", dtype, DTYPES)
    layer = read_expert_layer(config, tp, dtype and DTYPE_SPELLINGS[dtype.lower()])
    if fuse_shared:
        if not layer.shared:
            raise InputError(f"{config} has no shared expert to fuse; leave out --fuse-shared")
        return layer.with_shared_fused()
    if layer.shared:
        fused = layer.with_shared_fused().experts
        say(f"note: if the engine's log asks for E={fused}, as SGLang's often does, add --fuse-shared")
    return layer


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


def say_how_to_use(engine: Engine, file: Path, out: Path, say: Callable[[str], None]) -> None:
    say(f"wrote {file}")
    say(f"to use it: export {engine.variable}={shlex.quote(str(out.resolve()))}")
    if engine.name == "sglang":
        say("that hides all of SGLang's own files, so set it only for this model")
