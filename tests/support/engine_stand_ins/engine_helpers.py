"""What the engines' real modules are given in place of their compiled helpers.

The card is an H100, or an AMD card if $ENGINE_ARCH names its architecture.
"""

import os
from types import SimpleNamespace

import torch
import triton
import triton.language as tl

ARCH = os.environ.get("ENGINE_ARCH", "sm_90")
ON_ROCM = ARCH.startswith("gfx")
CARD = "AMD Instinct MI300X" if ON_ROCM else "NVIDIA H100 80GB HBM3"
FP8 = torch.float8_e4m3fnuz if ARCH == "gfx942" else torch.float8_e4m3fn

if "TRITON_INTERPRET" in os.environ:
    from support.interpreter import mend_for_new_numpy

    mend_for_new_numpy()


def align(chosen, experts, block, sorted_rows, block_experts, padded_count, *_, **__):
    """Each expert's rows in turn, padded to whole blocks with a row that does not exist."""
    flat = chosen.flatten().long()
    counts = flat.bincount(minlength=experts)
    blocks = (counts + block - 1) // block
    order = flat.argsort(stable=True)
    padding = blocks * block - counts
    places = torch.arange(len(flat), device=flat.device) + (padding.cumsum(0) - padding)[flat[order]]
    sorted_rows.fill_(len(flat))[places] = order.int()
    owners = torch.repeat_interleave(blocks)
    block_experts.fill_(-1)[: len(owners)] = owners
    padded_count.fill_(len(owners) * block)


def quantise(values, scale, **_):
    return (values / scale[0]).to(FP8), scale


def quantise_blocks(values, block, **_):
    blocks = values.float().unflatten(1, (-1, block))
    scale = blocks.abs().amax(2) / 224
    return (blocks / scale[..., None]).flatten(1).to(FP8), scale


def always(value):
    return lambda *_, **__: value


PLATFORM = SimpleNamespace(
    is_cuda=always(not ON_ROCM),
    is_cuda_alike=always(True),
    is_rocm=always(ON_ROCM),
    **dict.fromkeys(("is_cpu", "is_tpu", "is_out_of_tree"), always(False)),
    supports_fp8=always(True),
    get_moe_backends=always({}),
    device_name=CARD,
    has_device_capability=lambda capability: not ON_ROCM and capability in (90, (7, 5)),
    is_xpu=always(False),
    is_integrated_gpu=always(False),
    is_device_capability=lambda capability: capability == 90 and not ON_ROCM,
    is_device_capability_family=lambda capability: capability == 90 and not ON_ROCM,
    get_device_name=always(CARD),
    fp8_dtype=always(FP8),
    simple_compile_backend="eager",
)
OTHER_PLATFORMS = ("is_xpu", "is_musa", "is_npu", "is_cpu", "is_gfx95_supported")
UNSET = SimpleNamespace(get=always(False))


class Unset:
    def __getattr__(self, name):
        return UNSET


class Off:
    def __getattr__(self, name):
        return always(False)


class Method:
    def __init__(self, moe):
        self.moe = moe


class Unsuited:
    """A kernel for another vendor's cards, or for block scales alone."""

    is_supported_config = always((False, "it is a stand-in"))


def no_server(**_):
    raise ValueError("config namespace 'exec' not published")


STAND_INS = {
    "vllm.envs": {
        "VLLM_BATCH_INVARIANT": False,
        "VLLM_TRITON_USE_TD": None,
        "VLLM_ROCM_MOE_PADDING": True,
        "is_set": always(False),
        "VLLM_TUNED_CONFIG_FOLDER": os.environ.get("VLLM_TUNED_CONFIG_FOLDER"),
    },
    "vllm._custom_ops": {"moe_align_block_size": align},
    "vllm._aiter_ops": {"rocm_aiter_ops": Off()},
    "vllm.model_executor.layers.quantization.online.requantization": {
        "is_requantization_source": always(False)
    },
    "vllm.model_executor.layers.quantization.utils.humming": {"prioritize_humming": list},
    "vllm.model_executor.layers.quantization.base_config": dict.fromkeys(
        ("QuantizationConfig", "QuantizeMethodBase"), object
    ),
    "vllm.config": {
        "SchedulerConfig": SimpleNamespace(DEFAULT_MAX_NUM_BATCHED_TOKENS_FOR_BATCHED_DP=256),
        "get_current_vllm_config": always(SimpleNamespace(model_config=None)),
    },
    "vllm.model_executor.layers.fused_moe.experts.rocm_aiter_moe": {
        f"AiterFp8{kind}Experts": Unsuited for kind in ("Block", "Channel", "Tensor")
    },
    "vllm.model_executor.layers.fused_moe.experts.triton_deep_gemm_moe": {
        "TritonOrDeepGemmExperts": Unsuited
    },
    "vllm.scalar_type": {"ScalarType": Off},
    "vllm.platforms": {"current_platform": PLATFORM},
    "vllm.triton_utils": {"triton": triton, "tl": tl},
    "vllm.model_executor.layers.fused_moe": {"get_config": always(None), "FusedMoEMethodBase": Method},
    "sglang.srt.utils": {
        **dict.fromkeys(OTHER_PLATFORMS, always(False)),
        **dict.fromkeys(("is_cuda", "is_sm90_supported"), always(not ON_ROCM)),
        "is_hip": always(ON_ROCM),
        "get_device_name": always(CARD),
    },
    "sglang.srt.environ": {"envs": Unset()},
    "sglang.srt.server_args": {"ServerArgs": no_server},
    "sglang.srt.runtime_context": {"get_exec": no_server},
    "sglang.srt.batch_invariant_ops": {"is_batch_invariant_mode_enabled": always(False)},
    "sglang.srt.layers.moe.utils": {"get_moe_padding_size": always(128 if ON_ROCM else 0)},
    "sglang.srt.layers.moe.moe_runner.triton_utils": dict.fromkeys(
        ("get_config", "get_config_lookup"), always(None)
    ),
    # Triton's interpreter has no dependent launch.
    "sglang.kernels.jit.utils": {
        "is_arch_support_pdl": always(not ON_ROCM and "TRITON_INTERPRET" not in os.environ)
    },
    "sglang.kernels.ops.quantization.fp8_kernel": {
        "scaled_fp8_quant": quantise,
        "per_token_group_quant_fp8": quantise_blocks,
        "fp8_dtype": FP8,
    },
    "sglang.kernels.ops.moe": {"moe_align_block_size": align},
    "sglang.kernels.ops.moe.moe_align": {
        "select_single_cta_threads": always(1024),
        "moe_align_single_cta": align,
    },
}
