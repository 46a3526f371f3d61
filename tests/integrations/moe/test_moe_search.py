"""The search and the export, on made-up timings."""

import json
import math
from dataclasses import replace
from statistics import fmean

import pytest

from benchmarks import moe, moe_exhaustive
from support import cli
from support.moe import DEFAULT, DOUBLES, MadeUp, made_up_us, write_config
from tilepick.datagen.workloads.experts import ExpertLayer
from tilepick.devices.presets import PRESETS
from tilepick.errors import DeviceError, InputError
from tilepick.integrations.export import engine_files
from tilepick.integrations.moe import tuning
from tilepick.integrations.moe.baselines import Baselines
from tilepick.integrations.moe.declaration import settings_of
from tilepick.integrations.moe.engines import ENGINES, TOKEN_COUNTS
from tilepick.integrations.moe.proposals import misfit
from tilepick.integrations.moe.search import LayerSearch
from tilepick.integrations.moe.server import Server

LAYER = ExpertLayer(128, 8, 2048, 384, 2, "bf16")
BASELINES = Baselines(LAYER, "file.json", dict.fromkeys(TOKEN_COUNTS, DEFAULT), {}, [], Server("triton"))


@pytest.fixture(autouse=True)
def engines(monkeypatch):
    monkeypatch.syspath_prepend(DOUBLES)


@pytest.fixture
def made_up_gpu(monkeypatch):
    monkeypatch.setattr(tuning, "open_supervised", lambda op, *_: MadeUp(op))

    def ask(engine, model, tokens):
        return replace(BASELINES, layer=model.layer, file_name=engine.file_name(model.layer, "made up"))

    monkeypatch.setattr(tuning, "ask_baselines", ask)


def searched(times, tokens):
    op = ENGINES["vllm"].op()
    return LayerSearch(MadeUp(op, times), BASELINES).run(tuning.layer_problems(op, LAYER, tokens), math.inf)


def test_a_fraction_of_the_space_gives_nearly_its_best(made_up_gpu, tmp_path):
    options = {"data": tmp_path, "model": ["qwen3-30b-a3b"], "engine": "vllm", "budget": 1e6, "jobs": 1}
    with pytest.raises(InputError, match="run the `moe` suite"):
        moe_exhaustive.run(**options)
    (result,) = moe.run(**options).values()
    assert result["configurations"] < 1920 / 4 and result["ended_by_itself"]
    assert result["over_default"]["worst"] > 1.1 and "over_shipped_file" not in result
    with pytest.raises(InputError, match="would learn from"):
        moe.run(**options)

    (whole,) = moe_exhaustive.run(**options).values()
    assert whole["efficiency"]["mean"] > 0.985
    assert whole["tried"] + sum(whole["left_out"].values()) == 1920 and not whole["left_out"]["time"]
    (cut_short,) = moe_exhaustive.run(**options | {"budget": 1e-9}).values()
    assert cut_short["left_out"]["time"] == whole["tried"] and "efficiency" not in cut_short


def test_every_band_is_being_compiled_before_one_is_timed():
    runner = MadeUp(op := ENGINES["vllm"].op())
    LayerSearch(runner, BASELINES).run(tuning.layer_problems(op, LAYER, [1, 64, 4096]), math.inf)
    steps = [(step, tokens) for step, tokens, _ in runner.asked[:5]]
    assert steps == [("compile", 4096), ("compile", 64), ("compile", 1), ("time", 4096), ("compile", 4096)]
    assert runner.asked[0][2] == runner.asked[3][2]


@pytest.mark.parametrize("others_us", [101, 99.5])
def test_the_default_stays_unless_it_is_clearly_beaten(others_us):
    (entry,) = searched(lambda p, config: 100 if config == DEFAULT else others_us, [64])
    assert (entry.config, entry.time_us, entry.default_us) == (DEFAULT, 100, 100)


def test_a_configuration_that_is_wrong_on_one_count_is_written_for_none():
    def times(p, config):
        return 100 if config["num_warps"] == 4 else 1 if p.tokens == 32 else None

    assert [entry.config for entry in searched(times, [32, 64])] == [DEFAULT, DEFAULT]


