"""`kill -9`, at random and at every step: the data folder opens, with every flushed row once."""

import multiprocessing
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count

import pandas as pd
import pytest

from support import cli
from support.marks import slow
from support.store import die_at_step, run, seen_from_outside, stored, write_forever
from tilepick.datagen.store.compaction import pending_merges

pytestmark = pytest.mark.filterwarnings("error::tilepick.TilepickWarning")


@pytest.fixture(scope="module")
def forks():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tilepick.datagen.store.folder", "pyarrow.pandas_compat", "pytest"])
    return context


def drained(pipe):
    with pipe, suppress(EOFError):
        while True:
            yield pipe.recv()


@pytest.mark.parametrize("rounds", [15, slow(50)])
def test_random_kills_of_two_writers_beside_a_reader(forks, tmp_path, rounds):
    rng, folder, flushed, firsts = random.Random(7), tmp_path / "data", set(), count(1, 100_000)

    def start(writes_a_run):
        ours, theirs = forks.Pipe(duplex=False)
        process = forks.Process(
            target=write_forever, args=(folder, next(firsts), writes_a_run, theirs), daemon=True
        )
        process.start()
        theirs.close()
        return process, ours

    def kill(process, pipe):
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        flushed.update(drained(pipe))

    def check():
        found = stored(folder)
        assert len(found) == len(set(found))
        assert flushed <= set(found)
        return found

    for _ in range(rounds):
        writers = [start(writes_a_run) for writes_a_run in rng.sample([1, 1000], 2)]
        try:
            flushed.update(pipe.recv() for _, pipe in writers)
            time.sleep(rng.uniform(0, 0.03))
            kill(*writers[0])
            check()
            time.sleep(rng.uniform(0, 0.03))
        finally:
            writers[0][0].kill()
            kill(*writers[1])
        outside = seen_from_outside(folder)
        assert len(outside) == len(set(outside))
        check()
    assert seen_from_outside(folder) == check()
    assert len(list(folder.iterdir())) < 20
    assert list(tmp_path.iterdir()) == [folder]


def test_a_kill_before_each_step_of_compacting_and_writing(forks, tmp_path, monkeypatch):
    before, interrupted_merges = list(range(1, 9)), 0
    for m in before:
        run(tmp_path / "start", m)
    for step in count():
        folder = shutil.copytree(tmp_path / "start", tmp_path / str(step) / "data")
        process = forks.Process(target=die_at_step, args=(folder, step))
        process.start()
        process.join()
        outside = seen_from_outside(folder)
        assert len(outside) == len(set(outside))
        if pending_merges(folder):
            interrupted_merges += 1
            with monkeypatch.context() as read_only:
                read_only.setattr("tilepick.datagen.store.folder.locked", refuse)
                assert stored(folder) == before
        else:
            assert outside[:8] == before
        assert stored(folder) == seen_from_outside(folder) in (before, [*before, 101], [*before, 101, 102])
        assert not pending_merges(folder) and list(folder.parent.iterdir()) == [folder]
        if process.exitcode != -signal.SIGKILL:
            break
    assert (process.exitcode, len(list(folder.glob("*.parquet")))) == (0, 2)
    assert interrupted_merges > len(before)


def refuse(folder):
    raise OSError(30, "Read-only file system")


def test_datagen_resumes_after_kills(tmp_path):
    folder, rng = tmp_path / "data", random.Random(7)
    (tmp_path / "shapes.csv").write_text("m,n,k\n" + "".join(f"{m},8,8\n" for m in range(1, 41)))
    arguments = ["datagen", "--backend", "cpu", "--max-kernels", "2", "--jobs", "1", "--cache", "warm"]
    arguments += ["--data", str(folder), "--shapes", str(tmp_path / "shapes.csv")]
    eager = "from tilepick.datagen.store import journal; journal._FLUSH_SECONDS = 0.002"
    command = [sys.executable, "-c", f"{eager}; from tilepick.pipelines.cli import main; main()"]
    for _ in range(3):
        before = len(stored(folder))
        with subprocess.Popen(command + arguments) as process:
            while process.poll() is None and len(stored(folder)) == before:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.02))
            process.kill()
    assert cli.result(*arguments)["already_stored"] > 0
    frame = pd.read_parquet(folder)
    assert len(frame.drop_duplicates(["kernel", "m"])) == 80
    assert not frame[frame["suspect"].isna()].duplicated(["kernel", "m"]).any()
