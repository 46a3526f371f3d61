import json

import pandas as pd
import pytest

from support.cli import refusal, run
from support.workloads import LLAMA, listed

LATENT = LLAMA | {
    "model_type": "deepseek_v3",
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "num_attention_heads": 128,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "n_routed_experts": 256,
    "n_shared_experts": 2,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
    "first_k_dense_replace": 3,
    "vocab_size": 129280,
}
MIXTURE = LLAMA | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_inner": None, "vocab_size": 50257}


def sizes(path, *options):
    return [tuple(map(int, row.split(",")[:3])) for row in listed(path, *options)[0]]


@pytest.mark.parametrize(
    ("config", "tp", "weights"),
    [
        (LLAMA, 1, [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (128256, 4096)]),
        # More ranks than K/V heads: 2 query heads, and a whole head each of K and V.
        (LLAMA, 16, [(512, 4096), (4096, 256), (1792, 4096), (4096, 896), (8016, 4096)]),
        (
            LLAMA | {"head_dim": 64},
            2,
            [(1536, 4096), (4096, 1024), (14336, 4096), (4096, 7168), (64128, 4096)],
        ),
        (GPT2, 1, [(2304, 768), (768, 768), (3072, 768), (768, 3072), (50257, 768)]),
    ],
)
def test_dense_projections(written, config, tp, weights):
    assert sizes(written(config), "--tp", tp, "--tokens", "1,7") == [(m, *w) for w in weights for m in (1, 7)]


def test_experts_are_listed_at_full_and_at_mean_load(written):
    found = sizes(written(MIXTURE), "--tp", 2, "--tokens", 64)
    assert {(64, 8, 4096), (64, 14336, 4096), (16, 14336, 4096), (16, 4096, 7168)} < set(found)
    assert len(found) == 8


def test_latent_attention_with_shared_experts_and_dense_layers(written):
    attention = {(2112, 7168), (3072, 1536), (4096, 512), (7168, 2048)}
    routed, shared, dense = ({(2 * width, 7168), (7168, width)} for width in (256, 512, 2304))
    found = {size[1:] for size in sizes(written(LATENT), "--tp", 8)}
    assert found == attention | routed | shared | dense | {(256, 7168), (16160, 7168)}
    assert sizes(written(LATENT | {"q_lora_rank": None}), "--tokens", 1)[:2] == [
        (1, 576, 7168),
        (1, 24576, 7168),
    ]


def test_attention_has_prefill_and_decode(written):
    rows, _ = listed(written(LLAMA), "--op", "fmha", "--tp", 2, "--tokens", "8,512")
    lengths = ["1,16,8,8", "8,16,1,1024", "8,16,1,4096", "1,16,512,512"]
    assert rows == [f"{start},128,4,128,bf16,bottom_right,bshd" for start in lengths]
    rows, err = listed(written(LATENT), "--op", "fmha", "--tokens", 2, "--context", 99, "--mask", "none")
    assert rows[1] == "2,128,1,99,192,128,128,bf16,none,bshd"
    assert "absorbed" in err


def test_a_nested_config_in_a_folder(written):
    folder = written({"text_config": LLAMA, "vision_config": {"hidden_size": 8}}, name="config.json").parent
    rows, err = listed(folder)
    assert rows == listed(written(LLAMA))[0]
    assert "left out vision_config" in err


def test_a_pasted_config(written):
    pasted = f"```json\n// from the model's page\n{json.dumps(LLAMA)}\n```\n"
    assert listed(written(pasted)) == listed(written(LLAMA))


def test_the_configs_dtype_yields_to_the_option(written):
    assert listed(written(LLAMA))[0][0] == "1,6144,4096,1,bf16,rcr"
    assert listed(written(LLAMA), "--dtype", "fp8")[0][0] == "1,6144,4096,1,fp8,rcr"


@pytest.mark.parametrize(
    ("change", "count", "note"),
    [
        ({"model_type": "novel"}, 5, "read as Llama's"),
        ({"model_type": "novel", "hidden_act": "gelu"}, 3, "left out the feed-forward layers"),
        ({"layer_types": ["full_attention", "mamba"]}, 5, "left out what these describe: mamba"),
        ({"vocab_size": None}, 4, "left out the vocabulary"),
        ({"quantization_config": {"quant_method": "awq"}}, 5, "quantization_config is not applied"),
    ],
)
def test_what_is_not_understood_is_named(written, change, count, note):
    rows, err = listed(written(LLAMA | change), "--tokens", 1)
    assert len(rows) == count
    assert note in err


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (LLAMA, ["--tp", 3], "--tp 3 does not divide num_attention_heads (32)"),
        (LLAMA, ["--tokens", "4,096"], "--tokens is '4,096'"),
        (LLAMA | {"hidden_size": "wide"}, [], 'hidden_size is "wide"'),
        (LLAMA | {"hidden_size": 4097}, [], "head_dim is missing"),
        (LLAMA | {"is_encoder_decoder": True}, [], "encoder-decoder"),
        ({"name": "not a model"}, [], "hidden_size is missing"),
        ('{\n"hidden_size": }', [], "line 2: not valid JSON"),
        ("m,n,k\n1,2,3\n", ["--tp", 2], "only to a model's config.json"),
    ],
)
def test_bad_input_is_refused(written, content, options, cause):
    assert cause in refusal("shapes", written(content), *options)


def test_datagen_measures_a_config_in_the_devices_own_dtype(written, tmp_path):
    small = LLAMA | {"hidden_size": 64, "head_dim": 2, "intermediate_size": 48, "vocab_size": 100}
    options = "--backend", "cpu", "--max-kernels", 1, "--jobs", 1, "--tp", 2, "--tokens", 3
    outcome = run("datagen", "--data", tmp_path / "data", "--shapes", written(small), *options)
    assert outcome.code == 0, outcome.err
    stored = pd.read_parquet(tmp_path / "data")
    assert set(zip(stored.n, stored.k, strict=True)) == {(48, 64), (64, 32), (64, 24), (50, 64)}
    assert (set(stored.m), set(stored.dtype)) == ({3}, {"fp32"})
