"""Fused MoE as an op: one layer's two expert GEMMs, which are all that a configuration changes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from tilepick.dtypes import SCALE_BLOCK
from tilepick.errors import InputError
from tilepick.integrations.moe.engines import ENGINES, Config, Engine
from tilepick.ops.torch_op import TorchOp

DTYPES = ("bf16", "fp16", "fp8", "fp8_block")
# What the engines' own tuners search on CUDA.
SPACE = {
    "BLOCK_SIZE_M": [16, 32, 64, 128, 256],
    "BLOCK_SIZE_N": [32, 64, 128, 256],
    "BLOCK_SIZE_K": [64, 128, 256],
    "GROUP_SIZE_M": [1, 16, 32, 64],
    "num_warps": [4, 8],
    "num_stages": [2, 3, 4, 5],
}
# What vLLM's searches on ROCm, less a BLOCK_SIZE_K of 16, which neither engine's files ever choose.
ROCM_SPACE = {
    "BLOCK_SIZE_M": [16, 32, 64, 128, 256],
    "BLOCK_SIZE_N": [16, 32, 64, 128, 256],
    "BLOCK_SIZE_K": [32, 64, 128, 256],
    "GROUP_SIZE_M": [1, 4, 8, 16, 32],
    "num_warps": [1, 2, 4, 8],
    "num_stages": [2],
    "waves_per_eu": [0, 1, 2, 4],
    "matrix_instr_nonkdim": [16, 32],
    "kpack": [1, 2],
}
# What Triton takes for a setting that an entry leaves out.
_UNSTATED = {"num_warps": 4, "num_stages": 3}
_UNSTATED_ON_ROCM = _UNSTATED | {"num_stages": 2, "waves_per_eu": 0, "matrix_instr_nonkdim": 0, "kpack": 1}
# `width` is one rank's share of an expert. `projections` lead into it: 2 with a gate, and 1 without.
LAYER = ("experts", "top_k", "hidden", "width", "projections")

_ROWS, _EXPERT = "tokens * top_k", "(projections + 1) * width * hidden"
_ACTIVE, _ROW_BYTES = f"min(experts, {_ROWS})", "2 * (hidden + (projections + 1) * width)"


def declare(name: str, on_rocm: bool = False) -> TorchOp:
    engine = replace(ENGINES[name], on_rocm=on_rocm)

    def deferred(function: str) -> Callable[..., Any]:
        """Only the processes that launch or compile wait for PyTorch and the engine to be imported."""
        return lambda *given: getattr(import_module(f"{__package__}._gemms"), function)(engine, *given)

    return TorchOp(
        engine.op_name,
        sizes=["tokens", *LAYER],
        variants={"dtype": "bf16"},
        defaults={"projections": 2},
        config=partial(space, engine),
        inputs=deferred("inputs"),
        launch=deferred("launch"),
        reference=deferred("reference"),
        build=deferred("prepare_compiler"),
        files=[str(engine.kernel_source()), "_gemms.py", f"_{name}.py"],
        group=LAYER,
        flops=f"2 * {_ROWS} * {_EXPERT}",
        bytes_moved=f"{_ACTIVE} * {_EXPERT} * item_bytes + {_ROWS} * {_ROW_BYTES}",
        blocks=f"{_ACTIVE} * cdiv({_ROWS}, experts * BLOCK_SIZE_M) * cdiv(projections * width, BLOCK_SIZE_N)",
    )


def space(engine: Engine, dtype: str = "bf16") -> dict[str, list[int]]:
    """Return each setting's values."""
    if dtype not in DTYPES:
        raise InputError(f"fused MoE is measured in {', '.join(DTYPES)}, not {dtype}")
    values = ROCM_SPACE if engine.on_rocm else SPACE
    if engine.on_rocm and dtype.startswith("fp8"):
        values = values | {"matrix_instr_nonkdim": [0], "kpack": [1]}
    if dtype == "fp8_block":
        # A step over k may not span two blocks' scales. vLLM would clamp it, and SGLang would be wrong.
        values = values | {"BLOCK_SIZE_K": [k for k in values["BLOCK_SIZE_K"] if k <= SCALE_BLOCK]}
    return values


def settings_of(engine: Engine, entry: Config) -> Config:
    """Return the settings of the engine's space, from an entry or else as Triton takes them."""
    whole = (_UNSTATED_ON_ROCM if engine.on_rocm else _UNSTATED) | entry
    return {setting: whole[setting] for setting in space(engine)}
