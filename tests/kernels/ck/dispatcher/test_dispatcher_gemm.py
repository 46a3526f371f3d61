"""CK's GEMM through a double of its dispatcher, on GPUs that the HIP double lists."""

import json
import sys

import pandas as pd
import pytest

from support.ck import build_runtime_double, build_tree, checkout, logged, name
from support.cli import refusal, result, run
from tilepick import Gemm
from tilepick.datagen.sweep import space_guide
from tilepick.devices.presets import PRESETS
from tilepick.kernels.ck.host import open_fleet
from tilepick.kernels.ck.options import CkOptions
from tilepick.kernels.runner import Timing
from tilepick.kernels.workers import drift_monitor
from tilepick.ops.lookup import get_op

# Libraries are kept in the home folder.
pytestmark = pytest.mark.usefixtures("own_home")


def options(folder, *sizes, tiles=None, faults=()):
    rows = "".join(f"{m},{n},{k}\n" for m, n, k in sizes or [(40, 24, 32)])
    (folder / "shapes.csv").write_text(f"m,n,k\n{rows}")
    (folder / "sweep.json").write_text(json.dumps({"tile_config": {"tile_m": {"values": tiles}}}))
    chosen = ["--ck-dir", checkout(folder / "ck", faults), "--device", "mi300x", "--data", folder / "data"]
    return [
        *chosen,
        "--shapes",
        folder / "shapes.csv",
        *(["--ck-config", folder / "sweep.json"] * bool(tiles)),
    ]


@pytest.fixture(scope="module")
def hip(tmp_path_factory):
    pytest.importorskip("triton")
    return build_runtime_double(tmp_path_factory.mktemp("hip"))


@pytest.fixture
def three_gpus(hip, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(hip))
    monkeypatch.setenv("HIP_DOUBLE_GPUS", "888")
    for variable in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(variable, raising=False)


def test_a_fault_costs_one_pair(tmp_path):
    kinds = {
        16: "aborts",
        32: "ok",
        48: "hangs",
        64: "wrong",
        80: "refuses",
        96: "fails",
        112: "broken",
        128: "ok",
    }
    chosen = options(tmp_path, tiles=list(kinds), faults={f"_{t}x64": kind for t, kind in kinds.items()})
    result("datagen", *chosen, "--timeout", 2, "--repeat", 7, "--dtype", "bf16", "--layout", "crr")
    rows = pd.read_parquet(tmp_path / "data")
    rows.index = rows["kernel"].str.extract(r"_(\d+)x64")[0].astype(int)
    statuses = ["crashed", "ok", "timeout", "wrong", "unsupported", "crashed", "build_failed", "ok"]
    assert rows.loc[list(kinds), "status"].tolist() == statuses
    assert "SIGABRT" in rows.loc[16, "reason"]
    assert rows.loc[112, "reason"] == "pipeline.hpp:7: error: static assertion failed"
    assert rows.loc[32, "time_us"] == pytest.approx(22.5)
    assert logged(tmp_path / "ck", "launches")[0][2] == "7"
    assert "gemm_utils" not in sys.modules


def test_a_hung_compiler_fails_only_its_own_kernel(tmp_path):
    chosen = options(tmp_path, faults={"_256x": "endless"})
    summary = result("datagen", *chosen, "--build-timeout", 6, "--jobs", 2, "--dtype", "fp8")
    assert summary["statuses"] == {"ok": 1, "build_failed": 1}


def test_libraries_are_kept_until_ck_or_the_architecture_changes(tmp_path):
    ck = checkout(tmp_path / "ck")

    def builds(arch):
        entries = result("build", "--backend", "ck", "--ck-dir", ck, "--arch", arch, "--max-kernels", 1)
        assert [entry["status"] for entry in entries] == ["ok"]
        return len(logged(ck, "builds"))

    assert [builds("gfx942"), builds("gfx942"), builds("gfx950")] == [1, 1, 2]
    (ck / "dispatcher/codegen/new.py").write_text("# a later CK\n")
    assert builds("gfx942") == 3


def test_gpus_share_the_problems(tmp_path, three_gpus):
    chosen = options(tmp_path, *((m, 16, 16) for m in range(1, 13)))
    assert "choose from 0,1,2" in refusal("datagen", *chosen, "--gpus", "3")
    summary = result("datagen", *chosen, "--gpus", "0,2", "--guided")
    assert (summary["problems"], set(summary["workers"])) == (12, {"GPU 0", "GPU 2"})
    assert {gpu for _, gpu, _ in logged(tmp_path / "ck", "launches")} == {"0", "2"}
    assert len(logged(tmp_path / "ck", "builds")) == 2


