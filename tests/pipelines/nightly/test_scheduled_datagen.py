"""What a scheduler does to datagen: shards it, and terminates it."""

import os
import signal

import pandas as pd
import pytest

from support import cli
from tilepick.datagen.store.folder import Writer
from tilepick.kernels.workers.fleet import Fleet


@pytest.fixture
def datagen(tmp_path):
    shapes = tmp_path / "shapes.csv"
    shapes.write_text("m,n,k\n" + "".join(f"{m},16,16\n" for m in range(1, 13)))
    options = ("--backend", "cpu", "--shapes", shapes, "--max-kernels", 2, "--jobs", 1)
    return ("datagen", "--data", tmp_path / "data", *options)


def test_shards_share_out_whole_problems(datagen, tmp_path):
    summaries = [cli.result(*datagen, "--shard", f"{number}/3") for number in range(3)]
    assert all(summary["problems"] and not summary["already_stored"] for summary in summaries)
    assert pd.read_parquet(tmp_path / "data").groupby("m")["run"].nunique().tolist() == [1] * 12
    assert cli.result(*datagen)["already_stored"] == 12


def test_an_empty_shard_is_no_error(datagen):
    assert cli.result(*datagen, "--shard", "0/1000000")["problems"] == 0


@pytest.mark.parametrize("text", ["3/3", "0/0", "-1/2", "2", "a/b", ""])
def test_a_bad_shard_is_refused(datagen, text):
    assert "from 0 to N-1" in cli.refusal(*datagen, f"--shard={text}")


def test_sigterm_stores_what_was_measured_even_if_it_comes_twice(datagen, tmp_path, monkeypatch):
    measure, write, measured, terminated = Fleet.measure, Writer.write, [], []

    def measure_three(self, problem, *rest):
        if len(measured) == 3:
            terminated.append(True)
            os.kill(os.getpid(), signal.SIGTERM)
        measured.append(problem.m)
        return measure(self, problem, *rest)

    def write_under_fire(self, rows):
        if terminated:
            os.kill(os.getpid(), signal.SIGTERM)
        write(self, rows)

    monkeypatch.setattr(Fleet, "measure", measure_three)
    monkeypatch.setattr(Writer, "write", write_under_fire)
    before = signal.getsignal(signal.SIGTERM)
    assert cli.run(*datagen).code == 143
    assert len(measured) == 3
    assert set(pd.read_parquet(tmp_path / "data")["m"]) == set(measured)
    assert signal.getsignal(signal.SIGTERM) == before
