"""`tilepick datagen` on the real CPU kernels."""

import time
from contextlib import closing
from types import SimpleNamespace

import pandas as pd
import pytest
from rich.progress import Progress

from support import cli
from support.faulty import FaultyRunner
from support.processes import eventually
from tilepick import Gemm, Kernel
from tilepick.datagen.store import journal as _journal
from tilepick.datagen.sweep import run as _sweep
from tilepick.datagen.sweep.run import SweepOptions, sweep

PROBLEMS = [Gemm(m, 16, 24, dtype="fp32") for m in range(1, 7)]


@pytest.fixture
def datagen(tmp_path):
    def run(*options, shapes="1,1,1\n20,33,17\n", kernels=3):
        (tmp_path / "shapes.csv").write_text("m,n,k\n" + shapes)
        places = "--data", tmp_path / "data", "--shapes", tmp_path / "shapes.csv"
        summary = cli.result(
            "datagen", "--backend", "cpu", "--jobs", 1, "--max-kernels", kernels, *places, *options
        )
        return summary, pd.read_parquet(tmp_path / "data")

    return run


def run_sweep(runner, folder, **options):
    with closing(runner):
        return sweep(runner, folder, PROBLEMS, SweepOptions(**options), Progress(disable=True))


def test_rows_hold_the_time_and_where_it_came_from(datagen):
    summary, rows = datagen()
    assert (summary["problems"], summary["statuses"]) == (2, {"ok": 6})
    assert rows[["op", "device", "dtype", "layout", "cache"]].drop_duplicates().to_numpy().tolist() == [
        ["gemm", "cpu", "fp32", "rcr", "cold"]
    ]
    assert rows[["run", "toolchain", "driver", "source", "error"]].notna().all(axis=None)
    assert rows["tflops"].tolist() == pytest.approx(
        (2e-6 * rows.m * rows.n * rows.k / rows.time_us).tolist(), 1e-3
    )


def test_a_second_run_measures_only_what_is_missing(datagen):
    _, first = datagen()
    summary, again = datagen()
    assert (summary["problems"], summary["already_stored"]) == (0, 2)
    assert again.equals(first)
    summary, more = datagen(shapes="20,33,17\n5,5,5\n")
    assert (summary["problems"], len(more)) == (1, 9)
    _, wider = datagen(kernels=4)
    assert len(wider) > 9
    assert not wider.duplicated(["kernel", "m", "n", "k"]).any()


def test_warm_timings_are_recorded_as_such_beside_cold_ones(datagen):
    datagen()
    _, rows = datagen("--cache", "warm")
    assert rows["cache"].value_counts().to_dict() == {"cold": 6, "warm": 6}


def test_a_problem_too_large_for_memory_is_skipped_and_the_run_goes_on(datagen):
    summary, rows = datagen(shapes=f"{2**22},{2**22},1\n4,4,4\n")
    assert list(summary["skipped"].values()) == ["it does not fit in the device's memory"]
    assert rows["m"].tolist() == [4] * 3


def test_failures_are_stored_with_a_reason_and_no_time(tmp_path):
    summary = run_sweep(FaultyRunner(["correct", "half", "uncompilable"]), tmp_path)
    assert summary.statuses == {"ok": 6, "wrong": 6, "build_failed": 6}
    rows = pd.read_parquet(tmp_path).set_index("kernel")
    assert rows.loc[["half", "uncompilable"], ["time_us", "tflops"]].isna().all(axis=None)
    assert rows.loc["half", "reason"].str.contains("unwritten").all()
    assert rows.loc["uncompilable", "reason"].str.contains("no such fault").all()


def test_a_budget_stops_the_run_and_the_next_one_finishes(tmp_path, monkeypatch):
    start, runner = time.monotonic(), FaultyRunner(["correct"])
    hours, measure = [], runner.measure
    runner.measure = lambda *arguments: hours.append(3600) or measure(*arguments)
    monkeypatch.setattr(_sweep, "time", SimpleNamespace(monotonic=lambda: start + sum(hours)))
    summary = run_sweep(runner, tmp_path, deadline=start + 2 * 3600)
    assert (summary.problems, summary.out_of_time, len(pd.read_parquet(tmp_path))) == (2, 4, 2)
    assert run_sweep(FaultyRunner(["correct"]), tmp_path).problems == 4


def test_a_budget_that_ends_during_the_build_measures_nothing(tmp_path):
    summary = run_sweep(FaultyRunner(["correct"]), tmp_path, deadline=time.monotonic() - 1)
    assert (summary.problems, summary.out_of_time) == (0, 6)


def test_an_interrupted_run_keeps_what_it_measured(tmp_path):
    runner = FaultyRunner(["correct"])
    calls, measure = [], runner.measure

    def interrupt_the_third(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return measure(*arguments)

    runner.measure = interrupt_the_third
    with pytest.raises(KeyboardInterrupt):
        run_sweep(runner, tmp_path)
    assert len(pd.read_parquet(tmp_path)) == 2


def test_a_guided_run_measures_few_pairs_after_its_seed_round(datagen):
    shapes = "".join(f"{m},{n},32\n" for m in (1, 7, 40) for n in (8, 24, 50, 96))
    _, rows = datagen("--guided", shapes=shapes, kernels=12)
    counts = rows.groupby(["m", "n"]).size()
    assert (len(counts), counts.max(), counts.min()) == (12, 12, 6)
    summary, _ = datagen("--guided", shapes=shapes + "9,9,9\n", kernels=12)
    assert (summary["already_stored"], summary["statuses"]) == (12, {"ok": 6})


def test_a_guide_does_not_learn_cold_times_from_warm_ones(datagen):
    shapes = "".join(f"{m},8,8\n" for m in range(1, 7))
    datagen("--cache", "warm", shapes=shapes, kernels=12)
    summary, _ = datagen("--guided", shapes="9,9,9\n", kernels=12)
    assert summary["statuses"] == {"ok": 12}


def test_a_failed_build_is_stored_once_and_tried_again(tmp_path, monkeypatch):
    run_sweep(FaultyRunner(["uncompilable"]), tmp_path)
    assert run_sweep(FaultyRunner(["uncompilable"]), tmp_path).statuses == {}
    mended = FaultyRunner(["uncompilable"])
    recipe = mended.launcher.recipe(Kernel("correct"), mended.device)
    monkeypatch.setattr(mended.launcher, "recipe", lambda kernel, device: recipe)
    assert run_sweep(mended, tmp_path).statuses == {"ok": 6}


def test_rows_are_stored_while_a_long_problem_is_still_running(tmp_path, monkeypatch):
    monkeypatch.setattr(_journal, "_FLUSH_SECONDS", 0.05)
    runner, calls = FaultyRunner(["correct"]), []
    measure = runner.measure

    def wait_in_the_second(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            eventually(lambda: list(tmp_path.glob("*.parquet")))
            assert len(pd.read_parquet(tmp_path)) == 1
        return measure(*arguments)

    runner.measure = wait_in_the_second
    assert run_sweep(runner, tmp_path).problems == 6


def test_a_write_that_fails_in_the_background_fails_the_run(tmp_path, monkeypatch):
    def no_space(writer, rows):
        raise OSError("no space")

    monkeypatch.setattr(_sweep.Writer, "write", no_space)
    with pytest.raises(OSError, match="no space"):
        run_sweep(FaultyRunner(["correct"]), tmp_path)
