"""Nights after something has changed: the compiler, a kernel's speed, or the pool."""

import json
import random
from contextlib import closing
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import cli
from support.faulty import FaultyRunner
from support.store import GEMM
from tilepick import Gemm
from tilepick.datagen.store.folder import Writer
from tilepick.datagen.store.parts import new_run_id
from tilepick.models.ranker import load_pool
from tilepick.pipelines.nightly.regressions import slower_kernels
from tilepick.selection.model_folder import ModelFolder

VARIANT = ("fp32", "rcr", "none")


def night(folder, *options, sizes=range(8, 88, 8)):
    (folder / "shapes.csv").write_text("m,n,k\n" + "".join(f"8,{n},16\n" for n in sizes))
    places = "--data", folder / "data", "--out", folder / "out", "--shapes", folder / "shapes.csv"
    few = "--backend", "cpu", "--new", 0, "--max-kernels", 2, "--jobs", 1, "--cache", "warm"
    outcome = cli.run("nightly", *places, *few, *options)
    assert outcome.code in (0, 3, 4), outcome.err
    return outcome, json.loads((folder / "out" / "summary.json").read_text())


def rewrite(folder, change):
    for path in (folder / "data").glob("*.parquet"):
        table = pq.read_table(path)
        # What the machine's load made of these rows is beside the point.
        frame = change(table.to_pandas().assign(suspect=None))
        pq.write_table(pa.Table.from_pandas(frame, table.schema).cast(table.schema), path)


@pytest.fixture
def trusting(monkeypatch):
    """Keeps a loaded machine from making tonight's rows suspect."""
    write = Writer.write
    monkeypatch.setattr(
        Writer, "write", lambda self, rows: write(self, [r | {"suspect": None} for r in rows])
    )


@pytest.mark.usefixtures("own_home", "trusting")
def test_earlier_nights_are_measured_again_and_a_slower_kernel_is_listed(tmp_path):
    _, first = night(tmp_path)
    assert (first["slower"], first["damaged"], first["retired"]) == ([], [], [])
    name = pd.read_parquet(tmp_path / "data")["kernel"][0]
    rewrite(
        tmp_path,
        lambda frame: frame.assign(
            time_us=frame["time_us"] * frame["kernel"].map(lambda kernel: 1e-4 if kernel == name else 1e4),
            toolchain=frame["toolchain"].mask(frame["n"] == 80, "an older compiler"),
        ),
    )
    (tmp_path / "data" / "copied.parquet").write_bytes(b"PAR1")
    outcome, second = night(tmp_path, "--retime", 4, sizes=[8])
    frame = pd.read_parquet(tmp_path / "data")
    again = set(frame[frame["run"] > second["run"]]["n"])
    assert 80 in again and len(again) in (4, 5)
    assert [(entry["kernel"], entry["problems"]) for entry in second["slower"]] == [(name, len(again))]
    assert f"Slower: {name} takes" in outcome.out
    assert [Path(path).name for path in second["damaged"]] == ["_damaged-copied.parquet"]


def test_only_a_clear_and_trusted_slowdown_is_listed(tmp_path):
    with closing(FaultyRunner()) as runner:

        def store(times, **fields):
            same = {"status": "ok", "cache": "cold", "driver": "1", **fields}
            Writer(tmp_path, GEMM, runner.device).write(
                [
                    {"kernel": kernel, **Gemm(m, 8, 8).as_dict(), "time_us": time_us, **same}
                    for kernel, each in times.items()
                    for m, time_us in enumerate(each, 1)
                ]
            )

        store({"slow for long": [1, 1, 1]})
        store({"imported": [1, 1, 1]}, driver=None)
        store(
            dict.fromkeys(("slower", "noisy", "once", "disturbed", "slow for long", "steady"), (10, 10, 10))
        )
        since = new_run_id()
        store({"slower": [13, 13, 14], "noisy": [10.2, 9.9, 50], "once": [20]}, driver="2")
        store({"slow for long": [10, 10, 10], "steady": [10, 10, 10], "imported": [10, 10, 10]})
        store({"disturbed": [20, 20, 20]}, suspect="drift")
        found = slower_kernels(runner, tmp_path, "cold", since)
    assert found == ([{"kernel": "slower", "ratio": pytest.approx(1.3, abs=0.02), "problems": 3}], None)


@pytest.mark.parametrize(("machine", "noise"), [(1, 0.15), (1.4, 0.01), (1.4, 0.15)])
@pytest.mark.parametrize("culprit", [1, 1.8])
def test_a_slow_or_noisy_machine_is_told_from_a_slow_kernel(tmp_path, machine, noise, culprit):
    rng, same = random.Random(0), {"status": "ok", "cache": "cold", "driver": "1"}
    with closing(FaultyRunner()) as runner:

        def store(slowness):
            Writer(tmp_path, GEMM, runner.device).write(
                [
                    {"kernel": f"k{k}", **Gemm(m, 8, 8).as_dict(), **same}
                    | {"time_us": slowness(k) * rng.lognormvariate(0, noise)}
                    for k in range(19)
                    for m in range(1, 11)
                ]
            )

        store(lambda kernel: 1)
        since = new_run_id()
        store(lambda kernel: machine * (culprit if kernel == 7 else 1))
        found = slower_kernels(runner, tmp_path, "cold", since)
    assert [entry["kernel"] for entry in found.kernels] == ["k7"] * (culprit > 1)
    assert found.machine == (pytest.approx(machine, rel=0.1) if machine > 1 else None)


@pytest.mark.usefixtures("own_home", "trusting")
def test_a_model_that_names_a_retired_kernel_says_so_and_the_next_does_without(tmp_path):
    night(tmp_path)
    kept = pd.read_parquet(tmp_path / "data")["kernel"][0]
    gone = "cpu_gemm_fp32_rcr_axpy_1x32x32_b8x32_v8"
    rewrite(tmp_path, lambda f: pd.concat([f, f[f["kernel"] == kept].assign(kernel=gone)], ignore_index=True))
    model = tmp_path / "model"
    cli.result("train", "--data", tmp_path / "data", "--out", model, "--no-score")
    notice = f"no longer in the pool ({gone})"
    assert notice in cli.run("select", 8, 8, 16, "--model", model).err
    assert notice in cli.run("doctor").out
    (tmp_path / "live.csv").write_text("m,n,k\n3,3,3\n")
    live = "--live", "--shapes", tmp_path / "live.csv", "--jobs", 1, "--budget", "0.001s"
    assert notice in cli.run("evaluate", "--model", model, *live).err
    outcome, summary = night(tmp_path, "--min-problems", 1, "--retime", 0, sizes=[100, 104])
    assert notice in outcome.err and summary["retired"] == [gone]
    pool = load_pool(ModelFolder(Path(summary["candidate"]["model"])), VARIANT)
    assert len(pool) == 2 and gone not in [kernel.name for kernel in pool]


def test_a_shipped_model_names_only_kernels_of_the_pool():
    assert cli.run("select", 64, 64, 64, "--device", "h100").err == ""
