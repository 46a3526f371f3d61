"""A program that is edited or broken between runs: what is measured, trained on, served and reported."""

import json
from contextlib import chdir

import pytest

import tilepick
from support import cli
from tilepick.datagen.store.load import load_dataset
from tilepick.ops.file_op import FileOp
from tilepick.ops.lookup import open_op
from tilepick.ops.version import edited_file, remember_measured, version_of

PROGRAM = """#include <stdio.h>
#include "cost.h"
int main(void) { return printf("took %d us\\n", COST) < 0 || FAILS; }
"""
TOML = """name = "toy"
device = "cpu"
sizes = ["n"]
build = "cc -DB={B} toy.c -o {binary}"
run = "{binary} {n}"
time_us = "took ([0-9]+) us"
config.B = [1, 2]
"""


class Project:
    def __init__(self, folder):
        self.folder, self.data, self.model = folder, folder / "data", folder / "model"
        (folder / "toy.c").write_text(PROGRAM)
        (folder / "toy.toml").write_text(TOML)
        self.edit("B")

    def edit(self, cost, fails=0):
        (self.folder / "cost.h").write_text(f"#define COST ({cost})\n#define FAILS ({fails})\n")

    def run(self, *arguments):
        path = str(self.folder / "toy.toml")
        # As in a new process, the sources and the model are read anew.
        open_op(path).version = ""
        tilepick.reset()
        with chdir(self.folder):
            return cli.run(*arguments, "--op", path, "--json")

    def measure(self, *sizes, command=("datagen",)):
        (self.folder / "shapes.csv").write_text("\n".join(map(str, ("n", *sizes))))
        return self.run(*command, "--data", "data", "--shapes", "shapes.csv")

    def picks(self, *sizes):
        cli.result("train", "--data", self.data, "--out", self.model, "--no-score")
        picks = (tilepick.select("toy", n=n, model=self.model) for n in sizes)
        return [(pick.name, pick.source) for pick in picks]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.filterwarnings("ignore:.*another version")
def test_only_the_version_that_was_measured_last_is_trained_on(project):
    project.measure(8, 16, 32)
    assert project.picks(16) == [("B=1", "measured")]
    project.edit("10 - B")
    stale = json.loads(project.run("select", "--model", "model", "16").out)
    assert stale["source"] == "model"
    tilepick.reset()
    with pytest.warns(tilepick.TilepickWarning, match="toy.toml has changed"):
        assert project.picks(16) == [("B=1", "model")]
    project.measure(64)
    assert project.picks(16, 64) == [("B=2", "model"), ("B=2", "measured")]
    # Its first rows are current again, and a run makes them count although they are all stored.
    project.edit("B")
    project.measure(8, 16, 32)
    assert sorted(load_dataset(project.data).time_us) == [1, 1, 1, 2, 2, 2]


def test_a_rule_that_is_added_later_binds_picks(project):
    project.measure(8, 16)
    project.picks()
    (project.folder / "toy.toml").write_text(TOML + 'rules = ["n <= 8 * B"]')
    assert json.loads(project.run("select", "--model", "model", "16").out)["kernel"] == "B=2"
    project.measure(8, 16)
    assert project.picks(8, 16) == [("B=1", "measured"), ("B=2", "measured")]


@pytest.mark.parametrize(("cost", "fails", "status"), [("nonsense", 0, "build_failed"), ("B", 1, "crashed")])
def test_a_run_in_which_nothing_works_fails_every_time(project, cost, fails, status):
    project.edit(cost, fails)
    first, again = project.measure(8, 16), project.measure(8, 16)
    assert (first.code, again.code) == (1, 1)
    assert status in json.loads(first.out)["failure"]


def test_one_that_works_in_part_does_not_but_a_night_on_which_nothing_works_does(project):
    project.edit("B", "B == 2")
    assert [project.measure(8).code for _ in range(2)] == [0, 0]
    project.edit("B", 1)
    assert project.measure(16, command=("nightly", "--out", "models")).code == 2
    summary = json.loads((project.folder / "models/summary.json").read_text())
    assert summary["outcome"] == "failed" and "crashed" in summary["reason"]


def test_a_python_files_edit_is_seen_without_running_it(tmp_path):
    path = tmp_path / "op.py"
    path.write_text("raise SystemExit\nSTEP = 1\n")
    op = FileOp("toy", ["n"], config={"B": [1]})
    op.file = path
    remember_measured(op, version := version_of(path, []))
    found = []
    for text in ("raise SystemExit\nSTEP = 1  # a remark\n", "raise SystemExit\nSTEP = 2\n", "STEP ="):
        path.write_text(text)
        found.append(edited_file(None, version))
    path.unlink()
    assert [*found, edited_file(None, version)] == [None, path, path, None]


@pytest.mark.filterwarnings("ignore:.*no longer in the pool")
def test_a_configuration_that_left_the_file_is_not_picked(project):
    project.measure(8, 16)
    project.picks()
    (project.folder / "toy.toml").write_text(TOML.replace("[1, 2]", "[2, 3]"))
    assert json.loads(project.run("select", "--model", "model", "16").out)["kernel"] == "B=2"
    project.measure(8, 16)
    assert project.picks(16, 12) == [("B=2", "measured"), ("B=2", "model")]
    (project.folder / "toy.toml").write_text(TOML)
    project.measure(8)
    assert project.picks(16) == [("B=1", "measured")]


@pytest.mark.filterwarnings("ignore:.*another version", "ignore:.*has changed since")
def test_a_night_replaces_the_model_of_an_earlier_version(project):
    night = "nightly", "--out", "models", "--min-problems", "1"
    for cost, winner in (("B", "B=1"), ("10 - B", "B=2")):
        project.edit(cost)
        assert project.measure(*range(8, 56, 8), command=night).code == 0
        summary = json.loads((project.folder / "models/summary.json").read_text())
        assert summary["outcome"] == "promoted"
        assert tilepick.select("toy", n=20, model=summary["current"]).name == winner


def test_tune_fails_and_installs_nothing_if_nothing_works(project):
    project.edit("B", 1)
    (project.folder / "shapes.csv").write_text("n\n8\n16\n")
    for _ in range(2):
        outcome = project.run("tune", "--shapes", "shapes.csv", "--out", "tuned", "--budget", "20s")
        assert outcome.code == 2 and "no kernel" in outcome.err
    assert not list(project.folder.glob("tuned/model*"))
