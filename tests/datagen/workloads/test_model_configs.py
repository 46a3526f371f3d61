import json
import re
from pathlib import Path

import pandas as pd
import pytest

from support.cli import refusal, run
from support.workloads import LLAMA, listed
from tilepick.datagen.workloads._hugging_face import _meta_model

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
    "num_hidden_layers": 5,
    "num_key_value_heads": 128,
    "vocab_size": 129280,
}
MIXTURE = LLAMA | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_inner": None, "vocab_size": 50257}
FAILING = Path(__file__).parents[2] / "fixtures" / "configs"


@pytest.fixture(autouse=True, params=["built in", "transformers"])
def reader(request, monkeypatch):
    if request.param == "transformers":
        pytest.importorskip("transformers")
    else:
        monkeypatch.setattr(_meta_model, "is_installed", lambda: False)
    return request.param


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
    found = sizes(written(config), "--tp", tp, "--tokens", "1,7")
    assert sorted(found) == sorted((m, *weight) for weight in weights for m in (1, 7))


def test_experts_are_listed_at_full_and_at_mean_load(written):
    found = sizes(written(MIXTURE), "--tp", 2, "--tokens", 64)
    assert {(64, 8, 4096), (64, 14336, 4096), (16, 14336, 4096), (16, 4096, 7168)} < set(found)
    assert len(found) == 8


def test_latent_attention_with_shared_experts_and_dense_layers(written):
    attention = {(2112, 7168), (3072, 1536), (4096, 512), (7168, 2048)}
    routed, shared, dense = ({(2 * width, 7168), (7168, width)} for width in (256, 512, 2304))
    found = {size[1:] for size in sizes(written(LATENT), "--tp", 8)}
    assert found == attention | routed | shared | dense | {(256, 7168), (16160, 7168)}
    direct = sizes(written(LATENT | {"q_lora_rank": None}), "--tokens", 1)
    assert {(1, 576, 7168), (1, 24576, 7168)} < set(direct)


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
    assert listed(written(LLAMA))[0].count("1,6144,4096,1,bf16,rcr")
    assert listed(written(LLAMA), "--dtype", "fp8")[0].count("1,6144,4096,1,fp8,rcr")


