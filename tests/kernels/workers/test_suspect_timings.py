"""Drift, and other processes on the GPU."""

import math
from contextlib import closing

import pandas as pd
import pytest
from rich.progress import Progress

from support.faulty import FaultyRunner
from support.scripted import ScriptedRunner
from tilepick import Gemm, TilepickWarning
from tilepick.datagen.sweep.run import SweepOptions, sweep
from tilepick.kernels.runner import Timing
from tilepick.kernels.workers import drift_monitor as watched
from tilepick.kernels.workers.drift_monitor import FASTER, NEIGHBOUR, SLOWER, MonitoredRunner
from tilepick.kernels.workers.fleet import Fleet, Member
from tilepick.kernels.workers.gpu_processes import process_counter
from tilepick.kernels.workers.gpus import Gpu


@pytest.fixture(autouse=True)
def a_check_after_every_problem(monkeypatch):
    monkeypatch.setattr(watched, "_SHARE_OF_THE_RUN", math.inf)
    monkeypatch.setattr(watched, "_REST_SECONDS", 0)


def doubt(runner, m=64):
    return runner.measure(Gemm(m, 64, 64), runner.pool(("fp16",)), Timing())[0].suspect


@pytest.mark.parametrize(
    ("times", "doubts"),
    [
        ([100, 110, 92, 100], [None] * 4),
        ([100, 130, 130, 100, 100], [None, SLOWER, SLOWER, SLOWER, None]),
        ([130, 100, 100, 100], [None, FASTER, FASTER, None]),
        ([5, 10, 15], [None] * 3),  # too short to be a reference
    ],
)
def test_problems_beside_a_failed_check_are_suspect(times, doubts):
    device = ScriptedRunner()
    runner, found = MonitoredRunner(device), []
    for device.time_us in times:
        found.append(doubt(runner))
    assert found == doubts


def test_a_passing_disturbance_is_not_drift():
    device = ScriptedRunner()
    runner = MonitoredRunner(device)
    doubt(runner)
    device.upcoming_us = [100, 500, 500]
    assert doubt(runner) is None and not device.upcoming_us


def test_a_long_reference_gives_way_to_a_shorter_one():
    device = ScriptedRunner()
    runner = MonitoredRunner(device)
    device.time_us = 5000
    doubt(runner, m=8192)
    device.time_us, device.upcoming_us = 100, [100, 5000]
    assert [doubt(runner, m=128), doubt(runner, m=256)] == [None, None]
    assert device.problems[-1].m == 128


def test_checks_wait_for_their_share_of_the_run(monkeypatch):
    monkeypatch.setattr(watched, "_SHARE_OF_THE_RUN", 1e-12)
    checks = []
    runner = MonitoredRunner(ScriptedRunner(), lambda: checks.append(1) or 1)
    assert [doubt(runner) for _ in range(5)] == [None] * 5 and len(checks) == 1


def test_a_second_process_is_a_neighbour():
    runner = MonitoredRunner(ScriptedRunner(), iter([1, 0, 2, 1, 1]).__next__)
    assert [doubt(runner) for _ in range(5)] == [None, None, NEIGHBOUR, NEIGHBOUR, None]


def test_a_kernel_that_really_slows_down_reaches_the_rows_the_summary_and_a_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("SIGNAL_FILE", str(tmp_path / "slow"))
    runner = MonitoredRunner(FaultyRunner(["slows_down"]))
    calls, measure = [], runner.measure

    def slow_down_after_the_first(*arguments):
        if calls:
            (tmp_path / "slow").touch()
        calls.append(arguments)
        return measure(*arguments)

    runner.measure = slow_down_after_the_first
    problems = [Gemm(m, 16, 24, dtype="fp32") for m in (1, 2, 3)]
    with (
        closing(Fleet({"cpu": lambda: Member("cpu", runner)})) as fleet,
        pytest.warns(TilepickWarning, match="timings on cpu are marked as suspect: drift") as warned,
    ):
        summary = sweep(fleet, tmp_path / "data", problems, SweepOptions(), Progress(disable=True))
    assert (summary.suspect, len(warned)) == ({SLOWER: 2}, 1)
    assert pd.read_parquet(tmp_path / "data")["suspect"].fillna("").tolist() == ["", SLOWER, SLOWER]


def test_kfd_counts_the_processes_with_queues_on_that_gpu(tmp_path):
    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")

    for node, (simds, location) in enumerate(
        [(0, 0), (416, 0xC100), (416, 0x0500), (152, 0x2600), (152, 0x2601)]
    ):
        write(f"topology/nodes/{node}/properties", f"simd_count {simds}\nlocation_id {location}\ndomain 0")
        write(f"topology/nodes/{node}/gpu_id", 1000 + node)
    for pid, queue, node in [(7, 0, 1), (7, 1, 1), (8, 0, 2), (9, 0, 2), (9, 1, 3)]:
        write(f"proc/{pid}/queues/{queue}/gpuid", 1000 + node)
    first, second, partitioned, absent = (
        process_counter(Gpu("amd", f"0000:{bus}:00", {}), tmp_path) for bus in ("c1", "05", "26", "00")
    )
    assert (first(), second(), partitioned, absent) == (1, 2, None, None)
