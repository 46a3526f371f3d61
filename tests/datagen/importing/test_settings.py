"""Any table's settings come back as they were written, from the data folder, a pick and each export."""

import csv
import io
import json
import random
import runpy
import shutil
import subprocess

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tilepick
from support.cli import result, run
from support.properties import seeded
from tilepick import Op
from tilepick.datagen.importing import Choices, read_file
from tilepick.devices.presets import PRESETS

KINDS = [
    ["64_128", "64 128", "64128", "6_4128"],
    ["128,128,128", "64,64", "64,128", "64"],
    ["1.1", "1.10", "1", "1.0"],
    [str(2**53), str(2**53 + 1), str(2**63 - 1), "-3"],
    [str(2**64 + 1), str(2**64), "0.5", "9" * 60],
    ["007", "7", "0011", "1100"],
    ["1e3", "1000", "0x10", "+5", "1e-05", "inf"],
    ["NA", "nan", "-", "null", "n/a", "5%", "4"],
    ["1'000", "0,5", 'é"', "a=b", "=1+1", "#3", "fail"],
]
NAMES = ["tile", "ns", "status", "B", "err", "num_warps", "cache", "precision"]
PROGRAM = r"""
#include "picks.h"
#include <iostream>
int main() {{
    for (int n = 1; n <= {count}; n++) {{
        const scan_config *pick = scan_select_config(n);
        std::cout {settings} << "\n";
    }}
}}
"""


def saved(path, names, configs, delimiter):
    """Configuration i wins at n = i + 1. Where commas part no columns, the times have decimal commas."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(["n", *names, "time_ms"])
    for n in range(len(configs)):
        for index, config in enumerate(configs):
            writer.writerow([n + 1, *config, f"{1 + abs(index - n)}{'.' if delimiter == ',' else ','}5"])
    path.write_text(text.getvalue(), encoding="utf-8")
    return path


NUMBERLIKE = st.text("0123456789.,_ e-'", min_size=1, max_size=7).map(str.strip).filter(bool)


@seeded(60)
@given(
    st.lists(
        NUMBERLIKE | st.sampled_from([x for kind in KINDS for x in kind]), min_size=1, max_size=4, unique=True
    ),
    st.sampled_from(NAMES),
    st.sampled_from(",;\t|"),
)
def test_settings_are_read_as_written(tmp_path_factory, cells, name, delimiter):
    path = saved(tmp_path_factory.getbasetemp() / "settings.csv", [name], [[x] for x in cells], delimiter)
    rows = read_file(path, Op("scan", ["n"], config=[name]), (), PRESETS["h100"], Choices()).rows
    first = rows[rows["n"] == 1]
    assert list(first["kernel"]) == [f"{name}={cell}" for cell in cells]
    assert [str(json.loads(traits)[name]) for traits in first["traits"]] == cells
    assert list(first["time_us"]) == [1500 + 1000 * index for index in range(len(cells))]


@pytest.mark.parametrize(("seed", "delimiter"), [(0, ","), (1, "\t"), (2, ";")])
def test_settings_survive_training_and_every_export(tmp_path, seed, delimiter):
    rng, kinds = random.Random(seed), KINDS[seed::3]
    names, count = rng.sample(NAMES, len(kinds)), max(map(len, kinds))
    columns = [rng.sample((kind * 2)[:count], count) for kind in kinds]
    configs = [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]
    configs = list({str(config): config for config in configs}.values())
    kernels = [",".join(map("=".join, config.items())) for config in configs]
    sizes, data, model = range(1, len(configs) + 1), tmp_path / "data", tmp_path / "model"
    table = saved(tmp_path / "table.csv", names, [config.values() for config in configs], delimiter)
    declared = "--op", "scan", "--sizes", "n", "--config", ",".join(names)
    result("import", table, "--data", data, "--device", "h100", *declared)
    assert set(pd.read_parquet(data)["kernel"]) == set(kernels)
    result("train", "--data", data, "--out", model, "--no-default", "--no-score")

    def texts(config):
        return {name: str(value) for name, value in config.items()}

    def exported(form, name, *options):
        outcome = run("export", "--model", model, "--format", form, "--out", tmp_path / name, *options)
        assert outcome.code == 0, outcome.err
        return tmp_path / name

    assert [texts(tilepick.select("scan", n=n, model=model, device="h100").config) for n in sizes] == configs
    pick = runpy.run_path(exported("python", "pick.py"))["pick"]
    assert [texts(pick(n=n)) for n in sizes] == configs
    assert list(pd.read_csv(exported("csv", "picks.csv", "--shapes", table))["kernel"]) == kernels
    if not shutil.which("c++"):
        pytest.skip("no C++ compiler")
    exported("c", "picks.h", "--prefix", "scan")
    program = PROGRAM.format(count=len(configs), settings="".join(f'<< pick->{x} << "|"' for x in names))
    subprocess.run(["c++", "-xc++", "-o", "main", "-"], input=program.encode(), cwd=tmp_path, check=True)
    printed = subprocess.check_output(tmp_path / "main", encoding="utf-8").splitlines()
    assert [line.split("|")[:-1] for line in printed] == [list(config.values()) for config in configs]
