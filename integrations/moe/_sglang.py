"""All that is asked of SGLang."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import triton.language as tl
from sglang.kernels.ops.moe import fused_moe_triton_kernels as kernels

from tilepick.dtypes import SCALE_BLOCK
from tilepick.integrations.moe._gemms import Gemm, Tensor
from tilepick.integrations.moe.engines import Block, Config
from tilepick.integrations.moe.server import TRITON, Checkpoint

_UTILS = "sglang.srt.layers.moe.moe_runner.triton_utils"
_lookup = import_module(f"{_UTILS}.fused_moe_triton_config")
# Its lookup reads one setting of a running server.
_SERVER = SimpleNamespace(deterministic=SimpleNamespace(enable_deterministic_inference=False))
_as_in_a_server = patch.object(_lookup, "get_exec", lambda: _SERVER)


def fp8_dtype() -> Any:
    return import_module("sglang.kernels.ops.quantization.fp8_kernel").fp8_dtype


def quantises(dtype: Any, block: Block | None) -> bool:
    """Say whether its launcher takes an fp8 layer's activations in 16 bits."""
    return not block or dtype != torch.float8_e4m3fn


def as_loaded(weights: Tensor, dtype: Any, block: Block | None) -> Tensor:
    """Return weights in `dtype`, with the padding that SGLANG_MOE_PADDING makes its launcher expect."""
    if dtype.itemsize == 1 and not block and kernels.padding_size and not kernels._use_aiter:
        weights = torch.nn.functional.pad(weights, (0, kernels.padding_size))
    return weights.to(dtype)


def assign(chosen: Tensor, block_rows: int, experts: int) -> Any:
    return import_module(f"{_UTILS}.moe_align_block_size").moe_align_block_size(chosen, block_rows, experts)


def multiply(config: Config, gemm: Gemm, out: Tensor, weights: Tensor, chosen: Tensor, rows: Any) -> None:
    if gemm.block_shape and gemm.is_down and gemm.block_shape[1] < SCALE_BLOCK:
        # Its layer, and not its launcher, keeps a step of the second GEMM within one of the finer blocks.
        config = config | {"BLOCK_SIZE_K": min(config["BLOCK_SIZE_K"], gemm.block_shape[1])}
    kernels.invoke_fused_moe_kernel(
        gemm.a,
        gemm.b,
        None,
        out,
        gemm.a_scale,
        gemm.b_scale,
        None,
        weights,
        chosen,
        *rows,
        mul_routed_weight=gemm.is_down,
        top_k=1 if gemm.is_down else chosen.shape[1],
        config=config,
        compute_type=tl.float16 if out.dtype == torch.float16 else tl.bfloat16,
        use_fp8_w8a8=gemm.b_scale is not None,
        use_int8_w8a8=False,
        use_int8_w8a16=False,
        use_int4_w4a16=False,
        per_channel_quant=False,
        block_shape=gemm.block_shape,
        filter_expert=False,
    )


def default(p: Any, dtype: str | None, block: list[int] | None) -> Config:
    with _as_in_a_server:
        return _lookup.get_default_config(
            p.tokens, p.experts, p.width, p.hidden, p.top_k, dtype, False, block
        )


def file_name(p: Any, dtype: str | None, block: list[int] | None) -> str:
    return _lookup.get_config_file_name(p.experts, p.width, dtype, block)


def tuned(p: Any, dtype: str | None, block: list[int] | None, down: bool) -> dict[int, Config] | None:
    with _as_in_a_server:
        return _lookup.get_moe_configs(
            p.experts, p.width, dtype, *block or (0, 0), down_moe=down, reuse_up_config=False
        )


def served_kernel(model: Checkpoint) -> str:
    """Resolve a server's options as its launcher does. Where they leave the choice, the layer makes it."""
    with _server_options(model) as options:
        chosen = options.resolved_dict()["moe_runner_backend"]
    if chosen != "auto":
        return chosen
    # aiter has no 16-bit kernel for a width that 128 does not divide.
    suits_aiter = model.layer.dtype.startswith("fp8") or model.layer.width % 128 == 0
    return "aiter" if kernels._use_aiter and suits_aiter else TRITON


def fuses_shared(model: Checkpoint) -> bool:
    """Say whether its Triton kernel runs the model's shared experts among the routed ones."""
    from sglang.srt.arg_groups.model_override_base import model_config_of
    from sglang.srt.configs.load_config import LoadConfig
    from sglang.srt.layers.moe.utils import initialize_moe_config
    from sglang.srt.model_loader.loader import resolve_model_shared_experts
    from sglang.srt.runtime_context import publish

    with _server_options(model, moe_runner_backend=TRITON) as options:
        publish(options, role="scheduler")
        initialize_moe_config()
        return (
            resolve_model_shared_experts(model_config_of(options), LoadConfig()).num_fused_shared_experts > 0
        )


@contextmanager
def _server_options(model: Checkpoint, **options: Any) -> Iterator[Any]:
    from sglang.srt.server_args import ServerArgs

    with TemporaryDirectory() as folder:
        shutil.copy(model.config, Path(folder, "config.json"))
        if model.layer.dtype.startswith("fp8") and not model.values.get("quantization_config"):
            options["quantization"] = "fp8"
        resolved = ServerArgs(model_path=folder, tp_size=model.tp, **options)
        resolved.resolve_once()
        yield resolved
