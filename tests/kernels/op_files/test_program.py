"""A TOML op file runs the user's own commands."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

import tilepick
from support import cli
from tilepick.kernels.op_files.program_runner import ProgramRunner
from tilepick.kernels.op_files.version import source_version
from tilepick.kernels.runner import Timing
from tilepick.kernels.workers.supervised import Limits
from tilepick.ops.lookup import open_op

EXAMPLES = Path(__file__).parents[3] / "examples"
SCRIPT = """#!/bin/sh
case $1 in
  exits) echo out of luck; exit 3;;
  aborts) kill -ABRT $$;;
  hangs) sleep 600;;
  mute) exit 0;;
  zero) echo took 0 us; exit 0;;
  refuses) echo cannot run;  exit 1;;
  differs) echo mismatch at 7 >&2;;
  flaky) echo >> runs; [ $(($(wc -l < runs) % 4)) = 0 ] && echo mismatch at 7;;
  buries) echo mismatch at 7; head -c 2000000 /dev/zero;;
  floods) echo took 1 us; head -c 68000000 /dev/zero; echo mismatch at 7;;
  *) printf '%s\\n' "$1" >> seen;;
esac
echo took $2 us
"""
KEYS = {
    "name": "echo",
    "sizes": ["n"],
    "run": "./script {HOW} {n}",
    "time_us": "took ([0-9.]+) us",
    "config.HOW": ["well"],
}


def written(folder, **changes):
    (folder / "script").write_text(SCRIPT)
    (folder / "script").chmod(0o755)
    lines = [f"{key} = {json.dumps(value)}" for key, value in (KEYS | changes).items() if value is not None]
    (folder / "op.toml").write_text("\n".join(lines))
    return folder / "op.toml"


def outcomes(path, variant=()):
    op = open_op(str(path))
    with closing(ProgramRunner(op, True, Limits(), None)) as runner:
        builds = runner.build(runner.pool(variant), 2)
        built = [build.kernel for build in builds if build.status == "ok"]
        results = runner.measure(op.make([5], variant), built, Timing())
    return {b.kernel.name: b for b in builds} | {result.kernel: result for result in results}


def test_each_failure_has_its_name(tmp_path):
    wanted = {
        "well": "ok",
        "hangs": "timeout",
        "refuses": "unsupported",
        "differs": "wrong",
        "buries": "wrong",
    }
    wanted |= dict.fromkeys(("exits", "aborts", "mute", "zero", "floods"), "crashed")
    named = {"failures.unsupported": "cannot run", "failures.wrong": "mismatch.*", "config.HOW": list(wanted)}
    results = {name[4:]: r for name, r in outcomes(written(tmp_path, timeout=2, **named)).items()}
    assert {name: result.status for name, result in results.items()} == wanted
    assert results["well"].samples_us == (5, 5, 5)
    assert results["exits"].reason == "it exited with status 3 (out of luck)"
    assert "SIGABRT" in results["aborts"].reason and "mismatch at 7" in results["differs"].reason


def test_a_field_that_the_program_is_not_told_may_have_just_one_value(tmp_path):
    for sizes in ({}, {"sizes": None, "sizes.n": [5, 6]}, {"sizes": None, "sizes.n": [7]}):
        with pytest.raises(tilepick.InputError, match="not told n"):
            outcomes(written(tmp_path, run="./script {HOW} 7", **sizes))
    path = written(tmp_path, run="./script {HOW} 5", sizes=None, **{"sizes.n": [5], "variants.dtype": "bf16"})
    assert outcomes(path, ("bf16",))["HOW=well"].time_us == 5
    with pytest.raises(tilepick.InputError, match="not told dtype"):
        outcomes(path, ("fp8",))


def test_values_stay_text_and_meet_no_shell(tmp_path):
    values = ["a b", "x; touch made", "$(touch made)", "'", "*", "{n}", "007"]
    results = outcomes(written(tmp_path, **{"config.HOW": values}))
    assert [result.status for result in results.values()] == ["ok"] * len(values)
    assert set((tmp_path / "seen").read_text().splitlines()) == set(values)
    assert not (tmp_path / "made").exists()


def test_a_build_is_for_its_variant_and_is_redone_when_its_source_changes(tmp_path):
    (tmp_path / "main.c").write_text('#include <stdio.h>\nint main() { printf("took %d us", A * kind); }')
    keys = {
        "build": "cc -DA={A} -Dkind={kind} main.c -o {binary}",
        "run": "{binary} {n}",
        "variants.kind": "1",
    }
    path = written(tmp_path, **keys, **{"config.HOW": None, "config.A": [3, "oops"]})
    results = outcomes(path, ("1",)) | outcomes(path, ("2",))
    assert (results["A=3,kind=1"].time_us, results["A=3,kind=2"].time_us) == (3, 6)
    assert results["A=oops,kind=1"].status == "build_failed" and "oops" in results["A=oops,kind=1"].reason
    before = source_version(open_op(str(path)))
    (tmp_path / "main.c").write_text('#include <stdio.h>\nint main() { puts("took 9 us"); }')
    path.write_text(path.read_text() + "\n")
    assert source_version(open_op(str(path))) != before
    assert outcomes(path, ("1",))["A=3,kind=1"].time_us == 9


@pytest.mark.parametrize("source", ["{HOW}.c", "FOLDER/well.c"])
def test_a_source_counts_however_a_command_names_it(tmp_path, source):
    build = f"cc -D{{HOW}} {source.replace('FOLDER', str(tmp_path))} -o {{binary}}"
    path = written(tmp_path, build=build, run="{binary}")

    def version_with(name, text):
        (tmp_path / name).write_text(text)
        path.write_text(path.read_text() + "\n")
        return source_version(open_op(str(path)))

    assert version_with("well.c", "1") == version_with("notes.txt", "") != version_with("well.c", "2")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"run": None}, "run: it is missing"),
        ({"time": "x"}, "time: there is no such key"),
        ({"run": "./script {HOW} {m}"}, "run: {m} has no value; choose from"),
        ({"run": "./script {n}"}, "config HOW: no command uses it"),
        ({"run": "./script {HOW} | tail"}, "run: no shell runs it"),
        ({"run": "./script '{HOW}"}, "close its quotes"),
        ({"run": "./missing {HOW} {n}"}, "run: it cannot be started"),
        ({"run": "./script", "build": "make HOW={HOW}"}, "build: configurations would overwrite each other"),
        ({"run": "{binary} {n}", "build": "cc -D{HOW} -DN={n} -o {binary}"}, "build: {n} has no value"),
        ({"time_us": "took [0-9]+"}, "time_us: put the number in one group"),
        ({"time_us": "took ("}, "time_us: it is not a regular expression"),
        ({"time_us": "([0-9]+) ms"}, "time_us: it printed no positive time that time_us matches (took 5 us)"),
        ({"timeout": "1m"}, "timeout: it is '1m'"),
        ({"failures.slow": "x"}, "failures slow: choose from"),
        ({"config.HOW": "well"}, "config HOW: give a list"),
        ({"sizes": "n"}, "sizes: it is 'n'"),
        ({"sizes": None, "sizes.n.to": 9}, "n: give a range"),
        ({"run": "./script {HOW} {cache}", "config.cache": [0, 1]}, "cache: that name stands for"),
        ({"files": ["gone.h"]}, "files: "),
        ({"files": [3]}, "files: give a list of paths"),
        ({"config.rules": ["n > 1"]}, "rules: it is under [config]"),
        ({"run": "./script {HOW} ${n}"}, "the $ would stay; write {n}"),
        ({"run": "THREADS=1 ./script {HOW} {n}"}, "write env THREADS=1"),
        ({"failures.wrong": ""}, "failures wrong: it is empty"),
        ({"run": "./script {HOW} {n}.25", "time_us": "([0-9]+) us"}, "it takes 25 out of 5.25"),
        ({"run": "./script {HOW} {n}e+03", "time_us": "took ([0-9.]+)"}, "it takes 5 out of 5e+03"),
    ],
)
def test_a_mistake_names_the_file_and_the_field(tmp_path, changes, cause):
    line = cli.refusal("bench", "--op", written(tmp_path, **changes), 5)
    assert str(tmp_path / "op.toml") in line and cause in line


def test_the_example_goes_from_datagen_to_a_promoted_model(tmp_path, own_home):
    for name in ("blur.toml", "blur.c"):
        shutil.copy(EXAMPLES / name, tmp_path)
    op, data, model = tmp_path / "blur.toml", tmp_path / "data", tmp_path / "out" / "current"
    op.write_text(op.read_text().replace("to = 1024", "to = 64"))
    night = (
        "nightly",
        "--op",
        op,
        "--data",
        data,
        "--out",
        tmp_path / "out",
        "--min-problems",
        2,
        "--seed",
        0,
    )
    summary = cli.result(*night, "--shapes", "wide:30", "--new", 20, "--guided")
    assert summary["outcome"] == "promoted" and set(summary["datagen"]["statuses"]) == {"ok", "unsupported"}
    assert tilepick.select("blur", model=model, rows=33, width=16 * 9).config["BLOCK"] == 8
    live = cli.result("evaluate", "--model", model, "--live", "--op", op, "--problems", 5)
    ours = next(iter(live["methods"].values()))
    assert (ours["problems"], ours["failed"]) == (5, 0)
    # A configuration that leaves the file leaves the next model.
    op.write_text(op.read_text().replace("ROWS = [1, 16]", "ROWS = [16]"))
    summary = cli.result(*night[:-1], 1, "--shapes", "wide:1", "--new", 10, "--tolerance", 1)
    assert summary["outcome"] == "promoted" and all("ROWS=1" in name for name in summary["retired"])
    top = cli.result("select", "--model", model, 33, 1024, "--top", 9)["top"]
    assert all(entry["kernel"].endswith("ROWS=16") for entry in top)


def test_a_program_that_is_wrong_on_every_fourth_run_is_caught(tmp_path):
    results = outcomes(written(tmp_path, **{"config.HOW": ["well", "flaky"], "failures.wrong": "mismatch"}))
    assert (results["HOW=well"].status, results["HOW=flaky"].status) == ("ok", "wrong")
