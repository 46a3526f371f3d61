"""Kernels and compilers that really crash or hang, in a supervised worker."""

import os
import subprocess
import sys
import time
from contextlib import closing

import pandas as pd
import pytest
from rich.progress import Progress

from support import cli
from support.asserting import ASSERTS, RECIPE, open_asserting
from support.faulty import KERNELS, FaultyRunner, SupervisedFaultyRunner
from support.processes import descendants, eventually, is_alive
from tilepick import DeviceError, Gemm, Kernel, TilepickWarning
from tilepick.datagen.sweep.run import SweepOptions, sweep
from tilepick.devices.presets import PRESETS
from tilepick.kernels.runner import Timing
from tilepick.kernels.workers import worker
from tilepick.kernels.workers.child import Child
from tilepick.kernels.workers.supervised import SupervisedRunner

PROBLEM = Gemm(12, 20, 33, dtype="fp32")


def built(names):
    """Into the cache from this process, which is quicker."""
    with closing(FaultyRunner(names)) as runner:
        runner.build(runner.pool(()), jobs=1)
    return names


def measure(names, deadline=None, **settings):
    with closing(SupervisedFaultyRunner(built(names), **settings)) as runner:
        return {r.kernel: r for r in runner.measure(PROBLEM, runner.pool(()), Timing(), deadline)}


def test_each_fault_costs_its_own_pair():
    results = measure(["segfault", "correct", "aborts", "half", "killed", "faults_when_timed"])
    assert {name: (result.status, result.fatal) for name, result in results.items()} == {
        "correct": ("ok", False),
        "half": ("wrong", False),
        **dict.fromkeys(["segfault", "aborts", "killed", "faults_when_timed"], ("crashed", True)),
    }
    assert results["segfault"].reason == "it was killed by SIGSEGV"
    assert results["aborts"].reason == "it was killed by SIGABRT (the kernel says hello)"
    assert "memory runs out" in results["killed"].reason


def test_a_hang_is_a_timeout():
    results = measure(["correct", "endless"], pair_seconds=2)
    assert (results["endless"].status, results["endless"].reason) == ("timeout", "it did not finish in 2 s")
    assert results["correct"].status == "ok"


def test_a_kernel_is_not_blamed_for_the_damage_that_another_did():
    assert [result.status for result in measure(["sensitive", "poisons"]).values()] == ["ok", "ok"]


def test_the_search_for_a_culprit_stops_at_the_deadline(monkeypatch):
    deadline = time.monotonic() + 3600
    monkeypatch.setattr(
        "tilepick.kernels.workers.supervised.time", type("Clock", (), {"monotonic": lambda: deadline})
    )
    assert measure(["segfault", "correct"], deadline) == {}


def test_a_wrong_reference_is_no_kernels_fault():
    with pytest.raises(DeviceError, match="differs from numpy's"):
        measure(["correct"], reference="half")


def test_a_healthy_problem_takes_one_message_and_prints_to_stderr(monkeypatch, capfd):
    sent, send = [], Child.send
    monkeypatch.setattr(Child, "send", lambda self, *call: sent.append(call[0]) or send(self, *call))
    assert {result.status for result in measure(["correct", "talks"]).values()} == {"ok"}
    assert sent == [worker.start, worker.measure]
    out, err = capfd.readouterr()
    assert not out and "the kernel says hello" in err


def test_memory_that_runs_out_at_a_launch_is_that_kernels_fault(monkeypatch):
    def out_of_memory(*_):
        raise MemoryError("no room for its stack")

    with closing(FaultyRunner(["correct"])) as runner:
        monkeypatch.setattr(worker, "_runner", runner, raising=False)
        runner.launcher.bind = out_of_memory
        with pytest.raises(DeviceError, match="ran out of memory: no room"):
            worker.measure(PROBLEM, ["correct"], {"correct": Kernel("correct")}, Timing(), None)


def test_a_repeat_offender_is_set_aside_and_no_process_is_left(tmp_path):
    problems, before = [Gemm(m, 16, 24, dtype="fp32") for m in range(1, 7)], set(descendants())
    with (
        closing(SupervisedFaultyRunner(built(["correct", "segfault"]))) as runner,
        pytest.warns(TilepickWarning, match="segfault is set aside after 3 faults"),
    ):
        summary = sweep(runner, tmp_path, problems, SweepOptions(), Progress(disable=True))
    assert summary.set_aside == {"segfault": "it was killed by SIGSEGV"}
    rows = pd.read_parquet(tmp_path)
    assert rows.groupby(["kernel", "status"]).size().to_dict() == {
        ("correct", "ok"): 6,
        ("segfault", "crashed"): 3,
    }
    assert set(descendants()) <= before


