"""CSV that tilepick writes holds no formula, and reads back as it was."""

import csv
import io

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from support import cli
from tilepick.datagen.spreadsheets import csv_text, unescaped
from tilepick.integrations.aiter.table import Card, read_table

ACTS = ["=HYPERLINK(1)", "+cmd|' /C calc'!A0", "@SUM(A1)", "-inf", "-1", "'tis"]
KERNELS = ["=1+1", "plain"]


def cells(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def is_formula(cell):
    return cell.lstrip()[:1] in tuple("=+-@") and not set(cell) <= set("+-.e1")


@settings(derandomize=True)
@given(st.lists(st.text("=+-@' \t\r\n,\"a1", max_size=5), min_size=2, max_size=4))
def test_any_cells_are_text_and_come_back(row):
    (written,) = cells(csv_text([row]))
    assert not any(map(is_formula, written)) and list(map(unescaped, written)) == row


def test_an_export_imports_again_with_its_variants_and_kernels(tmp_path, own_home):
    rows = [
        {"rows": size, "act": act, "kernel": kernel, "time_us": 1 + place}
        for size in (8, 16)
        for act in ACTS
        for place, kernel in enumerate(KERNELS)
    ]
    pd.DataFrame(rows).to_csv(table := tmp_path / "table.csv", index=False)
    data, model, out = tmp_path / "data", tmp_path / "model", tmp_path / "picks.csv"
    declared = "--op", "norm", "--sizes", "rows", "--variants", "act", "--device", "h100"
    cli.result("import", table, "--data", data, *declared)
    cli.result("train", "--data", data, "--out", model, "--no-score")
    assert cli.run("export", "--model", model, "--format", "csv", "--shapes", table, "--out", out).code == 0
    header, *picks = cells(exported := out.read_text())
    assert len(picks) == 12 and not any(is_formula(cell) for row in picks for cell in row)
    assert "-1" in {row[header.index("act")] for row in picks}

    assert cli.run("export", "--model", model, "--format", "csv", "--shapes", out, "--out", out).code == 0
    assert out.read_text() == exported
    pd.read_csv(out).assign(time_us=1).drop(columns=["source", "extrapolated"]).to_csv(table, index=False)
    cli.result("import", table, "--data", tmp_path / "again", *declared)
    again = pd.read_parquet(tmp_path / "again")
    assert (set(again["act"]), set(again["kernel"])) == (set(ACTS), {"=1+1"})


def test_aiters_table_holds_no_formula_however_often_it_is_written(tmp_path):
    table = tmp_path / "tuned.csv"
    table.write_text("cu_num,M,N,K,solidx,us,kernelName\n304,1,64,64,-1,2.5,=HYPERLINK(1)\n")
    for _ in range(2):
        table.write_text(read_table(None, [table], Card("gfx942", 304)).text())
        assert cells(table.read_text())[1][-3:] == ["-1", "2.5", "'=HYPERLINK(1)"]


def test_listed_shapes_hold_no_formula(tmp_path):
    op = tmp_path / "op.py"
    op.write_text("import tilepick\nOP = tilepick.Op('norm', ['rows'], variants=['act'])\n")
    (tmp_path / "shapes.csv").write_text("rows,act\n8,=HYPERLINK(1)\n")
    listed = cli.run("shapes", tmp_path / "shapes.csv", "--op", op, "--act", "=HYPERLINK(1)")
    assert listed.out == "rows,act\n8,'=HYPERLINK(1)\n", listed.err
