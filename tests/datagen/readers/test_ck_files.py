"""Importing CK's GEMM result files."""

import json

import pandas as pd
import pytest

from support.ck import block, name
from support.cli import refusal, result
from tilepick.datagen.readers import ck_log

A, B = name(), name("128x64x64")
HEADING = "========\nShape 1: M=16 N=512 K=256 dtype=fp16 layout=rcr\n========\n"


def imported(path, device="mi300x"):
    """The report and the rows. A second import must add nothing."""
    arguments = ["import", path, "--data", path.parent / "data", "--device", device]
    (report,) = result(*arguments)
    assert result(*arguments)[0]["added"] == 0
    rows = pd.read_parquet(path.parent / "data")
    assert set(rows["cache"]) == {"warm"}
    return report, rows


def written(folder, text, encoding="utf-8"):
    (folder / "results").write_bytes(text.encode(encoding))
    return folder / "results"


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16")])
def test_log(tmp_path, newline, encoding):
    log = [HEADING, "grid: {16, 1, 1}\n", block(A, 16, 512, 256, 3.21), block(B, 16, 512, 256, 9)[:150]]
    log += [block(A, 16, 512, 256, 2.5, split_k=2), f"Verification failed, skip kernel: {B}\n"]
    log += ["Benchmark failed: Empty instances\n", "Benchmark failed: Wrong! Arguments not supported!\n"]
    log += [block(B, 32, 512, 256, 1e12), block(B, 64, 512, 256, 4)[:-30]]
    report, rows = imported(written(tmp_path, "".join(log).replace("\n", newline), encoding))
    assert report["format"] == "CK benchmark log"
    assert report["skipped"] == {
        "a JSON block that is cut short or damaged": 2,
        "a failed run that does not name its kernel": 1,
    }
    assert rows[["kernel", "m", "status"]].to_numpy().tolist() == [
        [A, 16, "ok"],
        [f"{A}_splitk2", 16, "ok"],
        [B, 16, "wrong"],
        [B, 32, "ok"],
    ]
    assert rows["time_us"][:2].tolist() == pytest.approx([3.21, 2.5], rel=1e-4)


def test_log_blocks_survive_chunk_boundaries(tmp_path, monkeypatch):
    monkeypatch.setattr(ck_log, "_CHUNK", 997)
    report, rows = imported(written(tmp_path, "".join(block(A, m, 512, 512, 5) for m in range(1, 201))))
    assert (rows["m"].tolist(), report["skipped"]) == (list(range(1, 201)), {})


def test_log_heading_fills_in_the_problem(tmp_path):
    bare = {"name": "mine", "perf_result": {"latency(ms)": 0.25}}
    _, rows = imported(written(tmp_path, HEADING.replace("fp16", "bf16") + json.dumps(bare)))
    assert rows[["m", "n", "k", "dtype", "time_us"]].to_numpy().tolist() == [[16, 512, 256, "bf16", 250]]


def test_log_without_results_is_refused(tmp_path):
    path = written(tmp_path, HEADING + block(A, 16, 512, 256, 3)[:100])
    assert "cut short" in refusal("import", path, "--data", tmp_path / "data", "--device", "mi300x")


def generator_results():
    outcomes = [(0.0, 0.14, True, None), (0, 0, True, None), (0, 0, False, "Executable not found")]
    outcomes += [(0, 0, False, "Benchmark timeout"), (0, 0, False, "Could not parse output")]
    keys = ("avg_time_ms", "tflops", "is_valid", "error")
    runs = [
        {"kernel_name": A, "m": 64 * number, "n": 64, "k": 64, **dict(zip(keys, outcome, strict=True))}
        for number, outcome in enumerate(outcomes, 1)
    ]
    return [{"kernel_config": {"name": A}, "benchmarks": runs}]


@pytest.mark.parametrize("partial", [False, True])
def test_generator_json(tmp_path, partial):
    whole = {"metadata": {"dtype": "fp16"}, "problem_sizes": [], "results": generator_results()}
    report, rows = imported(written(tmp_path, json.dumps(whole["results"] if partial else whole)))
    assert report["format"] == "CK generator JSON"
    assert rows["status"].tolist() == ["ok", "unsupported", "build_failed", "timeout", "unsupported"]
    assert rows["time_us"].dropna().tolist() == pytest.approx([2 * 64**3 / 0.14e6])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (json.dumps(generator_results())[:-40], "cut short"),
        ('[{"benchmarks": [{"kernel_name": "a"}]}]', "m, n and k"),
        (json.dumps(generator_results()).replace('"n": 64', '"n": -1'), "whole number"),
    ],
)
def test_bad_generator_json(tmp_path, text, words):
    path = written(tmp_path, text)
    assert words in refusal("import", path, "--data", tmp_path / "data", "--device", "mi300x")


def test_driver_csv(tmp_path):
    lines = ["kernel,problem_idx,M,N,K,device,latency_ms,tflops,non_zero,max_rel,verified"]
    lines += [f"{A},0,64,64,64,0,0.004321,0.12,4096,1e-4,True", f"{B},0,64,64,64,1,0.001,0.52,0,,"]
    lines += [f"{A},1,128,64,64,0,0.005,0.21,8192,0.9,False"]
    report, rows = imported(written(tmp_path, "\n".join(lines)))
    assert report["format"] == "CK driver CSV"
    assert rows["status"].tolist() == ["ok", "wrong", "wrong"]
    assert rows["time_us"][0] == pytest.approx(4.321)
    assert rows["traits"].isna().all()


def test_heuristics_parquet(tmp_path):
    moved = 2 * (512 + 512 * 512 + 512)
    common = {"op_type": "gemm_universal", "dtype": "fp16", "layout": "rcr", "kernel_name": A, "run_id": "r"}
    frame = pd.DataFrame(
        {
            "arch": ["gfx950", "unknown", "gfx950", "gfx942"],
            "m": [1, 1, 2, 3],
            "split_k": [1, 2, 1, 1],
            "measured_tflops": [0.16, 0.04, 0, 1],
            "latency_ms": [0.0, 0.01, 0, 0.01],
            "bandwidth_gb_s": [round(moved / 3210, 2), round(moved / 12340, 2), 0, 1],
            "is_valid": [False, True, False, True],
        }
    ).assign(n=512, k=512, **common)
    frame.to_parquet(tmp_path / "ck.parquet")
    report, rows = imported(tmp_path / "ck.parquet", "mi350x")
    assert report["format"] == "CK heuristics parquet"
    assert report["skipped"] == {"measured on gfx942, and --device mi350x is gfx950": 1}
    assert rows["kernel"].tolist() == [A, f"{A}_splitk2", A]
    assert rows["status"].tolist() == ["ok", "ok", "unsupported"]
    assert rows["time_us"][:2].tolist() == pytest.approx([3.21, 12.34], rel=1e-3)
