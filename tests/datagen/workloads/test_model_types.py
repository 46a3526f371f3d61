"""The built-in reader of configs against transformers' own models."""

from pathlib import Path

import pytest

from support.cli import refusal
from support.workloads import listed
from tilepick.datagen.workloads._hugging_face._built_in import built_in_layers, with_defaults
from tilepick.datagen.workloads._hugging_face._config import Config
from tilepick.datagen.workloads._hugging_face._known_types import KNOWN_TYPES
from tilepick.datagen.workloads._hugging_face._meta_model import meta_model
from tilepick.datagen.workloads._hugging_face._modules import layers_of

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

# No size equals another or a default, and heads are not hidden_size / heads wide where they may differ.
SIZES = {"hidden_size": 768, "num_attention_heads": 32, "num_hidden_layers": 4, "vocab_size": 200_001}
STATED = {
    "intermediate_size": 1200,
    "intermediate_size_mlp": 1360,
    "ffn_dim": 1200,
    "word_embed_proj_dim": 320,
    "num_key_value_heads": 4,
    "head_dim": 40,
    "num_experts": 12,
    "num_local_experts": 12,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 400,
    "shared_expert_intermediate_size": 560,
    "n_shared_experts": 1,
    "first_k_dense_replace": 2,
    "decoder_sparse_step": 2,
    "interleave_moe_layer_step": 2,
    "kv_lora_rank": 72,
    "q_lora_rank": 88,
    "o_lora_rank": 104,
    "hidden_size_per_layer_input": 0,
    "cross_attention_layers": [],
}
# What the built-in reader asks for, or names as left out. All else may be left to the model's defaults.
NEEDED = ("intermediate_size", "ffn_dim", "num_experts_per_tok", "hidden_size_per_layer_input")
PARTICULAR = {
    "deepseek_v2": {"moe_intermediate_size": 400},
    "deepseek_v4": {"layer_types": ["sliding_attention"] * 4, "num_key_value_heads": 1},
    "gpt_bigcode": {"num_key_value_heads": None},
    "ministral": {"head_dim": 40},
    "mllama": {"cross_attention_layers": []},
    "nemotron": {"head_dim": 40, "num_key_value_heads": 4},
}


def config_of(kind, names):
    kind_name = next(
        n for n in (f"{kind}_text_model", f"{kind}_text", kind) if n in transformers.CONFIG_MAPPING
    )
    has = transformers.CONFIG_MAPPING[kind_name].__dataclass_fields__
    stated = {name: STATED[name] for name in names if name in has}
    return {"model_type": kind_name} | SIZES | stated | PARTICULAR.get(kind, {})


def assert_alike(values, ranks=(1, 8)):
    model = meta_model(Config(Path(), values, values, 1))
    for config in (Config(Path(), values, values, tp) for tp in ranks):
        ours, theirs = built_in_layers(with_defaults(config)), layers_of(model, config)
        assert dict(ours.projections) == dict(theirs.projections)
        assert vars(ours) | {"notes": None} == vars(theirs) | {"notes": None}
        assert not any("--tp" in note for note in theirs.notes["gemm"])


@pytest.mark.parametrize("names", [STATED, NEEDED], ids=["stated", "defaults"])
@pytest.mark.parametrize("kind", KNOWN_TYPES)
def test_every_known_type_has_the_layers_of_transformers_own_model(kind, names):
    assert_alike(config_of(kind, names))


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("deepseek_v2", {"q_lora_rank": None}),
        ("falcon", {"new_decoder_architecture": True, "num_kv_heads": 8}),
        ("falcon", {"multi_query": False}),
        ("gemma4", {"attention_k_eq_v": True, "num_global_key_value_heads": 2}),
        ("gemma4", {"enable_moe_block": True, "num_experts": 12, "top_k_experts": 3}),
        ("qwen3_moe", {"mlp_only_layers": [1]}),
    ],
)
def test_other_forms_of_a_type(kind, change):
    assert_alike(config_of(kind, STATED) | change)


@pytest.mark.parametrize("kind", ["llama", "mistral", "mixtral", "gemma2", "gemma3"])
def test_a_config_that_states_no_size(kind):
    assert_alike(
        {"model_type": config_of(kind, ())["model_type"], "num_hidden_layers": 2, "num_experts_per_tok": 2}
    )


def test_a_type_that_only_transformers_knows(written):
    hybrid = written({"model_type": "qwen3_5_text", "num_hidden_layers": 4})
    rows, err = listed(hybrid, "--op", "fmha", "--tokens", 512, "--calls")
    assert rows == ["1,16,512,512,256,4,256,fp16,bottom_right,bshd,1,1.0"]
    assert "not understood: linear_attn" in err
    # Its Q is twice as wide as its heads, for a gate.
    assert f"1,{2 * 16 * 256 + 2 * 4 * 256},4096,1,fp16,rcr" in listed(hybrid)[0]


def test_an_encoder_decoder_need_not_say_that_it_is_one(written):
    assert "encoder-decoder" in refusal("shapes", written({"model_type": "bart"}))


def test_clips_text_is_causal(written):
    rows, _ = listed(written({"model_type": "clip"}), "--op", "fmha", "--tokens", 77)
    assert rows[0] == "1,8,77,77,64,8,64,fp16,bottom_right,bshd"


def test_a_saved_config_with_an_infinite_setting_is_built(written):
    """Read as Llama, each of its layers would have attention."""
    config = {"model_type": "nemotron_h", "layers_block_type": ["mamba", "attention", "mamba", "mlp"]}
    saved = written(config | {"time_step_limit": [0.0, {"__float__": "Infinity"}]})
    rows, err = listed(saved, "--op", "fmha", "--tokens", 512, "--calls")
    assert rows == ["1,32,512,512,128,8,128,fp16,bottom_right,bshd,1,1.0"] and "could not build" not in err


def test_towers_inside_the_language_model_are_left_out(written):
    towers = {"vision_config": {"num_hidden_layers": 1}, "audio_config": {"num_blocks": 1}}
    saved = written({"model_type": "phi4_multimodal", "num_hidden_layers": 1} | towers)
    found = {tuple(map(int, row.split(",")[1:3])) for row in listed(saved)[0]}
    assert found == {(4608, 3072), (3072, 3072), (16384, 3072), (3072, 8192), (200064, 3072)}


def test_why_transformers_failed_is_told_when_the_config_alone_is_not_enough(written):
    config = {"model_type": "mamba2", "hidden_size": 64, "num_heads": 7}
    assert "transformers could not build the model" in refusal("shapes", written(config))


def test_a_language_model_two_levels_down(written):
    text = {"model_type": "qwen2_5_omni_text", "num_hidden_layers": 1}
    thinker = {"text_config": text, "vision_config": {"depth": 1}}
    rows, err = listed(written({"model_type": "qwen2_5_omni", "thinker_config": thinker}), "--tokens", 1)
    assert "left out vision_config" in err
    assert rows == [
        f"1,{sizes},1,fp16,rcr"
        for sizes in ("4608,3584", "3584,3584", "37888,3584", "3584,18944", "152064,3584")
    ]


def test_latent_attention_among_linear_layers(written):
    rows, err = listed(written({"model_type": "kimi_linear"}), "--op", "fmha", "--tokens", 512)
    assert rows == ["1,32,512,512,192,32,128,fp16,bottom_right,bshd"] and "not understood: self_attn" in err


def test_an_unknown_activation_keeps_the_experts_of_a_type_that_only_transformers_knows(written):
    config = {"model_type": "kimi_linear", "num_experts": 16}
    assert listed(written(config | {"hidden_act": "brand_new"})) == listed(written(config))
