"""`make check-engines` runs these against the source of vLLM and SGLang. They need no GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import cli, moe_oracles
from support.moe import DEFAULT, STAND_INS, write_config
from tilepick.datagen.workloads.experts import ExpertLayer
from tilepick.errors import InputError
from tilepick.integrations.moe.engines import ENGINES
from tilepick.integrations.moe.files import TunedFile

pytestmark = [
    pytest.mark.skipif(not os.environ.get("ENGINES"), reason="no engines; run `make check-engines`"),
    pytest.mark.parametrize("engine", ENGINES),
]

# The function through which each engine's layer gets its configuration.
LOOK_UP = """
import json, sys
engine, experts, width, dtype, block = json.loads(sys.argv[1])
if engine == "vllm":
    from vllm.model_executor.layers.fused_moe import fused_moe as module
else:
    from tilepick.integrations.moe._sglang import _as_in_a_server, _lookup as module
    _as_in_a_server.start()
shapes = (experts, 2 * width, 128), (experts, 128, width)
look_up = module.try_get_optimal_moe_config
print(json.dumps([look_up(*shapes, 2, dtype, m, block_shape=block) for m in (1, 9000)]))
"""


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch, tmp_path):
    """For the processes that a test starts."""
    paths = [str(STAND_INS), str(STAND_INS.parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))


def output(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


def looked_up(engine, folder, *layer):
    return output("-c", LOOK_UP, json.dumps([engine, *layer]), **{ENGINES[engine].variable: str(folder)})


def test_both_gemms_are_handed_over_and_compile_for_sm90(engine):
    dtypes = "bf16", "fp8", "fp8_block"
    assert output("-m", "support.moe_launches", "compile", engine, *dtypes) == {d: [2, 0] for d in dtypes}


def test_what_is_compiled_ahead_is_what_a_launch_needs(engine):
    assert output("-m", "support.moe_launches", "ahead", engine, "bf16") == {"bf16": [2, 2, 0]}


def test_the_kernel_agrees_with_the_reference_unless_a_step_spans_two_scales(engine):
    dtypes = "fp16", "fp8", "fp8_block"
    verdicts = output("-m", "support.moe_launches", "interpret", engine, *dtypes, TRITON_INTERPRET="1")
    assert verdicts["fp16"] == verdicts["fp8"] == ["ok"] * 3
    assert verdicts["fp8_block"] == ["ok", "ok", "ok" if engine == "vllm" else "wrong"]


def test_scales_are_refined_as_the_engine_refines_them(engine):
    for whole, tp in (1536, 4), (1536, 8), (1536, 16), (1536, 32), (1280, 8), (2048, 8), (768, 2):
        theirs = moe_oracles.refined_blocks(engine, 4096, whole // tp, tp)
        if theirs or whole // tp % 128 == 0:
            assert ENGINES[engine].scale_blocks(4096, whole // tp) == (theirs or ([128, 128], [128, 128]))
        else:
            with pytest.raises(InputError, match="smaller --tp"):
                ENGINES[engine].scale_blocks(4096, whole // tp)


def test_the_kernel_agrees_with_the_reference_on_refined_scales(engine):
    verdicts = output("-m", "support.moe_launches", "finer", engine, "fp8_block", TRITON_INTERPRET="1")
    assert verdicts == {"fp8_block": ["ok", "ok"]}


@pytest.mark.gpu
def test_the_kernel_agrees_with_the_reference_on_an_nvidia_card(engine):
    verdicts = output("-m", "support.moe_launches", "gpu", engine, "bf16", "fp8_block")
    assert verdicts == {"bf16": ["ok"], "fp8_block": ["ok"] * 3}


@pytest.mark.parametrize("arch", ["gfx942", "gfx950"])
def test_every_value_of_the_rocm_space_compiles(engine, arch):
    built = output("-m", "support.moe_launches", "rocm", engine, "bf16", "fp8", "fp8_block", ENGINE_ARCH=arch)
    assert built == {"bf16": 4, "fp8": 4, "fp8_block": 2}


def test_weights_that_are_padded_for_rocm_agree_with_the_reference(engine):
    dtype = "fp16" if engine == "vllm" else "fp8"
    variables = {"ENGINE_ARCH": "gfx950", "TRITON_INTERPRET": "1"}
    assert output("-m", "support.moe_launches", "finer", engine, dtype, **variables) == {dtype: ["ok", "ok"]}


def test_the_kernel_that_a_server_runs_on_hopper(engine):
    if engine != "vllm":
        pytest.skip("resolving SGLang's options takes the whole engine")
    expected = {
        ("bf16", 768, None): "flashinfer_cutedsl",
        ("fp8", 768, "static"): "flashinfer_cutlass",
        ("fp8", 768, "dynamic"): "triton",
        ("fp8_block", 768, "dynamic"): "triton",
        ("fp8_block", 192, "dynamic"): "triton",
    }
    assert output("-m", "support.moe_oracles", json.dumps([*expected]), ENGINE_ORACLES="1") == [
        *expected.values()
    ]


@pytest.mark.parametrize(
    ("dtype", "width"), [("bf16", 7168), ("fp8", 7168), ("fp8_block", 7168), ("fp8_block", 192)]
)
def test_the_lookup_returns_an_exported_file(engine, tmp_path, dtype, width):
    entries = {1: DEFAULT | {"num_stages": 7}, 4096: DEFAULT | {"num_stages": 9}}
    layer = ExpertLayer(8, 2, 128, width, 2, dtype)
    name = ENGINES[engine].file_name(layer, "NVIDIA H100 80GB HBM3")
    TunedFile(ENGINES[engine], layer, tmp_path, name, "triton 3.6.0").write(entries)
    block = (
        (moe_oracles.refined_blocks(engine, 128, width, 8) or [[128, 128]])[0]
        if dtype == "fp8_block"
        else None
    )
    spelt = None if dtype == "bf16" else "fp8_w8a8"
    assert looked_up(engine, tmp_path, 8, width, spelt, block) == list(entries.values())


def test_the_lookup_returns_what_the_command_writes(engine, tmp_path):
    """The layer is one that both engines ship a file for. Ours is found before it."""
    config = write_config(
        tmp_path,
        hidden_size=16,
        num_experts=128,
        num_experts_per_tok=1,
        moe_intermediate_size=192,
        dtype="float16",
    )
    main = f"import sys; from {cli.main.__module__} import main; sys.exit(main())"
    arguments = "--engine", engine, "--tokens", 1, "--budget", "0.01s", "--jobs", 1, "--json"
    result = output(
        "-c", main, "moe", config, *arguments, "--out", tmp_path, "--backend", "cpu", TRITON_INTERPRET="1"
    )
    (entry,), file = result["entries"], Path(result["file"])
    assert entry["time_us"] <= min(entry["default_us"], entry["tuned_us"])
    written = json.loads(file.read_text())
    written["4096"]["num_stages"] = 9
    file.write_text(json.dumps(written))
    assert looked_up(engine, tmp_path, 128, 192, None, None) == [entry["config"], written["4096"]]
    if engine == "sglang":
        # The folder hides none of the files that it ships for other layers.
        assert looked_up(engine, tmp_path, 128, 768, None, None) == output(
            "-c", LOOK_UP, json.dumps([engine, 128, 768, None, None])
        )