def test_a_default_that_fails_is_replaced():
    (entry,) = searched(lambda p, config: None if config == DEFAULT else 100, [64])
    assert entry.config != DEFAULT and entry.default_us is None
    with pytest.raises(DeviceError, match=r"no configuration passed.*it is off"):
        searched(lambda p, config: None, [64])


def test_a_model_of_several_layers_writes_the_file_of_another(made_up_gpu, monkeypatch, tmp_path):
    data, model, out = tmp_path / "data", tmp_path / "model", tmp_path / "out"
    for experts, width in (64, 512), (256, 1024), (128, 256):
        config = write_config(tmp_path, num_experts=experts, moe_intermediate_size=width)
        arguments = "--engine", "sglang", "--tokens", "16,256,4096", "--budget", "1h"
        cli.result("moe", config, *arguments, "--data", data, "--out", tmp_path / "measured")
    assert cli.run("train", "--data", data, "--out", model, "--no-score").code == 0
    config = write_config(tmp_path, num_experts=96, moe_intermediate_size=1536)
    export = "export", "--model", model, "--shapes", config, "--tp", 2, "--out", out
    monkeypatch.setattr(engine_files, "ask_defaults", lambda *_: BASELINES.default)
    outcome = cli.run(*export, "--format", "sglang")
    assert "0 entries were measured" in outcome.err and "are predicted, and have not been run" in outcome.err
    file = out / "configs/triton_3_6_0/E=96,N=768,device_name=NVIDIA_H100_80GB_HBM3.json"
    entries, op = json.loads(file.read_text()), ENGINES["sglang"].op()
    assert list(entries) == list(map(str, TOKEN_COUNTS))
    problems = tuning.layer_problems(op, ExpertLayer(96, 2, 128, 768, 2, "bf16"), TOKEN_COUNTS)
    best = [min(made_up_us(p, k.traits) for k in op.pool(None, p.variant)) for p in problems]
    assert (
        fmean(us / made_up_us(p, entries[str(p.tokens)]) for us, p in zip(best, problems, strict=True)) > 0.95
    )

    # An engine whose default is as good keeps it.
    monkeypatch.setattr(engine_files, "ask_defaults", lambda *_: {int(n): c for n, c in entries.items()})
    assert "18 are SGLang's default" in cli.run(*export, "--format", "sglang").err
    assert "serve with --moe-runner-backend triton" in outcome.err

    # A prediction never supersedes entries that were measured for the layer.
    (theirs := tmp_path / "theirs" / file.relative_to(out)).parent.mkdir(parents=True)
    theirs.write_text(json.dumps({"1": DEFAULT}))
    monkeypatch.setenv("SGLANG_MOE_CONFIG_DIR", str(tmp_path / "theirs"))
    assert "18 are from the file that SGLang has" in cli.run(*export, "--format", "sglang").err
    assert list(json.loads(file.read_text()).values()) == [DEFAULT] * 18
    assert "is a model of sglang_moe" in cli.refusal(*export, "--format", "vllm")
    assert "no fp8 kernels" in cli.refusal(*export, "--format", "sglang", "--dtype", "fp8")


@pytest.mark.parametrize(("card", "kpack"), [("mi300x", 2), ("mi355x", 1)])
def test_on_rocm_its_own_settings_are_searched(card, kpack):
    def times(p, config):
        gains = config["waves_per_eu"] == 2, config["kpack"] == 2, config["num_warps"] == 2
        return 100 * 0.8 ** sum(gains)

    engine = replace(ENGINES["vllm"], on_rocm=True)
    runner = MadeUp(op := engine.op(), times)
    runner.device, (problem,) = PRESETS[card], tuning.layer_problems(op, LAYER, [64])
    own = replace(BASELINES, default={64: settings_of(engine, DEFAULT | {"num_stages": 2})})
    search = LayerSearch(runner, own)
    (entry,) = search.run([problem], math.inf)
    assert [entry.config[name] for name in ("waves_per_eu", "kpack", "num_warps")] == [2, kpack, 2]
    assert not any(misfit(op, runner.device, problem, kernel) for kernel in search.kernels.values())
