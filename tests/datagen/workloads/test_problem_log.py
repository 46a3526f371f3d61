import os
import subprocess
import sys
import warnings

import pytest

import tilepick
from support.cli import run
from support.workloads import listed
from tilepick.selection import problem_log as _problem_log
from tilepick.selection.select import selector_for

pytestmark = pytest.mark.filterwarnings("ignore:no .* model for")

WRITER = """
import sys, threading, tilepick
def ask(k):
    for m in range(1, 51):
        tilepick.select_kernel(m, int(sys.argv[1]), k, device="h100")
for k in (64, 128, 256):
    threading.Thread(target=ask, args=(k,)).start()
"""


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEPICK_LOG", str(tmp_path / "log"))
    return tmp_path / "log"


def pick(m):
    return tilepick.select_kernel(m, 64, 128, device="h100")


def test_each_problem_is_logged_once_and_reads_back(log):
    pick(1), pick(2), pick(1)
    tilepick.reset()
    pick(1)
    tilepick.select_attention_kernel(1, 8, 2, 99, 64, kv_heads=2, causal=True, dtype="half", device="h100")
    assert len(log.read_text().splitlines()) == 3
    rows, err = listed(log)
    assert rows == ["1,64,128,1,fp16,rcr", "2,64,128,1,fp16,rcr"]
    assert "--op fmha" in err
    assert listed(log, "--op", "fmha")[0] == ["1,8,2,99,64,2,64,fp16,bottom_right,bshd"]


def test_when_off_a_pick_is_not_wrapped(log, monkeypatch):
    monkeypatch.delenv("TILEPICK_LOG")
    pick(1)
    assert "pick" not in vars(selector_for("gemm", (None, None), "h100", None))
    assert not log.exists()


def test_threads_and_processes_share_a_file(log):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, n]) for n in ("64", "128")]
    assert [writer.wait(60) for writer in writers] == [0, 0]
    rows, err = listed(log)
    assert (len(rows), err) == (300, "")


def test_a_full_log_stops_and_starts_again_once_moved(log, monkeypatch):
    monkeypatch.setattr(_problem_log, "_MOST_BYTES", 200)
    pick(1)
    with pytest.warns(tilepick.TilepickWarning, match="move it away") as caught:
        assert all(pick(m).name for m in range(2, 10))
    assert len(caught) == 1
    assert 0 < log.stat().st_size <= 200
    log.rename(log.with_name("yesterday"))
    pick(10)
    assert listed(log)[0] == ["10,64,128,1,fp16,rcr"]


@pytest.mark.parametrize("obstacle", [os.mkdir, os.mkfifo])
def test_a_log_that_cannot_be_written_never_breaks_a_pick(log, obstacle):
    obstacle(log)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "problems are not being logged")
        assert pick(1).name


def test_a_commands_own_picks_are_no_traffic(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEPICK_LOG", str(log := tmp_path / "traffic"))
    options = "--format", "csv", "--shapes", "classic:3", "--out", tmp_path / "picks.csv"
    assert run("export", "--model", trained.model, *options).code == 0
    assert not log.exists()
    assert run("select", 8, 16, 32, "--model", trained.model).code == 0
    assert log.read_text().startswith("tilepick-problem gemm m=8 n=16 k=32")
