"""CK's attention kernels, through a double of its dispatcher."""

import json

import numpy as np
import pandas as pd
import pytest

import tilepick
from support.ck import checkout, logged
from support.cli import refusal, result, run
from tilepick.devices.presets import PRESETS
from tilepick.kernels.ck.dispatcher import bridge
from tilepick.kernels.ck.dispatcher.attention import AttentionBridge
from tilepick.kernels.ops.fmha.oracle import ORACLE
from tilepick.ops.fmha.problem import MASKS, Attention

# Libraries are kept in the home folder.
pytestmark = pytest.mark.usefixtures("own_home")


def shapes(folder, *sizes):
    lines = ["batch,heads,kv_heads,seqlen_q,seqlen_k,head_dim,v_dim", *(",".join(map(str, s)) for s in sizes)]
    (folder / "shapes.csv").write_text("\n".join(lines))
    return folder / "shapes.csv"


def where(folder, *head_sizes, faults=()):
    options = ["--ck-dir", checkout(folder / "ck", faults), "--device", "mi300x"]
    (folder / "sweep.json").write_text(json.dumps({"restrict_hdims": head_sizes} if head_sizes else {}))
    return [*options, "--ck-config", folder / "sweep.json"]


def datagen(folder, *options):
    summary = result("datagen", "--op", "fmha", "--backend", "ck", "--data", folder / "data", *options)
    return summary, pd.read_parquet(folder / "data")


def test_a_problem_goes_to_the_smallest_heads_that_hold_it(tmp_path):
    sizes = [(1, 2, 2, 128, 128, size, size) for size in (32, 40, 64, 128, 256)] + [
        (1, 2, 1, 9, 70, 192, 128)
    ]
    _, rows = datagen(tmp_path, *where(tmp_path), "--mask", "none", "--shapes", shapes(tmp_path, *sizes))
    assert set(zip(rows["status"], rows["layout"], rows["cache"], strict=True)) == {("ok", "bhsd", "warm")}
    heads = rows["kernel"].str.extract(r"_h([\dx]+)_")[0].groupby(rows["head_dim"]).agg(set).to_dict()
    # One kernel of the largest size runs everything.
    own = {32: "32", 40: "64", 64: "64", 128: "128", 192: "192x128", 256: "256"}
    assert heads == {size: {name, "256"} for size, name in own.items()}
    built = [name for (name,) in logged(tmp_path / "ck", "builds")]
    assert sorted(built) == sorted(set(rows["kernel"]))


def test_masks_groups_and_layouts_are_verified(tmp_path):
    sizes = [(2, 6, 2, 5, 64, 64, 64), (2, 6, 2, 70, 3, 48, 32)]
    options = ["--dtype", "bf16", "--layout", "bhsd,bshd", "--shapes", shapes(tmp_path, *sizes)]
    summary, rows = datagen(tmp_path, *where(tmp_path, (64, 64)), *options)
    assert summary["statuses"] == {"ok": 18}
    assert rows["error"].between(1e-4, 2**-6).all()
    named = rows["kernel"].str.extract("mask=(.*)_bias")[0]
    assert set(zip(rows["mask"], named, strict=True)) == {
        ("none", "no"),
        *zip(MASKS[1:], MASKS[1:], strict=True),
    }


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("wrong", "wrong", "its error of"),
        ("fails", "crashed", "rc=-2"),
        ("broken", "build_failed", "pipeline.hpp:7: error"),
    ],
)
def test_a_failure_is_named(tmp_path, fault, status, words):
    options = ["--mask", "none", "--shapes", shapes(tmp_path, (1, 2, 2, 8, 64, 64, 64))]
    summary, rows = datagen(tmp_path, *where(tmp_path, (64, 64), faults={"t128": fault}), *options)
    assert summary["statuses"] == {"ok": 1, status: 1}
    assert words in rows["reason"].dropna().item()


@pytest.mark.parametrize("mask", MASKS)
def test_the_reference_is_the_harnesss_on_a_sample_of_rows(mask, monkeypatch):
    monkeypatch.setattr(bridge, "REFERENCE_FLOPS", 1e5)
    problem = Attention(2, 4, 50, 30, 16, kv_heads=2, v_dim=8, mask=mask, layout="bhsd")
    case = AttentionBridge().case(problem, PRESETS["mi300x"], np.random.default_rng(0))
    assert (len(case.rows) < 12, case.rows[0], case.rows[-1]) == (True, 0, 49)
    # The harness scales the scores, where CK's Q is scaled.
    inputs = dict(zip("qkv", (case.inputs[0] / 4, *case.inputs[1:]), strict=True))
    positions = np.arange(2 * 4 * 50 * 8).reshape(2, 4, 50, 8)[:, :, case.rows].ravel()
    expected = ORACLE.expected(problem, lambda name, at: inputs[name].ravel()[at], "o", positions)
    assert case.expected.ravel() == pytest.approx(expected, abs=1e-4)


def test_from_a_checkout_to_a_live_score_a_bench_and_a_header(tmp_path):
    ck, model = where(tmp_path, (64, 64)), tmp_path / "model"
    sizes = [(1, 1, 1, q, k, 64, 64) for q in (1, 8, 24, 256, 512) for k in (64, 128, 192)]
    datagen(tmp_path, *ck, "--mask", "causal", "--shapes", shapes(tmp_path, *sizes))
    result("train", "--data", tmp_path / "data", "--out", model, "--no-score")
    pick = tilepick.select_attention_kernel(1, 1, 384, 256, 64, causal=True, model=model, device="mi300x")
    assert (pick.traits["tile_m"], pick.traits["mask"]) == (128, "bottom_right")
    live = ["evaluate", "--model", model, "--live", "--shapes", shapes(tmp_path, (1, 1, 1, 384, 256, 64, 64))]
    assert "--ck-dir" in refusal(*live)
    assert next(iter(result(*live, *ck)["methods"].values()))["mean"] == 1
    (report,) = result("bench", 1, 1, 384, 256, 64, "--op", "fmha", "--mask", "causal", *ck)["problems"]
    assert [row["verdict"] for row in report["kernels"]] == ["pass", "pass"]
    assert report["best"]["kernel"] == pick.name
    assert len(logged(tmp_path / "ck", "builds")) == 2
    assert run("export", "--model", model, "--format", "c", "--out", tmp_path / "pick.h").code == 0
    assert pick.name in (tmp_path / "pick.h").read_text()


def test_what_no_kernel_is_to_blame_for_is_an_error(tmp_path):
    command = ["datagen", "--op", "fmha", "--data", tmp_path / "data", "--mask", "none"]
    command += ["--shapes", shapes(tmp_path, (1, 1, 1, 8, 8, 64, 64))]
    assert "give --ck-dir" in refusal(*command, "--build-dir", tmp_path, "--device", "mi300x")
    command += where(tmp_path, (64, 64), faults={"fmha": "no_hip"})
    assert "not fp8" in refusal(*command, "--dtype", "fp8")
    assert "CK cannot load HIP" in refusal(*command)
    assert not list(tmp_path.glob("data/*"))
