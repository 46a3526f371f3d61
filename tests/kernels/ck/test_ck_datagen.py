"""The CK backend, with a real ninja, on executables that imitate the tile engine's."""

import fcntl
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from support.ck import build_tree, name, simulated_us
from support.cli import refusal, result, run
from tilepick.datagen.store.load import load_dataset
from tilepick.kernels.ck import tile_engine
from tilepick.kernels.ck.tree import cmake_options

pytestmark = pytest.mark.skipif(not shutil.which("ninja"), reason="no ninja")


@pytest.fixture(scope="module", autouse=True)
def no_trial_launch():
    """However slow the machine, only what is measured is launched."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tile_engine, "_SHORT_BUILD_SECONDS", 600)
        yield


def shapes(folder, *sizes):
    path = folder / "shapes.csv"
    path.write_text("m,n,k\n" + "".join(f"{m},{n},{k}\n" for m, n, k in sizes or [(1, 512, 512)]))
    return path


def arguments(folder, *sizes):
    chosen = ["--backend", "ck", "--build-dir", folder / "build", "--device", "mi300x"]
    return ["datagen", "--data", folder / "data", *chosen, "--shapes", shapes(folder, *sizes)]


def kernels_of(*kinds):
    return {name(f"{16 * number}x64x64"): kind for number, kind in enumerate(kinds, 1)}


def launches(folder):
    return (folder / "build/launches.txt").read_text().splitlines()


def is_running(pid_file):
    for _ in range(50):
        stat = Path(f"/proc/{pid_file.read_text().strip()}/stat")
        if not stat.exists() or stat.read_text().split()[2] == "Z":
            return False
        time.sleep(0.1)
    return True


OUTCOMES = {
    "ok": ("ok", None),
    "chatty": ("ok", None),
    "unsupported": ("unsupported", "Arguments not supported"),
    "wrong": ("wrong", "Verification failed"),
    "throws": ("crashed", "illegal memory access"),
    "segfault": ("crashed", "signal 11"),
    "silent": ("crashed", "printed no time"),
    "broken": ("build_failed", "error: static assertion failed"),
    "verbose": ("build_failed", "gemm.hpp:7: error: no member"),
    "no_target": ("build_failed", "no target"),
}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swept")
    kinds = kernels_of(*OUTCOMES)
    build_tree(folder / "build", kinds)
    result(*arguments(folder))
    rows = pd.read_parquet(folder / "data")
    return folder, rows.set_index(rows["kernel"].map(kinds).rename("kind"))


@pytest.mark.parametrize("kind", OUTCOMES)
def test_outcomes_are_named_whatever_the_exit_code(swept, kind):
    row, (status, words) = swept[1].loc[kind], OUTCOMES[kind]
    assert row["status"] == status
    assert pd.isna(row["time_us"]) == (status != "ok")
    assert words in row["reason"] if words else pd.isna(row["reason"])


def test_time_is_recovered_from_a_latency_of_zero(swept):
    assert swept[1].loc["ok", "time_us"] == pytest.approx(simulated_us(16, 1), rel=1e-4)


def test_long_compiler_output_is_kept_in_a_file(swept):
    folder, rows = swept
    (log,) = (folder / "build/tilepick-build-failures").iterdir()
    assert str(log) in rows.loc["verbose", "reason"]
    assert log.read_text().count("In file included") == 500


def test_a_second_run_launches_nothing(swept):
    before = launches(swept[0])
    assert result(*arguments(swept[0]))["already_stored"] == 1
    assert launches(swept[0]) == before


def test_exports_take_the_generators_form_and_import_again(swept, tmp_path):
    folder, rows = swept
    for form in ("ck-results", "ck-build-results"):
        assert run("export", "--data", folder / "data", "--format", form, "--out", tmp_path / form).code == 0
    builds = json.loads((tmp_path / "ck-build-results").read_text())
    assert (builds["success"], builds["failed"]) == (7, 3)
    broken = rows.loc["broken"]
    assert {"name": broken["kernel"], "error": broken["reason"]} in builds["failed_kernels"]
    results = json.loads((tmp_path / "ck-results").read_text())
    assert results["problem_sizes"] == [{"m": 1, "n": 512, "k": 512}]
    assert results["results"][0]["kernel_config"]["tile_n"] == 64
    result("import", tmp_path / "ck-results", "--data", tmp_path / "again", "--device", "mi300x")
    columns = ["kernel", "status", "reason", "time_us"]
    again, first = (
        frame[columns].sort_values("kernel", ignore_index=True)
        for frame in (pd.read_parquet(tmp_path / "again"), rows)
    )
    pd.testing.assert_frame_equal(again, first)
    assert "--data" in refusal("export", "--format", "ck-results", "--out", tmp_path / "x")


def test_older_builds_print_text(tmp_path):
    build_tree(tmp_path / "build", {name(op="gemm"): "old"}, older_layout=True)
    result(*arguments(tmp_path, (64, 1024, 1024)))
    assert pd.read_parquet(tmp_path / "data")["time_us"][0] == pytest.approx(simulated_us(64, 64), rel=1e-3)


def test_excluded_pairs_are_neither_built_nor_launched(tmp_path):
    fits, padded, too_big = name(), name(pads="TTT"), name("256x256x128", pads="TTT")
    build_tree(tmp_path / "build", dict.fromkeys([fits, padded, too_big], "ok"))
    result(*arguments(tmp_path, (8, 64, 64), (8, 72, 64)))
    pairs = {(line.split()[0], line.split()[2]) for line in launches(tmp_path)}
    assert pairs == {(fits, "-n=64"), (padded, "-n=64"), (padded, "-n=72")}
    assert not (tmp_path / f"build/bin/benchmark_{too_big}").exists()


def test_a_hung_executable_is_killed_with_its_children(tmp_path):
    build_tree(tmp_path / "build", kernels_of("hangs"))
    outcome = run(*arguments(tmp_path), "--timeout", 2)
    assert outcome.code == 1 and ": 1 timeout" in outcome.out
    assert not is_running(tmp_path / "build/child.pid")


def test_a_kernel_that_is_wrong_on_every_fourth_run_is_caught(tmp_path):
    build_tree(tmp_path / "build", kernels_of("flaky", "ok"))
    assert result(*arguments(tmp_path))["statuses"] == {"ok": 1, "wrong": 1}


def test_a_hung_compiler_fails_only_its_own_kernel(tmp_path):
    build_tree(tmp_path / "build", kernels_of("ok", "endless", "ok"))
    summary = result(*arguments(tmp_path), "--build-timeout", 2, "--jobs", 1)
    assert summary["statuses"] == {"ok": 2, "build_failed": 1}
    assert "longer than 2 s" in pd.read_parquet(tmp_path / "data")["reason"].dropna().item()
    assert not is_running(tmp_path / "build/compiler.pid")


def test_the_budget_stops_a_build_and_blames_no_kernel(tmp_path):
    build_tree(tmp_path / "build", kernels_of("endless"))
    summary = result(*arguments(tmp_path), "--budget", "2s")
    assert (summary["out_of_time"], summary["statuses"]) == (1, {})
    assert not is_running(tmp_path / "build/compiler.pid")


def test_the_generators_flags_work_and_take_a_spread(tmp_path):
    kinds = kernels_of(*["ok"] * 20)
    build_tree(tmp_path / "build", kinds)
    flags = ["--build_dir", tmp_path / "build", "--output_dir", tmp_path / "data", "--device", "mi300x"]
    flags += ["--dtype", "fp16", "--layout", "rcr", "--num_build_jobs", 2, "--num_benchmark_jobs", 2]
    flags += ["--warmup", 3, "--repeat", 7]
    result("datagen", *flags, "--max_kernels", 4, "--shapes", shapes(tmp_path))
    chosen = {line.split()[0] for line in launches(tmp_path)}
    assert len(chosen) == 4
    assert chosen & set(list(kinds)[13:])
    assert all("-warmup=3 -repeat=7 -verify=2 -json_output=true" in line for line in launches(tmp_path))
    (tmp_path / "build/build.ninja").unlink()
    summary = result("datagen", *flags, "--skip_build", "--shapes", shapes(tmp_path, (2, 64, 64)))
    assert summary["statuses"] == {"ok": 4}


def test_faults_of_the_host_are_errors_and_store_nothing(tmp_path):
    build = build_tree(tmp_path / "build", kernels_of("no_gpu"))
    assert "leave out --skip-build" in refusal(*arguments(tmp_path), "--skip-build")
    remedy = refusal(*arguments(tmp_path), "--dtype", "bf16")
    assert "it has fp16 rcr" in remedy
    assert {"-DGEMM_DATATYPE=bf16", "-DGEMM_UNIVERSAL_LAYOUT=rcr", "-DBUILD_TESTING=OFF"} <= set(
        remedy.split()
    )
    assert "no ROCm-capable device" in refusal(*arguments(tmp_path))
    lock = os.open(build, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    assert "another run is building" in refusal(*arguments(tmp_path))
    os.close(lock)
    with subprocess.Popen(
        [shutil.copy(shutil.which("cat"), tmp_path / "ninja")], cwd=build, stdin=subprocess.PIPE
    ) as by_hand:
        assert f"as process {by_hand.pid}" in refusal(*arguments(tmp_path))
    (build / "build.ninja").write_text("nonsense\n")
    assert "run ninja there" in refusal(*arguments(tmp_path))
    assert not list(tmp_path.glob("data/*"))


def test_with_no_runtime_to_ask_the_first_executable_shows_that_there_is_no_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(tile_engine, "_SHORT_BUILD_SECONDS", 0)
    build_tree(tmp_path / "build", kernels_of("no_gpu", "endless"))
    assert "no ROCm-capable device" in refusal(*arguments(tmp_path), "--jobs", 2)
    assert not is_running(tmp_path / "build/compiler.pid")


def test_the_docs_give_the_cmake_options_that_the_error_does():
    page = Path(__file__).parents[3] / "docs/amd.md"
    assert set(cmake_options("fp16", "rcr")) <= set(page.read_text().split())


def test_rows_are_warm_even_in_a_folder_that_says_cold(tmp_path, own_home):
    build_tree(tmp_path / "build", kernels_of("ok", "ok"))
    sizes = [(m, n, 64) for m in (16, 64, 256) for n in (64, 128, 192)]
    assert "times are warm" in run(*arguments(tmp_path, *sizes[:6]), "--cache", "cold").err
    (part,) = (tmp_path / "data").glob("*.parquet")
    table = pq.read_table(part)
    assert set(table["cache"].to_pylist()) == {"warm"}
    pq.write_table(
        table.set_column(table.column_names.index("cache"), "cache", [["cold"] * len(table)]), part
    )
    assert result(*arguments(tmp_path, *sizes))["already_stored"] == 6
    for cache in (None, "cold", "warm"):
        data = load_dataset(tmp_path / "data", cache=cache)
        assert (len(data.best_us), data.provenance["cache"]) == (9, ["warm"])
    result("train", "--data", tmp_path / "data", "--out", tmp_path / "model", "--no-score")


def test_a_listed_name_cannot_be_a_path(tmp_path):
    (listing,) = build_tree(tmp_path / "build", kernels_of("ok")).rglob("*_list.txt")
    listing.write_text(f"{name()}/../../elsewhere|tile|traits\n")
    assert "line 1" in refusal(*arguments(tmp_path))


def test_ck_options_need_the_ck_backend(tmp_path):
    assert "--build-dir" in refusal("datagen", "--data", tmp_path, "--backend", "ck")
    assert "--backend ck" in refusal("datagen", "--data", tmp_path, "--backend", "cpu", "--skip-build")
    assert "AMD" in refusal("datagen", "--data", tmp_path, "--build-dir", tmp_path, "--device", "h100")


def test_from_a_build_folder_to_a_live_score_and_a_header(tmp_path):
    short, tall, unmeasured = name("16x64x64"), name("256x64x64"), name("32x64x64")
    build = build_tree(tmp_path / "build", {short: "ok", tall: "ok", unmeasured: "broken"})
    result(*arguments(tmp_path, *((m, n, 256) for m in (1, 4, 16, 256, 1024, 4096) for n in (128, 256, 512))))
    model = tmp_path / "model"
    result("train", "--data", tmp_path / "data", "--out", model, "--no-score")
    before, unseen = len(launches(tmp_path)), shapes(tmp_path, (2048, 384, 256))
    live = ["evaluate", "--model", model, "--live", "--shapes", unseen]
    assert "--build-dir" in refusal(*live)
    scores = result(*live, "--build-dir", build, "--device", "mi300x")
    times = {short: simulated_us(16, 2048), tall: simulated_us(256, 2048)}
    picked = result("select", 2048, 384, 256, "--model", model)["kernel"]
    efficiency = next(iter(scores["methods"].values()))["mean"]
    assert efficiency == pytest.approx(times[tall] / times[picked], rel=1e-3)
    assert {line.split()[0] for line in launches(tmp_path)[before:]} == {short, tall}
    assert run("export", "--model", model, "--format", "c", "--out", tmp_path / "pick.h").code == 0
    assert tall in (tmp_path / "pick.h").read_text()