@pytest.fixture
def faulty_compiler(tmp_path, monkeypatch, own_home):
    """On one kernel it crashes, on one it takes down the build process that ran it, and on one it hangs."""
    script = tmp_path / "cc"
    script.write_text(
        f"""#!/bin/sh
case "$*" in
    *"-DFAULT={KERNELS.index("segfault")} "*) ulimit -c 0; kill -s SEGV $$ ;;
    *"-DFAULT={KERNELS.index("killed")} "*) kill -s SEGV $PPID ;;
    *"-DFAULT={KERNELS.index("endless")} "*) touch {tmp_path}/hanging; exec sleep 600 ;;
esac
exec cc "$@"
"""
    )
    script.chmod(0o755)
    monkeypatch.setenv("CC", str(script))


def test_a_compiler_that_crashes_costs_one_kernel(faulty_compiler):
    with closing(SupervisedFaultyRunner(["half", "segfault", "killed", "correct"])) as runner:
        builds = runner.build(runner.pool(()), jobs=2)
    assert [build.status for build in builds] == ["ok", "build_failed", "build_failed", "ok"]
    assert all("the compiler was killed by SIGSEGV" in build.reason for build in builds[1:3])


def test_a_compiler_that_hangs_is_stopped(faulty_compiler):
    with closing(SupervisedFaultyRunner(["endless"], build_seconds=1)) as runner:
        (build,) = runner.build(runner.pool(()), jobs=1)
    assert (build.status, build.reason) == ("build_failed", "the compiler did not finish in 1 s")


@pytest.mark.parametrize("stage", ["compiler", "kernel"])
def test_nothing_outlives_a_killed_parent(stage, request, tmp_path):
    if stage == "compiler":
        request.getfixturevalue("faulty_compiler")
    script = """
from support.faulty import *
from tilepick import Gemm
from tilepick.kernels.runner import Timing
runner = SupervisedFaultyRunner(["endless"], pair_seconds=600)
runner.build(runner.pool(()), 1)
runner.measure(Gemm(4, 4, 4, dtype="fp32"), runner.pool(()), Timing())
"""
    variables = {"PYTHONPATH": os.pathsep.join(sys.path), "SIGNAL_FILE": str(tmp_path / "hanging")}
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | variables) as parent:
        try:
            eventually((tmp_path / "hanging").exists)
            offspring = descendants(parent.pid)
        finally:
            parent.kill()
    assert len(offspring) >= 2
    eventually(lambda: not any(map(is_alive, offspring)), seconds=30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--timeout", "0"], "must be over 0"),
        (["--build-timeout", "nan"], "must be over 0"),
        (["--gpus", "0"], "finds no GPU"),
        (["--gpus", "0", "--scheduler", "tcp://127.0.0.1"], "--gpus is for this machine"),
        (["--scheduler", " "], "--scheduler is empty"),
        (["--backend", "ck", "--scheduler", "tcp://127.0.0.1"], "leave out --scheduler"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, message):
    assert message in cli.refusal("datagen", "--data", tmp_path, "--backend", "cpu", *options)


def test_the_assert_is_in_the_code_that_the_gpu_test_runs():
    ptx = RECIPE.compile_with_triton(PRESETS["h100"]).asm["ptx"]
    assert "__assertfail" in ptx and "st.global" not in ptx


@pytest.mark.gpu
def test_a_device_side_assert_costs_its_own_pair():
    problem = Gemm(128, 128, 128)
    with closing(SupervisedRunner(open_asserting)) as runner:
        first, second, *_ = (kernel for kernel in runner.pool(problem.variant) if kernel.supports(problem))
        assert {build.status for build in runner.build([first, ASSERTS, second], jobs=3)} == {"ok"}
        results = {r.kernel: r for r in runner.measure(problem, [first, ASSERTS, second], Timing())}
        assert [results[k.name].status for k in (first, ASSERTS, second)] == ["ok", "crashed", "ok"]
        assert results["asserts"].fatal
        assert runner.device.vendor == "amd" or "CUDA_ERROR_ASSERT" in results["asserts"].reason
        assert [result.status for result in runner.measure(problem, [first], Timing())] == ["ok"]
