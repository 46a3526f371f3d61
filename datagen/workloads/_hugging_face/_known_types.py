"""Lists the model types that are read without transformers, with what only their code says."""

from typing import Any, NamedTuple


class KnownType(NamedTuple):
    gated: bool  # whether a feed-forward layer has a gate
    # For what a config may omit, where that does not follow from its other sizes.
    defaults: dict[str, Any]
    causal: bool = True


def _gated(**defaults: Any) -> KnownType:
    return KnownType(True, defaults)


def _plain(**defaults: Any) -> KnownType:
    return KnownType(False, defaults)


_LLAMA = {"hidden_size": 4096, "num_attention_heads": 32, "intermediate_size": 11008, "vocab_size": 32000}
_MISTRAL = _LLAMA | {"intermediate_size": 14336, "num_key_value_heads": 8}
_GEMMA = {"hidden_size": 2304, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256}
_GEMMA |= {"intermediate_size": 9216}
_LATENT = {"kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64}
_LATENT |= {"v_head_dim": 128}
_QWEN_EXPERTS = {"num_key_value_heads": 16, "num_experts": 60, "moe_intermediate_size": 1408}

KNOWN_TYPES = {
    "llama": _gated(**_LLAMA),
    "llama4": _gated(
        num_key_value_heads=8, head_dim=128, num_experts=16, intermediate_size_mlp=16384, n_shared_experts=1
    ),
    "mllama": _gated(num_key_value_heads=8),
    "mistral": _gated(**_MISTRAL),
    "ministral": _gated(**_MISTRAL),
    "mixtral": _gated(**_MISTRAL, num_experts=8),
    "phi3": _gated(),
    "phimoe": _gated(num_key_value_heads=8, num_experts=16),
    "gpt_oss": _gated(num_key_value_heads=8, head_dim=64, num_experts=128),
    "gemma": _gated(num_key_value_heads=16, head_dim=256),
    "gemma2": _gated(**_GEMMA, vocab_size=256000),
    "gemma3": _gated(**_GEMMA, vocab_size=262208),
    "gemma4": _gated(
        **_GEMMA,
        vocab_size=262144,
        global_head_dim=512,
        enable_moe_block=False,
        hidden_size_per_layer_input=256,
    ),
    "granite": _gated(),
    "granitemoe": _gated(num_experts=8),
    "olmo": _gated(),
    "olmo2": _gated(),
    "olmoe": _gated(num_experts=64),
    "cohere": _gated(),
    "qwen2": _gated(num_key_value_heads=32),
    "qwen2_moe": _gated(**_QWEN_EXPERTS, shared_expert_intermediate_size=5632),
    "qwen2_vl": _gated(num_key_value_heads=8),
    "qwen2_5_vl": _gated(num_key_value_heads=8),
    "qwen3": _gated(num_key_value_heads=32, head_dim=128),
    "qwen3_moe": _gated(num_key_value_heads=4, num_experts=128, moe_intermediate_size=768),
    "qwen3_vl": _gated(num_key_value_heads=32, head_dim=128),
    "qwen3_vl_moe": _gated(**_QWEN_EXPERTS),
    "deepseek_v2": _gated(**_LATENT, num_experts=64, moe_intermediate_size=1407, n_shared_experts=2),
    "deepseek_v3": _gated(
        **_LATENT, num_experts=256, moe_intermediate_size=2048, n_shared_experts=1, first_k_dense_replace=3
    ),
    "deepseek_v4": _gated(
        head_dim=512,
        q_lora_rank=1024,
        o_groups=8,
        o_lora_rank=1024,
        num_experts=256,
        moe_intermediate_size=2048,
        n_shared_experts=1,
        index_n_heads=64,
    ),
    "glm4": _gated(num_key_value_heads=2, head_dim=128),
    "glm4_moe": _gated(
        num_key_value_heads=8,
        num_experts=128,
        moe_intermediate_size=1408,
        n_shared_experts=1,
        first_k_dense_replace=1,
    ),
    "gpt2": _plain(),
    "gptj": _plain(),
    "gpt_bigcode": _plain(multi_query=True),
    "bloom": _plain(),
    "falcon": _plain(multi_query=True),
    "gpt_neox": _plain(),
    "opt": _plain(),
    "phi": _plain(),
    "starcoder2": _plain(num_key_value_heads=2),
    "nemotron": _plain(),
    "bert": KnownType(False, {}, causal=False),
    "roberta": KnownType(False, {}, causal=False),
    "xlm-roberta": KnownType(False, {}, causal=False),
    "vit": KnownType(False, {"image_size": 224, "patch_size": 16}, causal=False),
}
# These may leave the feed-forward width out, and then it is four times the hidden size.
FOURFOLD = {"gpt2", "gptj", "gpt_bigcode", "bloom", "falcon"}