@pytest.mark.parametrize(
    ("change", "count", "note"),
    [
        ({"model_type": "novel"}, 5, "read as Llama's"),
        ({"model_type": "novel", "hidden_act": "gelu"}, 6, "with a gate and without"),
        ({"model_type": "novel", "hidden_act": "brand_new"}, 5, "read as Llama's"),
        ({"layer_types": ["full_attention", "mamba"]}, 5, "are read as plain attention: mamba"),
        ({"model_type": "novel", "vocab_size": None}, 4, "left out the vocabulary"),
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


@pytest.mark.parametrize(
    ("name", "present", "absent"),
    [
        ("opt_projected", {(50272, 512), (512, 1024), (1024, 512)}, (50272, 1024)),
        (
            "gemma4",
            {(16384, 5376), (20480, 5376), (5376, 16384), (43008, 5376), (5376, 21504)},
            (18432, 5376),
        ),
        ("deepseek_v4", {(32768, 1024), (4096, 8192), (1024, 4096), (1536, 4096)}, (33792, 4096)),
        ("gemma3_defaults", {(4096, 2560), (2560, 2048), (20480, 2560), (262208, 2560)}, (7680, 2560)),
    ],
)
def test_architectures_that_are_not_llamas(name, present, absent):
    found = {size[1:] for size in sizes(FAILING / f"{name}.json")}
    assert present <= found and absent not in found


@pytest.mark.parametrize(
    ("name", "heads"),
    [("gemma3_defaults", {"8,256,4"}), ("gemma4", {"32,256,16", "32,512,4"}), ("deepseek_v4", {"64,512,1"})],
)
def test_each_kind_of_attention_layer_is_listed(name, heads):
    rows = [row.split(",") for row in listed(FAILING / f"{name}.json", "--op", "fmha")[0]]
    assert {f"{row[1]},{row[4]},{row[5]}" for row in rows} == heads


@pytest.mark.parametrize("op", ["gemm", "fmha"])
def test_layers_that_are_left_out_are_named_for_each_op(op):
    assert re.search(
        "left out what.*(index|compress|_hc)", listed(FAILING / "deepseek_v4.json", "--op", op)[1]
    )


def test_an_unknown_types_attention_is_named_as_assumed(written):
    assert (
        "attention is read as Llama's" in listed(written(LLAMA | {"model_type": "novel"}), "--op", "fmha")[1]
    )


def test_an_encoder_has_no_mask_and_does_not_decode():
    rows, _ = listed(FAILING / "vit_encoder.json", "--op", "fmha")
    assert rows == [f"{images},12,197,197,64,12,64,fp16,none,bshd" for images in (1, 8, 64)]


def test_calls_are_those_of_one_step(written):
    rows, _ = listed(written(MIXTURE | {"num_hidden_layers": 3}), "--tokens", 64, "--calls")
    calls = {tuple(map(int, row.split(",")[:3])): int(row.split(",")[6]) for row in rows}
    assert (calls[64, 6144, 4096], calls[16, 28672, 4096], calls[64, 128256, 4096]) == (3, 3 * 8, 1)


def test_code_that_a_config_names_is_never_run(written, tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    remote = {"auto_map": dict.fromkeys(("AutoConfig", "AutoModel", "AutoModelForCausalLM"), "own.Own")}
    remote |= {"architectures": ["LlamaForCausalLM"], "attn_implementation": "someone/kernel"}
    for kind in ("llama", "novel"):
        folder = written(LLAMA | remote | {"model_type": kind}, name="config.json").parent
        rows, err = listed(folder)
        assert sorted(rows) == sorted(listed(written(LLAMA))[0]) and "could not build" not in err
    assert not (tmp_path / "ran").exists()


def test_datagen_measures_a_config_in_the_devices_own_dtype(written, tmp_path):
    small = LLAMA | {"hidden_size": 64, "head_dim": 2, "intermediate_size": 48, "vocab_size": 100}
    options = "--backend", "cpu", "--max-kernels", 1, "--jobs", 1, "--tp", 2, "--tokens", 3
    outcome = run("datagen", "--data", tmp_path / "data", "--shapes", written(small), *options)
    assert outcome.code == 0, outcome.err
    stored = pd.read_parquet(tmp_path / "data")
    assert set(zip(stored.n, stored.k, strict=True)) == {(48, 64), (64, 32), (64, 24), (50, 64)}
    assert (set(stored.m), set(stored.dtype)) == ({3}, {"fp32"})


@pytest.mark.parametrize("kind", ["mixtral", "novel"])
@pytest.mark.parametrize(
    "change", [{"hidden_act": "brand_new"}, {"rope_scaling": {"rope_type": "brand_new"}}]
)
def test_a_name_that_changes_no_size_changes_no_problem(written, kind, change):
    config = MIXTURE | {"model_type": kind, "num_hidden_layers": 1}
    assert listed(written(config | change), "--tokens", 64) == listed(written(config), "--tokens", 64)


@pytest.mark.parametrize(
    "change",
    [
        {"model_type": "llava"},
        {"model_type": "mistral3"},
        {"model_type": "llava", "text_config": {"model_type": "llama"}},
        {"hidden_size": None, "d_model": 1024},
    ],
)
def test_stated_sizes_hold_wherever_they_stand(written, change):
    config = LLAMA | {"hidden_size": 1024, "head_dim": 32, "num_hidden_layers": 1, "vocab_size": 5000}
    changed = {key: value for key, value in (config | change).items() if value is not None}
    assert sorted(sizes(written(changed), "--tokens", 1)) == sorted(sizes(written(config), "--tokens", 1))


FLOAT8 = {"type": "float", "num_bits": 8}


@pytest.mark.parametrize(
    ("scheme", "dtype"),
    [
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "fp8_block"),
        ({"quant_method": "fp8"}, "fp8_row"),
        ({"config_groups": {"0": {"weights": FLOAT8, "input_activations": FLOAT8}}}, "fp8_row"),
        ({"config_groups": {"0": {"weights": FLOAT8, "input_activations": None}}}, "bf16"),
    ],
)
def test_an_fp8_checkpoint_has_fp8_layers(written, scheme, dtype):
    path = written(MIXTURE | {"quantization_config": scheme, "num_hidden_layers": 1})
    dtypes = {row.split(",")[1]: row.split(",")[4] for row in listed(path, "--tokens", 1)[0]}
    assert dtypes == {"6144": dtype, "4096": dtype, "28672": dtype, "8": "bf16", "128256": "bf16"}
    assert {row.split(",")[4] for row in listed(path, "--dtype", "fp16")[0]} == {"fp16"}
