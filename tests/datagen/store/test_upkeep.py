"""A data folder that is shared, compacted, damaged or on a full disk."""

import errno
import fcntl
import os
import random
import resource
import warnings
from contextlib import contextmanager

import pyarrow.parquet as pq
import pytest

from support import cli
from support.store import GEMM, H100, rows, run, seen_from_outside, stored
from tilepick import TilepickError, TilepickWarning
from tilepick.datagen.store import compaction as _compaction
from tilepick.datagen.store import damage as _damage
from tilepick.datagen.store import disk as _disk
from tilepick.datagen.store.folder import Writer, list_parts, read_parts
from tilepick.datagen.store.load import load_dataset
from tilepick.datagen.store.parts import DamageError, open_part, read_part, unwrap
from tilepick.devices.presets import PRESETS

pytestmark = pytest.mark.filterwarnings("error::tilepick.TilepickWarning")


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(_damage, "_SETTLE_SECONDS", 0)
    monkeypatch.setattr(_disk, "_PATIENCE_SECONDS", 0.05)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def eight_runs(folder):
    return [run(folder, m) for m in range(1, 9)]


@contextmanager
def no_room():
    """The system itself refuses each write, part of the way through."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("unnamed_files", [True, False])
def test_a_full_disk_changes_nothing_and_the_write_can_be_repeated(tmp_path, monkeypatch, unnamed_files):
    if not unnamed_files:
        monkeypatch.delattr(os, "O_TMPFILE")
    writer = Writer(tmp_path, GEMM, H100)
    writer.write(rows(20))
    for m in range(1, 8):
        run(tmp_path, m)
    before = contents(tmp_path)
    with no_room():
        Writer(tmp_path, GEMM, H100)  # would compact
        with pytest.raises(TilepickError, match=r"cannot write to .*File too large.*stored rows are intact"):
            writer.write(rows(21))
    assert contents(tmp_path) == before
    writer.write(rows(21))
    assert seen_from_outside(tmp_path) == [*range(1, 8), 20, 21]


def test_rows_given_again_after_an_interrupt_are_stored_once(tmp_path):
    writer = Writer(tmp_path, GEMM, H100)
    for sizes in ([1, 2], [1, 2], [1, 2, 3]):
        writer.write(rows(*sizes))
    assert stored(tmp_path) == [1, 2, 3]


def test_a_pair_that_two_runs_measure_at_once_is_stored_once(tmp_path):
    run(tmp_path, 1)
    first, second = Writer(tmp_path, GEMM, H100), Writer(tmp_path, GEMM, H100)
    first.write(rows(2, 3) + rows(4, suspect="drift") + rows(5, cache="warm"))
    second.write(rows(1, 3, 4, 5, 6))
    first.write(rows(6, 7))
    assert stored(tmp_path) == [1, 1, 2, 3, 4, 4, 5, 5, 6, 7]


def test_small_parts_are_merged_with_their_own_kind(tmp_path):
    Writer(tmp_path, GEMM, PRESETS["mi100"]).write(rows(9))
    eight_runs(tmp_path)
    before = load_dataset(tmp_path, "h100")
    Writer(tmp_path, GEMM, H100)
    assert [part.rows for part in list_parts(tmp_path)] == [1, 8]
    after = load_dataset(tmp_path, "h100")
    assert (after.problems, after.provenance) == (before.problems, before.provenance)


def test_merged_parts_are_no_larger_than_they_need_be(tmp_path, monkeypatch):
    eight_runs(tmp_path)
    monkeypatch.setattr(_compaction, "PART_ROWS", 3)
    Writer(tmp_path, GEMM, H100)
    assert [part.rows for part in list_parts(tmp_path)] == [3, 3, 2]


def test_a_run_and_a_reader_go_on_after_their_parts_are_merged(tmp_path):
    writer = Writer(tmp_path, GEMM, H100)
    writer.write(rows(20))
    for m in range(1, 8):
        run(tmp_path, m)
    listed = list_parts(tmp_path)
    Writer(tmp_path, GEMM, H100)
    assert len(list_parts(tmp_path)) == 1
    writer.write(rows(21))
    assert sorted(read_parts(listed)["m"]) == seen_from_outside(tmp_path) == [*range(1, 8), 20, 21]


def test_a_part_that_nfs_reports_as_replaced_is_read_again(tmp_path, monkeypatch):
    run(tmp_path, 1)

    def stale_once(*_):
        monkeypatch.undo()
        raise OSError(errno.ESTALE, "Stale file handle")

    for step in ("open_part", "read_part"):
        monkeypatch.setattr(f"tilepick.datagen.store.folder.{step}", stale_once)
        assert stored(tmp_path) == [1]


def test_a_stopped_process_that_holds_the_lock_stops_no_other(tmp_path):
    eight_runs(tmp_path)
    with _disk.locked(tmp_path):
        writer = Writer(tmp_path, GEMM, H100)
        writer.write(rows(9))
        writer.write(rows(10))
        assert stored(tmp_path) == list(range(1, 11))
    assert len(list_parts(tmp_path)) == 10


def test_without_locks_nothing_is_merged(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    eight_runs(tmp_path)
    monkeypatch.setattr(fcntl, "flock", unsupported)
    writer = Writer(tmp_path, GEMM, H100)
    writer.write(rows(9))
    writer.write(rows(10))
    assert [part.rows for part in list_parts(tmp_path)] == [1] * 8 + [2]


@pytest.mark.parametrize(
    ("mount", "parts"),
    [
        ("nfs4 host:/data rw,vers=4.2,local_lock=none", 1),
        ("lustre host@tcp:/data rw,flock", 1),
        ("nfs host:/data rw,vers=3,nolock,local_lock=all", 8),
        ("lustre host@tcp:/data rw,localflock", 8),
        ("fuse.sshfs host:/data rw,user_id=0", 8),
    ],
)
def test_nothing_is_merged_under_a_lock_that_other_hosts_do_not_see(tmp_path, monkeypatch, mount, parts):
    eight_runs(tmp_path / "data")
    device, mounts = tmp_path.stat().st_dev, tmp_path / "mountinfo"
    own = f"36 35 {os.major(device)}:{os.minor(device)} / /data rw,relatime shared:1 - {mount}"
    mounts.write_text(f"35 1 999:1 / /other rw - nfs host:/other rw,nolock\n{own}\n")
    monkeypatch.setattr(_disk, "_MOUNTS", mounts)
    Writer(tmp_path / "data", GEMM, H100)
    assert len(list_parts(tmp_path / "data")) == parts


def test_a_temporary_file_left_by_a_kill_is_removed(tmp_path):
    run(tmp_path, 1)
    (tmp_path / ".1234.partial").write_bytes(b"PAR1 and no more")
    assert stored(tmp_path) == seen_from_outside(tmp_path) == [1]


def with_a_time_changed(path):
    column = pq.read_metadata(path).row_group(0).column(pq.read_schema(path).names.index("time_us"))
    content = bytearray(path.read_bytes())
    content[column.data_page_offset - 1] ^= 1
    return bytes(content)


@pytest.mark.parametrize(
    "spoilt",
    [
        lambda path: path.read_bytes()[:-20],
        lambda path: b"",
        lambda path: path.read_bytes().replace(b"h100", b"h101"),
        with_a_time_changed,
    ],
    ids=["cut short", "empty", "header", "one bit"],
)
def test_a_damaged_part_is_named_and_kept_aside(tmp_path, spoilt):
    run(tmp_path, 1)
    part = run(tmp_path, 2)
    part.write_bytes(content := spoilt(part))
    with pytest.warns(TilepickWarning, match=f"{part.name} is damaged.*set aside as _damaged-{part.name}"):
        assert stored(tmp_path) == [1]
    assert stored(tmp_path) == seen_from_outside(tmp_path) == [1]
    assert unwrap((tmp_path / f"_damaged-{part.name}").read_bytes())[0] == content


def test_no_changed_byte_changes_a_row_in_silence(tmp_path):
    rng, part = random.Random(0), run(tmp_path / "whole", 1, 2, 3, time_us=2.5, cache="cold")
    whole = read_parts(list_parts(part.parent)).astype(object)
    for trial in range(60):
        content, folder = bytearray(part.read_bytes()), tmp_path / str(trial)
        content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
        folder.mkdir()
        (folder / part.name).write_bytes(content)
        with warnings.catch_warnings(record=True, action="always") as said:
            parts = list_parts(folder)
            frame = read_parts(parts) if parts else None
        assert "is damaged" in str(said[0].message) if said else frame.astype(object).equals(whole)


def test_a_changed_bit_in_any_pages_header_is_damage(tmp_path):
    part = run(tmp_path, 1, 2, 3, time_us=2.5)
    listed, whole, group = open_part(part), part.read_bytes(), pq.read_metadata(part).row_group(0)
    for start in (group.column(index).data_page_offset for index in range(group.num_columns)):
        for place in range(start, start + 20):
            content = whole[:place] + bytes([whole[place] ^ 2]) + whole[place + 1 :]
            with pytest.raises(DamageError):
                read_part(listed._replace(content=content))


def test_the_only_part_may_be_damaged_in_a_columns_type(tmp_path):
    part = run(tmp_path, 1, 2)
    table = pq.read_table(part)
    pq.write_table(table.set_column(table.column_names.index("reason"), "reason", table["m"]), part)
    with pytest.warns(TilepickWarning, match="is damaged"):
        assert read_parts(list_parts(tmp_path)).empty


def test_a_folder_that_cannot_be_changed_is_still_read(tmp_path, monkeypatch):
    run(tmp_path, 1)
    run(tmp_path, 2).write_bytes(b"PAR1")
    before, real = contents(tmp_path), os.open

    def read_only(path, flags, *rest):
        if flags & (os.O_WRONLY | os.O_RDWR):
            raise OSError(errno.EROFS, "Read-only file system")
        return real(path, flags, *rest)

    monkeypatch.setattr(os, "open", read_only)
    with pytest.warns(TilepickWarning, match="is damaged.*left in place"):
        assert len(load_dataset(tmp_path)) == 1
    assert contents(tmp_path) == before


def test_a_part_that_is_still_being_copied_in_is_left_alone(tmp_path, monkeypatch):
    run(tmp_path, 1)
    part = run(tmp_path, 2)
    whole = part.read_bytes()
    part.write_bytes(whole[:100])
    monkeypatch.setattr(_damage.time, "sleep", lambda _: part.write_bytes(whole[:200]))
    with pytest.warns(TilepickWarning, match="left in place"):
        stored(tmp_path)
    assert part.exists()


def test_datagen_measures_the_pairs_of_a_damaged_part_again(tmp_path):
    (tmp_path / "shapes.csv").write_text("m,n,k\n1,8,8\n2,8,8\n")
    places = "--data", tmp_path / "data", "--shapes", tmp_path / "shapes.csv"
    arguments = "datagen", "--backend", "cpu", "--max-kernels", 1, "--jobs", 1, *places
    cli.result(*arguments)
    (part,) = (tmp_path / "data").glob("*.parquet")
    part.write_bytes(with_a_time_changed(part))
    with warnings.catch_warnings(action="default"):
        outcome = cli.run(*arguments)
    assert outcome.code == 0 and f"warning: {part} is damaged" in outcome.err
    assert seen_from_outside(tmp_path / "data") == [1, 2]
