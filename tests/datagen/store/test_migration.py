"""A folder whose parts were written with different columns reads whole by other libraries' plain calls."""

import errno
import fcntl
import multiprocessing
import os
import shutil
import signal
from itertools import count
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.store import GEMM, H100, comparable, die_at_step, read_from_outside, rows, run, stored
from tilepick import InputError, Op, TilepickError, TilepickWarning
from tilepick.datagen.store import disk, migration
from tilepick.datagen.store.folder import Writer, list_parts, read_parts
from tilepick.datagen.store.parts import unwrap

pytestmark = pytest.mark.filterwarnings("error::tilepick.TilepickWarning")

ROOT = Path(__file__).parents[3]
NORM = Op("norm", ["rows"])
GROWN = Op("norm", ["width", "rows"], variants=["kind"], defaults={"width": 64, "kind": "RMS"})


@pytest.fixture
def old(tmp_path):
    """Two parts of format 1, from before GEMM had an epilogue."""
    return shutil.copytree(ROOT / "tests/fixtures/data-format-1", tmp_path / "data")


def whole(folder):
    return comparable(read_parts(list_parts(folder)))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.parquet")}


def row(**fields):
    return [{"kernel": "a", "status": "ok", "time_us": 2.0, **fields}]


@pytest.mark.parametrize("unnamed_files", [True, False])
def test_the_first_write_brings_older_parts_up_to_date(old, monkeypatch, unnamed_files):
    if not unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE")
    files, before = contents(old), whole(old)
    writer = Writer(old, GEMM, H100)
    assert contents(old) == files
    writer.write(rows(500, epilogue="swiglu"))
    frame = read_from_outside(old)
    assert frame["epilogue"].value_counts().to_dict() == {"none": 24, "swiglu": 1}
    assert comparable(frame[frame["m"] != 500]).equals(before) and comparable(frame).equals(whole(old))
    assert sorted(path.name for path in old.parent.iterdir()) == ["data"]


def test_parts_that_were_copied_together_are_mended_by_any_command(old, tmp_path):
    shutil.copy(run(tmp_path / "other", 500, epilogue="gelu"), old)
    assert "epilogue" not in pd.read_parquet(old)
    assert whole(old).equals(comparable(read_from_outside(old)))


def test_a_folder_of_the_repository_has_one_set_of_columns():
    folders = {path.parent for path in (ROOT / "measurements").rglob("*.parquet")}
    assert len(folders) > 10
    for folder in folders:
        assert len({str(pq.read_schema(path).remove_metadata()) for path in folder.glob("*.parquet")}) == 1
    epilogues = pd.read_parquet(ROOT / "measurements/h100-gemm", columns=["epilogue"])["epilogue"]
    assert (epilogues != "none").sum() == 17_866
    assert set(epilogues) == {"none", "bias", "gelu_tanh", "swiglu"}


def test_two_runs_at_once_of_an_op_before_and_after_it_gained_fields(tmp_path):
    earlier, later = Writer(tmp_path, NORM, H100), Writer(tmp_path, GROWN, H100)
    earlier.write(row(rows=1))
    later.write(row(rows=2, width=8, kind="layer"))
    earlier.write(row(rows=3))
    found = read_from_outside(tmp_path).sort_values("rows")[["rows", "width", "kind"]]
    assert found.to_numpy().tolist() == [[1, 64, "RMS"], [2, 8, "layer"], [3, 64, "RMS"]]


def test_of_two_ops_that_start_in_one_empty_folder_the_second_is_refused(tmp_path):
    first, second = Writer(tmp_path, GEMM, H100), Writer(tmp_path, NORM, H100)
    first.write(rows(1))
    with pytest.raises(InputError, match="a folder of its own"):
        second.write(row(rows=1))
    assert stored(tmp_path) == [1]


def test_a_column_that_this_tilepick_does_not_know_is_kept(tmp_path):
    part = run(tmp_path, 1)
    pq.write_table(pq.read_table(part).append_column("watts", pa.array([300])), part)
    run(tmp_path, 2)
    assert comparable(read_from_outside(tmp_path))["watts"].tolist() == [300, None]


def test_a_damaged_part_is_kept_and_hides_behind_the_new_columns(old):
    first = min(old.iterdir())
    first.write_bytes(content := first.read_bytes()[:-20])
    with pytest.warns(TilepickWarning, match="set aside"):
        list_parts(old)
    run(old, 500)
    assert len(read_from_outside(old)) == 9
    assert unwrap((old / f"_damaged-{first.name}").read_bytes())[0] == content


def test_a_part_that_grows_while_it_is_migrated_keeps_its_new_rows(tmp_path, monkeypatch):
    earlier, later = Writer(tmp_path, NORM, H100), Writer(tmp_path, GROWN, H100)
    earlier.write(row(rows=1))

    def locked_after_a_write(folder):
        monkeypatch.undo()
        earlier.write(row(rows=2))
        return disk.locked(folder)

    monkeypatch.setattr(migration, "locked", locked_after_a_write)
    later.write(row(rows=3, width=8, kind="layer"))
    assert sorted(read_from_outside(tmp_path)["rows"]) == [1, 2, 3]


def test_a_busy_folder_is_migrated_by_a_later_write(old, monkeypatch):
    monkeypatch.setattr(disk, "_PATIENCE_SECONDS", 0.01)
    writer, files = Writer(old, GEMM, H100), contents(old)
    with disk.locked(old):
        writer.write(rows(500))
    assert files.items() < contents(old).items()
    writer.write(rows(501))
    assert len(read_from_outside(old)["epilogue"].dropna()) == 26


def test_a_file_system_without_locks_is_migrated_too(old, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    run(old, 500)
    assert len(read_from_outside(old)["epilogue"].dropna()) == 25


def test_a_disk_that_fills_halfway_changes_no_part(old, monkeypatch):
    files, syncs = contents(old), count()

    def full_at_the_second(_):
        if next(syncs):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_at_the_second)
    with pytest.raises(TilepickError, match="stored rows are intact"):
        run(old, 500)
    assert contents(old) == files


def test_a_kill_before_each_step(old, tmp_path):
    context, before = multiprocessing.get_context("forkserver"), whole(old)
    context.set_forkserver_preload(["tilepick.datagen.store.folder", "pyarrow.pandas_compat", "pytest"])
    halfway = 0
    for step in count():
        folder = shutil.copytree(old, tmp_path / str(step) / "data")
        process = context.Process(target=die_at_step, args=(folder, step))
        process.start()
        process.join()
        columns = [pq.read_schema(path).names for path in sorted(folder.glob("*.parquet"))]
        halfway += columns[0] != columns[-1]
        assert set(columns[-1]) <= set(columns[0])
        found = whole(folder)
        assert found[:24].equals(before) and list(found["m"][24:]) in ([], [101], [101, 102])
        assert len(read_from_outside(folder)) == len(found) and list(folder.parent.iterdir()) == [folder]
        if process.exitcode != -signal.SIGKILL:
            break
    assert process.exitcode == 0 and halfway


def test_without_unnamed_files_polars_finds_no_temporary_one(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "O_TMPFILE")
    part = run(tmp_path / "data", 1)
    with disk.staged(part, part.read_bytes()):
        assert [path.name for path in part.parent.iterdir() if path.stat().st_size] == [part.name]
