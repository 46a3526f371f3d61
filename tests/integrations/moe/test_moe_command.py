"""`tilepick moe` from a config.json to a file, through doubles of the engines."""

import json

import pytest

from support import cli
from support.moe import DEFAULT, DOUBLES, write_config
from tilepick.datagen.workloads.experts import ExpertLayer, expert_layer, read_config
from tilepick.integrations.moe.engines import ENGINES, TOKEN_COUNTS

FP8 = {"quant_method": "fp8"}
BLOCK_FP8 = FP8 | {"weight_block_size": [128, 128]}
FINALS_ONLY = "--budget", "0.01s", "--backend", "cpu", "--jobs", 1


@pytest.fixture
def engines(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(DOUBLES)


def test_the_engines_own_file_is_verified_too_and_kept_where_nothing_is_measured(
    engines, tmp_path, monkeypatch
):
    wrong = DEFAULT | {"num_warps": 8}
    (theirs := tmp_path / "theirs").mkdir()
    name, other = "E=4,N=64,fp8_w8a864.json", "E=8,N=64,None.json"
    for each in name, other:
        (theirs / each).write_text(json.dumps({"1": wrong | {"USE_TMA": False}}))
    monkeypatch.setenv("VLLM_TUNED_CONFIG_FOLDER", str(theirs))
    config, out = write_config(tmp_path, quantization_config=BLOCK_FP8), tmp_path / "out"
    command = "moe", config, "--engine", "vllm", "--tp", 4, "--tokens", "2,5", *FINALS_ONLY, "--out", out
    refused = cli.run(*command)
    assert refused.code == 2 and "comes with USE_TMA, which tilepick cannot time" in refused.err
    outcome = cli.run(*command, "--force")
    assert outcome.code == 0, outcome.err
    assert "no time to search 2, 5 tokens" in outcome.err and "1 wrong" in outcome.out
    assert "runs its Triton kernel" in outcome.err and "--moe-backend" not in outcome.err + outcome.out
    expected = dict.fromkeys(map(str, TOKEN_COUNTS), wrong) | {"2": DEFAULT, "5": DEFAULT}
    assert json.loads((out / name).read_text()) == expected
    assert (out / other).read_text() == (theirs / other).read_text()


def test_a_file_that_the_server_would_ignore_is_no_speed_up(engines, tmp_path):
    arguments = "--engine", "vllm", "--tokens", 2, *FINALS_ONLY
    outcome = cli.run("moe", write_config(tmp_path), *arguments, "--out", tmp_path)
    said = outcome.err.splitlines()
    assert "vLLM runs flashinfer_cutedsl" in said[1] and "`--moe-backend triton`" in said[1]
    assert "no speed-up over flashinfer_cutedsl" in outcome.out and said[-1].endswith("--moe-backend triton")


def test_sglang_gets_a_folder_for_the_version_of_triton(engines, tmp_path):
    import triton

    arguments = "--engine", "sglang", "--dtype", "fp8", "--tokens", 3, *FINALS_ONLY
    result = cli.result("moe", write_config(tmp_path).parent, *arguments, "--out", tmp_path)
    file = tmp_path / "configs" / f"triton_{triton.__version__.replace('.', '_')}" / "E=4,N=256,fp8_w8a8.json"
    assert (result["file"], result["failures"]) == (str(file), {})
    # Its double has no server to ask.
    assert (result["served_kernel"], result["flag"]) == (None, "--moe-runner-backend triton")
    assert json.loads(file.read_text())["3"] == DEFAULT


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {}),
        ({"torch_dtype": "float16"}, {"dtype": "fp16"}),
        ({"quantization_config": FP8}, {"dtype": "fp8"}),
        ({"quantization_config": BLOCK_FP8, "n_shared_experts": 1}, {"dtype": "fp8_block", "shared": 1}),
        ({"moe_intermediate_size": None, "intermediate_size": 1024}, {"width": 512}),
        ({"mlp_hidden_act": "relu2", "moe_latent_size": 64}, {"projections": 1, "hidden": 64}),
        ({"shared_expert_intermediate_size": 1024}, {}),
    ],
)
def test_a_config_gives_one_ranks_layer(tmp_path, changes, expected):
    layer = ExpertLayer(4, 2, 128, 128, 2, "bf16")._replace(**expected)
    assert expert_layer(read_config(write_config(tmp_path, **changes), 2)) == layer
    assert layer.with_shared_fused()[:2] == (4 + layer.shared, 2 + layer.shared)


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({"num_experts": None}, (), "no routed experts"),
        ({"num_experts_per_tok": 5}, (), "5, of 4 experts"),
        ({"quantization_config": {"quant_method": "awq"}}, (), "give --dtype"),
        ({"quantization_config": FP8 | {"weight_block_size": [64, 64]}}, (), "give --dtype"),
        ({}, ("--tp", 3), "--tp 3 does not divide"),
        ({"quantization_config": BLOCK_FP8}, ("--tp", 16, "--engine", "vllm"), "width of 16"),
        ({}, ("--dtype", "int8"), "fp8_block"),
        ({}, ("--tokens", "0,4"), "positive counts"),
        ({}, ("--fuse-shared",), "no shared expert"),
        ({}, ("--engine", "tgi"), "sglang"),
        ({}, (), "both installed"),
    ],
)
def test_bad_input_is_refused(monkeypatch, tmp_path, changes, arguments, message):
    monkeypatch.syspath_prepend(DOUBLES)
    assert message in cli.refusal(
        "moe", write_config(tmp_path, **changes), *arguments, "--out", tmp_path / "out"
    )
    assert not (tmp_path / "out").exists()


def test_file_names():
    layer, block = ExpertLayer(256, 8, 7168, 256, 2, "fp8_block"), "dtype=fp8_w8a8,block_shape=[128,"
    names = [engine.file_name(layer, "NVIDIA H200 NVL") for engine in ENGINES.values()]
    assert names == [
        f"E=256,N=256,device_name=NVIDIA_H200,{block}128].json",
        f"E=256,N=256,device_name=NVIDIA_H200_NVL,{block} 128].json",
    ]
    finer = [
        engine.file_name(layer._replace(width=192), "AMD Instinct MI300X VF") for engine in ENGINES.values()
    ]
    assert finer == [
        "E=256,N=192,device_name=AMD_Instinct_MI300X,dtype=fp8_w8a8,block_shape=[64,64].json",
        "E=256,N=192,device_name=AMD_Instinct_MI300X_VF,dtype=fp8_w8a8,block_shape=[64, 128].json",
    ]


def test_the_file_is_kept_out_of_the_data_folder(tmp_path):
    folders = "--data", tmp_path / "data", "--out", tmp_path / "data/tuned"
    assert "outside --data" in cli.refusal("moe", write_config(tmp_path), *folders)
