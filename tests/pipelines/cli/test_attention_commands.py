"""Attention on the command line, and `tilepick bench` for both ops."""

import json

import pandas as pd
import pytest

from support.cli import refusal, result, run
from support.faulty import open_without_the_mask
from tilepick import select_attention_kernel
from tilepick.kernels.workers import local
from tilepick.pipelines.cli._bench_table import print_bench

ATTENTION = ("bench", 1, 4, 9, 40, 16, "--op", "fmha", "--backend", "cpu", "--jobs", 1)
KERNEL = "cpu_fmha_fp32_4x16_v4"


def test_select_takes_attention_flags():
    flags = ("--op", "fmha", "--kv-heads", 8, "--v-dim", 128, "--mask", "causal", "--device", "h100")
    answer = result("select", 1, 32, 1, 8192, 192, *flags, "--top", 3)
    assert (answer["problem"]["kv_heads"], answer["problem"]["mask"]) == (8, "bottom_right")
    assert answer["traits"]["tile_d"] == 192
    assert "multiple of kv_heads" in refusal("select", 1, 12, 1, 8192, 192, *flags)
    assert "takes 5 sizes" in refusal("select", 1, 2, 3, *flags)
    assert "--mask does not apply to gemm" in refusal("select", 1, 2, 3, "--mask", "none")
    assert "--kv-heads does not apply to gemm" in refusal("select", 1, 2, 3, "--kv-heads", 1)


def test_shapes_reads_a_file_that_leaves_out_what_has_a_default(tmp_path):
    (file := tmp_path / "shapes.csv").write_text("batch,heads,seqlen_q,seqlen_k,head_dim\n1,8,2,30,64\n")
    (problem,) = result("shapes", file, "--op", "fmha", "--mask", "top-left")
    assert (problem["kv_heads"], problem["v_dim"], problem["mask"]) == (8, 64, "top_left")


def test_import_stores_attention_and_refuses_uneven_groups(tmp_path):
    file, data = tmp_path / "times.csv", tmp_path / "data"
    command = ("import", file, "--data", data, "--device", "h100", "--op", "fmha", "--mask", "causal")
    header = "batch,heads,kv_heads,seqlen_q,seqlen_k,head_dim,kernel,time_us\n"
    file.write_text(f"{header}1,8,3,64,64,64,theirs,20\n")
    assert "multiple of kv_heads" in refusal(*command)
    file.write_text(f"{header}1,8,2,64,64,64,theirs,20\n")
    result(*command)
    assert pd.read_parquet(data)[["v_dim", "mask"]].to_numpy().tolist() == [[64, "bottom_right"]]


@pytest.mark.parametrize("problem", [ATTENTION, ("bench", 24, 40, 56, "--backend", "cpu", "--jobs", 1)])
def test_bench_ranks_kernels_and_places_the_pick(problem, capsys):
    answer = result(*problem, "--max-kernels", 2)
    (report,) = answer["problems"]
    rows = report["kernels"]
    assert {row["verdict"] for row in rows} == {"pass"}
    assert all(row["min_us"] <= row["time_us"] <= row["max_us"] for row in rows)
    assert report["best"]["tflops"] == max(row["tflops"] for row in rows) == answer["peak_tflops"]
    assert 0 < report["pick"]["efficiency"] <= 1
    print_bench(answer)
    assert f"Best: {rows[0]['kernel']}" in capsys.readouterr().out


def test_bench_sweeps_traits_beyond_the_pool():
    (report,) = result(*ATTENTION, "--kernel", KERNEL, "--trait", "tile_m=3,4", "--trait", "tile_n=7")[
        "problems"
    ]
    names = {row["kernel"] for row in report["kernels"] if row["verdict"] == "pass"}
    assert names == {KERNEL, "cpu_fmha_fp32_3x7_v4", "cpu_fmha_fp32_4x7_v4"}


def test_a_kernel_that_drops_the_mask_fails_the_bench(monkeypatch):
    monkeypatch.setattr(local, "_open", open_without_the_mask)
    outcome = run(*ATTENTION, "--kernel", KERNEL, "--mask", "causal")
    assert outcome.code == 1
    assert "FAIL" in outcome.out
    assert "exceeds the tolerance" in outcome.out


def test_a_kernel_that_did_not_run_is_not_shown_as_passed():
    # No vector has three lanes, so this one does not compile.
    outcome = run(*ATTENTION, "--kernel", "cpu_fmha_fp32_4x16_v3", "--json")
    (row,) = json.loads(outcome.out)["problems"][0]["kernels"]
    assert (outcome.code, row["verdict"], row["status"], row["time_us"]) == (
        1,
        "not run",
        "build_failed",
        None,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--shapes", "classic"), "give one of"),
        (("--trait", "colour=1"), "unknown trait"),
        (("--trait", "tile_m=big"), "cannot read --trait"),
        (("--trait", "tile_m=0"), "no kernel has tile_m=0"),
        (("--trait", "tile_m=1", "--trait", "tile_m=2"), "swept twice"),
        (("--kernel", "cpu_gemm_fp32_rcr_dot_1x4x4096_b8x4_v8"), "of this backend"),
        (("--device", "h100"), "without the ck backend"),
    ],
)
def test_bench_refuses_bad_input(arguments, message):
    assert message in refusal(*ATTENTION, *arguments)


def test_measure_train_select_and_evaluate(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEPICK_HOME", str(tmp_path / "home"))
    shapes, data, model = tmp_path / "shapes.csv", tmp_path / "data", tmp_path / "model"
    header = "batch,heads,kv_heads,seqlen_q,seqlen_k,head_dim\n"
    shapes.write_text(header + "".join(f"1,4,2,{q},{k},32\n" for q in (1, 24) for k in (16, 40, 70, 130)))
    common = ("--backend", "cpu", "--shapes", shapes, "--jobs", 1)
    result("datagen", "--op", "fmha", "--data", data, *common, "--max-kernels", 3, "--repeat", 1)
    assert set(pd.read_parquet(data)["mask"]) == {"none", "top_left", "bottom_right"}
    result("train", "--data", data, "--out", model, "--no-score")
    assert (
        select_attention_kernel(1, 4, 24, 40, 32, kv_heads=2, causal=True, model=model).source == "measured"
    )
    assert select_attention_kernel(2, 4, 9, 50, 32, model=model).source == "model"
    shapes.write_text(header + "1,4,2,5,55,32\n")
    scores = result("evaluate", "--model", model, "--live", "--mask", "causal", *common)
    ours = next(iter(scores["methods"].values()))
    assert (ours["problems"], ours["failed"]) == (1, 0)
