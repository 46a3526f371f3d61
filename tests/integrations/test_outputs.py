"""No output destroys what tilepick did not write."""

import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import cli
from support.store import run, seen_from_outside
from tilepick import InputError, TilepickWarning
from tilepick.integrations.outputs import update_output, write_output

pytestmark = pytest.mark.usefixtures("own_home")


def test_a_file_is_replaced_only_for_the_subject_that_it_was_written_for(tmp_path):
    out = tmp_path / "new" / "table.json"
    write_output(out, "first", "one layer")
    write_output(out, "second", "one layer")
    with pytest.raises(InputError, match="did not write for another layer"):
        write_output(out, "third", "another layer")
    assert out.read_text() == "second" and list(out.parent.iterdir()) == [out]


def test_each_edited_version_is_kept(tmp_path):
    out = tmp_path / "picks.h"
    for version in ("signed 1", "signed 2"):
        out.write_text(version)
        with pytest.warns(TilepickWarning, match="is kept as"):
            write_output(out, "signed anew", signature="signed")
    kept = [path.read_text() for path in sorted(tmp_path.glob("picks.h*"))]
    assert kept == ["signed anew", "signed 1", "signed 2"]


def test_an_empty_file_a_link_and_a_pipe_stay_what_they_are(tmp_path):
    target, link, pipe = tmp_path / "target", tmp_path / "link", tmp_path / "pipe"
    target.touch(0o600)
    link.symlink_to(target)
    write_output(link, "text")
    assert link.is_symlink() and target.read_text() == "text"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    os.mkfifo(pipe)
    with ThreadPoolExecutor() as threads:
        read = threads.submit(pipe.read_text)
        write_output(pipe, "text")
        assert read.result(10) == "text" and pipe.is_fifo()


def test_updates_at_once_each_keep_the_others(tmp_path):
    def add(line):
        update_output(tmp_path / "table.csv", lambda old: time.sleep(0.01) or old + line)

    lines = [b"%d\n" % number for number in range(6)]
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(add, lines))
    assert sorted((tmp_path / "table.csv").read_bytes().splitlines(keepends=True)) == lines


def test_an_update_keeps_a_copy_only_if_it_may_drop_anothers_line(tmp_path):
    own, shared = tmp_path / "own.csv", tmp_path / "shared.csv"
    for content in (b"first\n", b"second\n"):
        update_output(own, lambda _, content=content: content)
    shared.write_bytes(b"pinned\r\n")
    update_output(shared, lambda _: b"pinned\npredicted\n")
    assert not list(tmp_path.glob("*~"))
    with pytest.warns(TilepickWarning, match="dropped or changed"):
        update_output(shared, lambda _: b"predicted\n")
    assert [copy.read_bytes() for copy in tmp_path.glob("*~")] == [b"pinned\npredicted\n"]


@pytest.fixture(params=["c", "python", "csv", "ck-results", "ck-build-results", "report"])
def command(request, trained):
    model, data = ("--model", trained.model), ("--data", trained.data)
    if request.param == "report":
        return "report", *model, *data
    options = {"csv": (*model, "--shapes", "edge:3"), "ck-results": data, "ck-build-results": data}
    return "export", "--format", request.param, *options.get(request.param, model)


def test_a_command_replaces_its_own_file_and_no_other(command, tmp_path, monkeypatch):
    out = tmp_path / "outputs" / "file"
    assert [cli.run(*command, "--out", out).code for _ in range(2)] == [0, 0]
    assert list(out.parent.iterdir()) == [out]

    monkeypatch.setenv("TILEPICK_HOME", str(tmp_path / "another machine"))
    out.write_bytes(edited := out.read_bytes()[:-2] + b" " + out.read_bytes()[-2:])
    assert cli.run(*command, "--out", out).code == 0
    assert out.with_name("file.~1~").read_bytes() == edited != out.read_bytes()

    out.write_text("m,n,k\n1,2,3\n")
    outcome = cli.run(*command, "--out", out)
    assert outcome.code == 2 and "did not write" in outcome.err and out.read_text() == "m,n,k\n1,2,3\n"


def test_nothing_is_put_in_a_data_folder(tmp_path):
    run(tmp_path / "data", 1)
    with pytest.raises(InputError, match="inside a data folder"):
        write_output(tmp_path / "data" / "exports" / "picks.h", "text")
    assert seen_from_outside(tmp_path / "data") == [1]
