"""All that is asked of vLLM."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch
import triton.language as tl
from vllm import envs
from vllm.model_executor.layers.fused_moe.fused_moe import (
    _prepare_expert_assignment,
    get_config_file_name,
    get_default_config,
    get_moe_configs,
    invoke_fused_moe_triton_kernel,
)
from vllm.platforms import current_platform

from tilepick.dtypes import SCALE_BLOCK
from tilepick.integrations.moe._gemms import Gemm, Tensor
from tilepick.integrations.moe.engines import Block, Config
from tilepick.integrations.moe.server import Checkpoint

# On ROCm, it lengthens rows that are a multiple of the first number of bytes by the second.
_ALIASING_BYTES, _PADDING_BYTES = 512, 256


def fp8_dtype() -> Any:
    return current_platform.fp8_dtype()


def quantises(dtype: Any, block: Block | None) -> bool:
    """Say whether its launcher takes an fp8 layer's activations in 16 bits."""
    return False


def as_loaded(weights: Tensor, dtype: Any, block: Block | None) -> Tensor:
    """Return weights in `dtype`, laid out as a server holds them."""
    k, pads = weights.shape[-1], current_platform.is_rocm() and envs.VLLM_ROCM_MOE_PADDING
    if pads and dtype.itemsize > 1 and k * dtype.itemsize % _ALIASING_BYTES == 0:
        return torch.nn.functional.pad(weights.to(dtype), (0, _PADDING_BYTES // dtype.itemsize))[..., :k]
    return weights.to(dtype)


def assign(chosen: Tensor, block_rows: int, experts: int) -> Any:
    return _prepare_expert_assignment(chosen, {"BLOCK_SIZE_M": block_rows}, *chosen.shape, experts, None)


def multiply(config: Config, gemm: Gemm, out: Tensor, weights: Tensor, chosen: Tensor, rows: Any) -> None:
    invoke_fused_moe_triton_kernel(
        gemm.a,
        gemm.b,
        out,
        gemm.a_scale,
        gemm.b_scale,
        weights,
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
    )


def default(p: Any, dtype: str | None, block: list[int] | None) -> Config:
    return get_default_config(p.tokens, p.experts, p.width, p.hidden, p.top_k, dtype, block)


def file_name(p: Any, dtype: str | None, block: list[int] | None) -> str:
    return get_config_file_name(p.experts, p.width, dtype, block)


def tuned(p: Any, dtype: str | None, block: list[int] | None, down: bool) -> dict[int, Config] | None:
    return get_moe_configs(p.experts, p.width, dtype, *block or (0, 0), down_moe=down)


def served_kernel(model: Checkpoint) -> str:
    """Ask the code with which a server chooses its kernel."""
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.model_executor.layers.fused_moe.oracle.unquantized import select_unquantized_moe_backend
    from vllm.model_executor.layers.quantization.fp8 import Fp8Config, Fp8MoEMethod

    with set_current_vllm_config(VllmConfig()):
        config = _moe_config(model)
        if not model.layer.dtype.startswith("fp8"):
            return select_unquantized_moe_backend(config)[0].name.lower()
        scheme = model.values.get("quantization_config") or {}
        has_blocks = model.layer.dtype == "fp8_block"
        quantisation = Fp8Config(
            is_checkpoint_fp8_serialized=True,
            activation_scheme="dynamic" if has_blocks else scheme.get("activation_scheme", "dynamic"),
            weight_block_size=[SCALE_BLOCK, SCALE_BLOCK] if has_blocks else None,
        )
        return Fp8MoEMethod(quantisation, SimpleNamespace(moe_config=config)).fp8_backend.name.lower()


def fuses_shared(model: Checkpoint) -> bool:
    """Say whether its Triton kernel runs shared experts among the routed ones, as only aiter's does."""
    return False


def _moe_config(model: Checkpoint) -> Any:
    from vllm.model_executor.layers.fused_moe import config
    from vllm.model_executor.layers.fused_moe.activation import MoEActivation

    layer, values = model.layer, model.values
    activation = values.get("hidden_act") or values.get("hidden_activation") or "silu"
    return config.FusedMoEConfig(
        num_experts=layer.experts,
        num_local_experts=layer.experts,
        num_logical_experts=layer.experts,
        experts_per_token=layer.top_k,
        hidden_dim=layer.hidden,
        intermediate_size=layer.width * model.tp,
        activation=MoEActivation.from_str(activation if layer.projections == 2 else "relu2_no_mul"),
        device="cuda",
        routing_method=config.get_routing_method_type(
            scoring_func=values.get("scoring_func", "softmax"),
            top_k=layer.top_k,
            renormalize=values.get("norm_topk_prob", True),
            num_expert_group=values.get("n_group"),
            has_e_score_bias=values.get("topk_method") == "noaux_tc",
        ),
        moe_parallel_config=replace(config.FusedMoEParallelConfig.make_no_parallel(), tp_size=model.tp),
        in_dtype=torch.float16 if layer.dtype == "fp16" else torch.bfloat16,
    )
