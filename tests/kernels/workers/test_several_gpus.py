"""One worker a GPU: on scripted devices, and through the real bindings on the test doubles."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
from rich.progress import Progress

from support import rocm
from support.scripted import ScriptedRunner
from tilepick import DeviceError, Gemm, TilepickWarning
from tilepick.datagen.sweep.run import SweepOptions, sweep
from tilepick.features.names import parse_name
from tilepick.formula import cdiv
from tilepick.kernels.workers.fleet import Fleet, Member

PROBLEMS = [Gemm(m, 64, 64) for m in range(1, 9)]
PATIENCE = 60


def run(folder, members, problems=PROBLEMS, **options):
    with closing(Fleet({member.name: lambda member=member: member for member in members})) as fleet:
        return sweep(fleet, folder, problems, SweepOptions(**options), Progress(disable=True))


def before_each(runner, method, action):
    original = getattr(runner, method)
    setattr(runner, method, lambda *arguments: (action(*arguments), original(*arguments))[1])


def lose(*_):
    raise DeviceError("it fell off the bus")


def test_gpus_measure_at_the_same_time_and_each_problem_once(tmp_path):
    gpus, together = [ScriptedRunner(), ScriptedRunner()], threading.Barrier(2, timeout=PATIENCE)
    for gpu in gpus:
        before_each(gpu, "measure", lambda *_: together.wait())
    summary = run(tmp_path, [Member("a", gpus[0]), Member("b", gpus[1])])
    assert summary.workers == {"a": 4, "b": 4} and all(gpu.closed for gpu in gpus)
    assert sorted(gpus[0].problems + gpus[1].problems, key=lambda problem: problem.m) == PROBLEMS
    assert len(pd.read_parquet(tmp_path)) == 16


def test_the_next_variant_builds_while_this_one_is_timed(tmp_path):
    gpu, together = ScriptedRunner(), threading.Barrier(2, timeout=PATIENCE)
    before_each(gpu, "build", lambda *_: gpu.built and together.wait())
    before_each(gpu, "measure", lambda *_: gpu.problems or together.wait())
    assert run(tmp_path, [Member("a", gpu)], [Gemm(8, 8, 8), Gemm(8, 8, 8, dtype="bf16")]).problems == 2


def test_the_budget_does_not_wait_for_a_build(tmp_path):
    gpu, over = ScriptedRunner(), threading.Event()
    before_each(gpu, "build", lambda *_: over.wait(PATIENCE))
    summary = run(tmp_path, [Member("a", gpu)], deadline=time.monotonic() + 0.2)
    assert (summary.out_of_time, gpu.built) == (8, [])
    over.set()


@pytest.mark.parametrize("method", ["build", "measure"])
def test_a_lost_gpus_problem_goes_to_another(tmp_path, method):
    lost, kept = ScriptedRunner(), ScriptedRunner()
    before_each(lost, method, lose)
    with pytest.warns(TilepickWarning, match="going on without a: it fell off"):
        summary = run(tmp_path, [Member("a", lost), Member("b", kept)])
    assert (summary.workers, list(summary.left_out), lost.closed) == ({"b": 8}, ["a"], True)
    assert len(pd.read_parquet(tmp_path)) == 16


@pytest.mark.parametrize("method", ["build", "measure"])
def test_losing_every_gpu_ends_the_run(tmp_path, method):
    members = [Member(name, ScriptedRunner()) for name in "ab"]
    for member in members:
        before_each(member.runner, method, lose)
    with pytest.warns(TilepickWarning), pytest.raises(DeviceError, match="fell off"):
        run(tmp_path, members)


def test_a_build_that_fails_on_one_host_fails_only_there(tmp_path):
    first, second, other = ScriptedRunner(unbuildable=["fp16_a"]), ScriptedRunner(), ScriptedRunner()
    summary = run(tmp_path, [Member("a", first, "x"), Member("b", second, "x"), Member("c", other, "y")])
    assert (second.built, other.built) == (["fp16_b"], ["fp16_a", "fp16_b"])
    assert summary.statuses["build_failed"] == summary.workers["a"] + summary.workers["b"]
    assert summary.statuses["ok"] == 8 + summary.workers["c"]


def test_another_type_driver_or_source_is_left_out(tmp_path):
    members = [Member(name, ScriptedRunner("h200" if name == "a" else "h100")) for name in "abcd"]
    members[2].runner.driver_version = "newer"
    build = members[3].runner.build
    members[3].runner.build = lambda *given: [replace(b, source="edited") for b in build(*given)]
    with pytest.warns(TilepickWarning):
        summary = run(tmp_path, members)
    assert (summary.workers, sorted(summary.left_out)) == ({"b": 8}, ["a", "c", "d"])


@pytest.fixture
def on_amd(on_hip_double, tmp_path):
    shapes = tmp_path / "shapes.csv"
    shapes.write_text("m,n,k\n" + "".join(f"{m},72,136\n" for m in range(65, 69)))
    arguments = [
        "datagen",
        "--backend",
        "triton",
        "--data",
        tmp_path / "data",
        "--shapes",
        shapes,
        "--jobs",
        1,
    ]
    return lambda *more, **variables: on_hip_double(
        rocm.command_on_a_small_pool, [*arguments, *more], variables
    )


def test_every_visible_amd_gpu_of_one_type_gets_a_worker(on_amd, tmp_path):
    status, out, err = on_amd(HIP_DOUBLE_GPUS="8848", HIP_VISIBLE_DEVICES="2,3,0")
    assert status == 0, err
    assert "on GPU 1" in out and "on GPU 2" in out and "Went on without GPU 0: it has gfx90a-4cu" in out
    assert "warning: going on without GPU 0" in err
    assert set(pd.read_parquet(tmp_path / "data").device) == {"gfx90a-8cu"}


def test_gpus_are_chosen_among_the_visible(on_amd):
    status, _, err = on_amd("--gpus", "0,2", HIP_DOUBLE_GPUS="888", HIP_VISIBLE_DEVICES="1,2")
    assert (status, err) == (2, "tilepick: --gpus is '0,2'; choose from 0,1\n")
    _, out, _ = on_amd("--gpus", "1", "--json", HIP_DOUBLE_GPUS="48", HIP_VISIBLE_DEVICES="0,1")
    assert json.loads(out)["workers"] == {"GPU 1": 4}


def test_an_empty_list_hides_the_gpus_that_an_older_runtime_shows(on_amd):
    # Without HIP_DOUBLE_GPUS, the double shows one GPU whatever the variables say.
    status, _, err = on_amd("--gpus", "0", HIP_VISIBLE_DEVICES="", CUDA_VISIBLE_DEVICES="0")
    assert status == 2 and "finds no GPU" in err


def test_a_queued_launch_that_poisons_the_context_is_traced_to_its_kernel(on_amd, tmp_path):
    (tmp_path / "shapes.csv").write_text("m,n,k\n65,72,136\n")
    on_amd("--cache", "warm")
    traits = {name: parse_name(name).traits for name in pd.read_parquet(tmp_path / "data").kernel}
    grids = {name: cdiv(65, t["tile_m"]) * cdiv(72, t["tile_n"]) * t["split_k"] for name, t in traits.items()}
    faulty = max(grids.values())
    assert on_amd(HIP_DOUBLE_FAULTY_BLOCKS=str(faulty)).code == 0
    rows = pd.read_parquet(tmp_path / "data").query("cache == 'cold'").set_index("kernel")
    assert rows.status.to_dict() == {
        name: "crashed" if grid == faulty else "ok" for name, grid in grids.items()
    }
    assert set(rows.reason.fillna("")) == {"", "hipStreamSynchronize failed with hipErrorIllegalAddress"}


@pytest.fixture(scope="module")
def nvidia(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvidia")
    headers = Path(find_spec("triton").origin).parent / "backends/nvidia/include"
    source = Path(rocm.__file__).with_name("nvidia_double.c")
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-I{headers}", source, "-o", folder / "libcuda.so.1"], check=True
    )
    (folder / "libnvidia-ml.so.1").symlink_to("libcuda.so.1")
    return folder


@pytest.mark.parametrize(
    ("visible", "expected"),
    [(None, [["0", 1], ["1", 2], ["2", 3]]), ("2,0,7,1", [["2", 3], ["0", 1]]), ("1", [[None, 2]])],
)
def test_nvidia_gpus_and_their_processes(nvidia, visible, expected):
    script = """
import json
from tilepick.kernels.workers import gpus
from tilepick.kernels.workers import gpu_processes as neighbours
gpus.host_gpu = lambda: None
listed = gpus.visible_gpus()
found = [[gpu.environment.get("CUDA_VISIBLE_DEVICES"), neighbours.process_counter(gpu)()] for gpu in listed]
assert neighbours.process_counter(gpus.Gpu("nvidia", "unknown", {})) is None
print(json.dumps(found))
"""
    variables = os.environ | {"LD_LIBRARY_PATH": str(nvidia), "CUDA_VISIBLE_DEVICES": visible}
    environment = {name: value for name, value in variables.items() if value is not None}
    assert json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment)) == expected
