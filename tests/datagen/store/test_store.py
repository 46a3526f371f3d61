"""The data folder, and importing into it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from support import cli
from support.store import GEMM, H100, rows
from tilepick import Gemm, InputError
from tilepick.datagen.store import folder as _store
from tilepick.datagen.store.folder import Writer
from tilepick.datagen.store.load import load_dataset
from tilepick.datagen.store.parts import FORMAT, schema
from tilepick.devices.presets import PRESETS


@pytest.fixture
def add(tmp_path):
    def import_table(text, device="h100"):
        (tmp_path / "table.csv").write_text(text)
        return cli.result("import", tmp_path / "table.csv", "--data", tmp_path / "data", "--device", device)[
            0
        ]

    return import_table


def test_pandas_reads_a_folder_of_several_runs(tmp_path):
    Writer(tmp_path, GEMM, H100).write(rows(1, status="wrong", time_us=None, reason="off by one"))
    Writer(tmp_path, GEMM, H100).write(rows(2, 3))
    (tmp_path / ".1234.partial").write_bytes(b"left by a killed run")
    frame = pd.read_parquet(tmp_path).sort_values("m")
    assert list(frame.columns) == schema(GEMM).names
    assert frame["status"].tolist() == ["wrong", "ok", "ok"]
    assert (set(frame["op"]), set(frame["device"]), frame["run"].nunique()) == ({"gemm"}, {"h100"}, 2)


def test_a_column_that_a_part_lacks_is_null(tmp_path):
    Writer(tmp_path, GEMM, H100).write(rows(1))
    (part,) = tmp_path.glob("*.parquet")
    pq.write_table(pq.read_table(part).drop_columns("suspect"), part)
    Writer(tmp_path, GEMM, H100).write(rows(2, suspect="drift"))
    frame = _store.read_parts(_store.list_parts(tmp_path), ["suspect", "m"]).sort_values("m")
    assert frame["suspect"].isna().tolist() == [True, False]


def test_a_full_part_is_followed_by_another(tmp_path, monkeypatch):
    monkeypatch.setattr(_store, "PART_ROWS", 2)
    writer = Writer(tmp_path, GEMM, H100)
    for sizes in ([1], [], [2], [3, 4, 5]):
        writer.write(rows(*sizes))
    assert pd.read_parquet(tmp_path)["m"].tolist() == [1, 2, 3, 4, 5]
    assert len(list(tmp_path.glob("*.parquet"))) == 3


def newer(path: Path):
    table = pq.read_table(path)
    header = json.loads(table.schema.metadata[b"tilepick"]) | {"format": FORMAT + 1}
    pq.write_table(table.replace_schema_metadata({"tilepick": json.dumps(header)}), path)


def test_a_newer_or_foreign_file_is_named_and_left_alone(tmp_path):
    Writer(tmp_path, GEMM, H100).write(rows(1))
    (part,) = tmp_path.glob("*.parquet")
    newer(part)
    with pytest.raises(InputError, match=f"{part.name}.*upgrade tilepick"):
        load_dataset(tmp_path)
    part.unlink()
    pd.DataFrame({"m": [1]}).to_parquet(tmp_path / "mine.parquet")
    with pytest.raises(InputError, match=r"mine\.parquet was not written by tilepick"):
        load_dataset(tmp_path)


def test_devices_are_never_mixed(tmp_path):
    Writer(tmp_path, GEMM, H100).write(rows(1))
    Writer(tmp_path, GEMM, PRESETS["mi100"]).write(rows(2))
    with pytest.raises(InputError, match="h100 and mi100; name one"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, "mi100").problems == [Gemm(2, 8, 8)]
    with pytest.raises(InputError, match="use another folder"):
        Writer(tmp_path, GEMM, replace(H100, compute_units=66))


def test_parts_of_two_chips_with_one_name_are_not_trained_together(tmp_path):
    for name, units in (("whole", 132), ("partition", 66)):
        Writer(tmp_path / name, GEMM, replace(H100, compute_units=units)).write(rows(1))
    shutil.copytree(tmp_path / "partition", tmp_path / "whole", dirs_exist_ok=True)
    with pytest.raises(InputError, match=r"both h100 .*132 CUs.* and h100 .*66 CUs"):
        load_dataset(tmp_path / "whole")


def test_no_model_or_other_data_goes_inside_a_data_folder(trained, tmp_path):
    data = shutil.copytree(trained.data, tmp_path / "data")
    assert "inside a data folder" in cli.refusal("train", "--data", data, "--out", data / "model")
    with pytest.raises(InputError, match="inside a data folder"):
        Writer(data / "more", GEMM, H100)
    assert all(path.is_file() for path in data.iterdir())


def test_warm_times_load_only_when_asked_for_or_alone(tmp_path):
    Writer(tmp_path, GEMM, H100).write(rows(1, cache="warm", time_us=0.5))
    assert load_dataset(tmp_path).time_us.tolist() == [0.5]
    Writer(tmp_path, GEMM, H100).write(rows(1, cache="cold"))
    assert load_dataset(tmp_path).time_us.tolist() == [1.0]
    assert load_dataset(tmp_path, cache="warm").time_us.tolist() == [0.5]
    with pytest.raises(InputError, match="unknown cache mode 'hot'"):
        load_dataset(tmp_path, cache="hot")


def test_a_failure_or_an_impossible_time_loads_as_no_label(tmp_path):
    spoilt = [
        *rows(2, status="wrong"),
        *rows(3, time_us=0.0),
        *rows(4, time_us=np.inf),
        *rows(5, time_us=-1.0),
    ]
    Writer(tmp_path, GEMM, H100).write(rows(1) + spoilt)
    data = load_dataset(tmp_path)
    assert np.isfinite(data.time_us).tolist() == [True, False, False, False, False]
    assert data.faulty.tolist() == [False, True, False, False, False]


def test_importing_twice_adds_only_what_is_new(add, tmp_path):
    table = "kernel,m,n,k,time_us\na,100,100,100,2\n"
    assert [add(table)["added"], add(table)["added"]] == [1, 0]
    report = add(table + "b,100,100,100,4\n")
    assert (report["added"], report["skipped"]) == (1, {"already stored": 1})
    assert pd.read_parquet(tmp_path / "data").sort_values("kernel")["tflops"].tolist() == [1.0, 0.5]


def test_repeats_merge_to_their_median_unless_one_was_wrong(add, tmp_path):
    lines = ["a,8,8,8,2,ok", "a,8,8,8,9,ok", "a,8,8,8,3,ok", "b,8,8,8,1,ok", "b,8,8,8,1,wrong"]
    add("\n".join(["kernel,m,n,k,time_us,status", *lines]))
    a, b = pd.read_parquet(tmp_path / "data").to_dict("records")
    assert (a["time_us"], a["samples"]) == (3, 3)
    assert b["status"] == "wrong" and np.isnan(b["time_us"])


def test_warm_and_cold_times_of_a_pair_stay_apart(add, tmp_path):
    table = "kernel,m,n,k,time_us,cache\na,8,8,8,2,warm\na,8,8,8,6,cold\n"
    assert [add(table)["added"], add(table)["added"]] == [2, 0]
    assert load_dataset(tmp_path / "data").time_us.tolist() == [6]


def test_a_part_of_another_folder_imports_with_its_traits(add, tmp_path):
    add("kernel,m,n,k,time_us,tile_m\na,8,8,8,2,64\nb,8,8,8,3,\n")
    cli.result(
        "import", *(tmp_path / "data").glob("*.parquet"), "--data", tmp_path / "copy", "--device", "h100"
    )
    assert [kernel.traits for kernel in load_dataset(tmp_path / "copy").kernels] == [{"tile_m": 64}, {}]


def test_one_bad_file_stores_nothing(tmp_path):
    (tmp_path / "good.csv").write_text("kernel,m,n,k,time_us\na,8,8,8,2\n")
    (tmp_path / "bad.csv").write_text("kernel,m,n,k,time_us\na,8,8,8,0\n")
    files = tmp_path / "good.csv", tmp_path / "bad.csv"
    assert "bad.csv has no usable row" in cli.refusal(
        "import", *files, "--data", tmp_path / "d", "--device", "h100"
    )
    assert not (tmp_path / "d").exists()
