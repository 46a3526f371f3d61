"""A column that may be a verdict is understood, or the import stops and names it."""

import pytest

from support.cli import refusal
from tilepick.datagen.store.load import load_dataset


def table(column, first, second):
    return f"kernel,m,n,k,us,{column}\nsteady,8,8,8,20,{first}\nquick,8,8,8,10,{second}\n"


@pytest.mark.parametrize(
    ("column", "good", "bad", "status"),
    [
        ("correct", "True", "False", "wrong"),
        ("isCorrect", "1", "0", "wrong"),
        ("Passed", "yes", "no", "wrong"),
        ("numerics_ok", "1.0", "0.0", "wrong"),
        ("allclose", "", "FALSE", "wrong"),
        ("valid", "true", "false", "wrong"),
        ("supported", "true", "false", "unsupported"),
        ("error", "", "mismatch", "wrong"),
        ("error", "None", "values differ at 12", "wrong"),
        ("error_msg", "no error", "CUDA illegal memory access", "crashed"),
        ("failed", "0", "1", "wrong"),
        ("has_nan", "False", "True", "wrong"),
        ("num_mismatches", "0", "312", "wrong"),
        ("exit_code", "0", "139", "wrong"),
        ("oom", "no", "yes", "unsupported"),
        ("Disposition", "not_verified", "incorrect", "wrong"),
        ("Result", "PASS", "FAIL", "wrong"),
        ("check", "skipped", "\u2717", "wrong"),
        ("status", "done", "Timed out", "timeout"),
        ("status", "OK.", "compile error", "build_failed"),
        ("vs_torch", "ok", "MISMATCH", "wrong"),
        ("state", "GOOD", "BAD", "wrong"),
        ("max_abs_err", "0.01", "inf", "wrong"),
        ("n_bad", "0", "17", "wrong"),
        ("state", "done", "diverged", "wrong"),
        ("qa", "\u2713", "\u2717", "wrong"),
    ],
)
def test_a_verdict_is_understood(imported, column, good, bad, status):
    stored = imported(table(column, good, bad), "status time_us traits")[1]
    assert stored == [["ok", 20, None], [status, None, None]]


@pytest.mark.parametrize(
    ("column", "good", "doubtful"),
    [
        ("status", "ok", "flaky"),
        ("status", "1", "0"),
        ("correct", "", "FALSCH"),
        ("result", "ok", "passed with errors"),
        ("same_values_ok", "True", "False"),
        ("verify", "1", "0"),
        ("notes", "fine", "wrong in the last row"),
        ("max_abs_diff", "0.001", "37.5"),
        ("rel_err", "0.001", "nan"),
        ("rel_err", "0.04", "0.3"),
        ("qa", "OK", "redo"),
        ("remark", "", "results differ from the reference"),
        ("same", "True", "False"),
        ("works", "yes", "no"),
        ("cos_sim", "0.9999", "0.31"),
    ],
)
def test_what_may_be_a_verdict_stops_the_import(command, imported, column, good, doubtful):
    said = refusal(*command(table(column, good, doubtful)))
    assert f"line 3: {column} is '{doubtful}'" in said and f"--ignore {column}" in said
    assert imported(table(column, good, doubtful), "status", "--ignore", column)[1] == [["ok"], ["ok"]]


@pytest.mark.parametrize(
    ("column", "first", "second"),
    [
        ("pass", "fwd", "bwd"),
        ("two_pass", "0", "1"),
        ("verify", "0", "0"),
        ("status", "0", "0"),
        ("timeout", "60", "60"),
        ("padding", "same", "valid"),
        ("std_err", "0.001", "3.5"),
        ("max_abs_err", "0.25", "0.5"),
        ("max_abs_err,correct", "0,True", "0.5,True"),
    ],
)
def test_other_columns_fail_no_row(imported, column, first, second):
    assert imported(table(column, first, second), "status")[1] == [["ok"], ["ok"]]


@pytest.mark.parametrize("large", [37, "nan"])
def test_the_user_may_say_how_large_an_error_is_right(imported, large):
    assert imported(table("max_err", 0.2, large), "status", "--max-error", "0.5")[1] == [["ok"], ["wrong"]]


def test_an_error_over_the_tables_own_tolerance_stops_the_import(command):
    assert "line 3: max_err" in refusal(*command(table("max_err,tol", "0.0001,0.001", "0.002,0.001")))


def test_ignoring_a_status_keeps_its_failures(imported):
    assert imported(table("status", "flaky", "wrong"), "status", "--ignore", "status")[1] == [
        ["ok"],
        ["wrong"],
    ]


def counted(folder):
    return sorted(row.kernel.name for row in load_dataset(folder).rows() if row.time_us and row.time_us > 0)


@pytest.mark.parametrize(
    "timing", [("pad", 1, 1), ("cache", "warm", "warm"), ("timing_method", "network", "")]
)
def test_a_later_table_may_mark_a_stored_pair_wrong_for_good(imported, tmp_path, timing):
    imported(table(*timing), "kernel")
    assert counted(tmp_path / "data") == ["quick", "steady"]
    later = "kernel,m,n,k,us,correct\nquick,8,8,8,10,False\n"
    assert imported(later, "kernel")[0]["added"] > 0
    assert counted(tmp_path / "data") == ["steady"]
    assert imported(later, "kernel")[0]["added"] == 0
    assert imported(table(*timing), "kernel")[0]["skipped"] == {"already stored": 1, "stored as wrong": 1}


def test_a_later_time_outweighs_a_stored_timeout(imported, tmp_path):
    imported(table("status", "ok", "timeout"), "kernel")
    assert imported(table("status", "crashed", "ok"), "kernel")[0]["added"] == 1
    assert counted(tmp_path / "data") == ["quick", "steady"]