def test_a_guided_run_builds_only_a_part_of_a_large_pool(tmp_path, monkeypatch):
    monkeypatch.setattr(space_guide, "_FIRST_BUILD", 6)
    monkeypatch.setattr(space_guide, "_FIRST_BATCH", 12)
    sizes = [(m, n, 16) for m in (1, 40, 200, 900) for n in (16, 32, 48)]
    result("datagen", *options(tmp_path, *sizes, tiles=list(range(16, 900, 16))), "--guided", "--jobs", 1)
    built = [kernel for (kernel,) in logged(tmp_path / "ck", "builds")]
    assert 6 < len(built) == len(set(built)) < 40
    assert set(pd.read_parquet(tmp_path / "data")["kernel"]) == set(built)


def test_executables_run_on_the_chosen_gpu(tmp_path, three_gpus):
    build = build_tree(tmp_path / "build", {name(pads="TTT"): "ok"})
    (executable,) = build.glob("*.cpp")
    executable.write_text(executable.read_text().replace('"$NAME $*"', '"$HIP_VISIBLE_DEVICES"'))
    result("datagen", "--build-dir", build, *options(tmp_path)[2:], "--gpus", "1")
    assert {gpu for (gpu,) in logged(build, "launches")} == {"1"}


def test_no_gpu_is_found_before_anything_is_built(tmp_path, three_gpus, monkeypatch):
    monkeypatch.setenv("HIP_DOUBLE_NO_DEVICE", "1")
    chosen, build = options(tmp_path), build_tree(tmp_path / "build", {name(pads="TTT"): "ok"})
    assert "HIP finds no GPU" in refusal("datagen", *chosen)
    assert "HIP finds no GPU" in refusal("datagen", "--build-dir", build, *chosen[2:])
    assert not logged(tmp_path / "ck", "builds")
    assert not (build / "bin").exists()


def test_drift_marks_rows_as_suspect(tmp_path, monkeypatch):
    monkeypatch.setattr(drift_monitor, "_SHARE_OF_THE_RUN", 1e9)
    ck, problem = checkout(tmp_path / "ck"), Gemm(8, 16, 16)
    fleet = open_fleet(get_op("gemm"), CkOptions(ck_dir=ck, device=PRESETS["mi300x"]))
    try:
        kernels = fleet.pool(problem.variant)[:1]
        fleet.build(kernels, 1)
        assert fleet.measure(problem, kernels, Timing("warm"))[0].suspect is None
        (ck / "slow").touch()
        with pytest.warns(match="suspect"):
            assert fleet.measure(problem, kernels, Timing("warm"))[0].suspect == drift_monitor.SLOWER
    finally:
        fleet.close()


def test_a_night_measures_and_its_model_gives_cks_pairs(tmp_path):
    chosen = options(tmp_path, *((m, n, 32) for m in (1, 8, 24, 512, 1024) for n in range(8, 88, 8)))
    night = result(
        "nightly", *chosen, "--out", tmp_path / "out", "--new", 0, "--min-problems", 1, "--seed", 0
    )
    assert (night["outcome"], night["datagen"]["statuses"]) == ("promoted", {"ok": 100})
    (tmp_path / "wanted.csv").write_text("m,n,k\n4,64,32\n2048,64,32\n4,64,33\n")
    command = [
        "export",
        "--model",
        tmp_path / "out/current",
        "--format",
        "ck-pairs",
        "--out",
        tmp_path / "pairs",
    ]
    outcome = run(*command, "--shapes", tmp_path / "wanted.csv", "--top", 1)
    assert "left out 1 problems" in outcome.err
    pairs = json.loads((tmp_path / "pairs").read_text())
    tiles = {sizes: [kernel.split("_")[-3] for kernel in kernels] for sizes, kernels in pairs.items()}
    assert tiles == {"4x64x32": ["32x64x32"], "2048x64x32": ["256x64x32"]}


def test_what_no_kernel_is_to_blame_for_is_an_error(tmp_path):
    command = ["datagen", *options(tmp_path, tiles=[32])]
    assert "for CK's executables" in refusal(*command, "--verify", "cpu")
    assert "for CK's executables" in refusal(*command, "--build-dir", tmp_path)
    assert "leave out --scheduler" in refusal(*command, "--scheduler", "tcp://127.0.0.1:1")
    assert "Unsupported GPU architecture" in refusal(*command, "--device", "mi100")
    (tmp_path / "ck/dispatcher/build/libck_tile_dispatcher.a").unlink()
    assert "-t ck_tile_dispatcher" in refusal(*command)
    (tmp_path / "sweep.json").write_text("{}")
    assert "cannot expand the sweep of --ck-config (KeyError: 'tile_m')" in refusal(*command)
    (tmp_path / "sweep.json").write_text("{")
    assert "is not JSON" in refusal(*command)
    assert "has no dispatcher/python" in refusal(*command, "--ck-dir", tmp_path)
    assert not list(tmp_path.glob("data/*"))
