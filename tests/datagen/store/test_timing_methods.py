"""A folder whose older rows were timed as chains, and whose newer ones as a network runs them."""

import warnings

import pandas as pd
import pyarrow.parquet as pq
import pytest
from rich.progress import Progress

from support import cli
from support.scripted import ScriptedRunner
from support.store import GEMM, H100, run
from tilepick import Gemm, Kernel, TilepickWarning
from tilepick.datagen.store.folder import Writer
from tilepick.datagen.store.load import load_dataset
from tilepick.datagen.store.parts import new_run_id
from tilepick.datagen.sweep import model_guide
from tilepick.datagen.sweep.run import SweepOptions, sweep
from tilepick.kernels.runner import Measurement
from tilepick.models.dataset import Row
from tilepick.pipelines.nightly.regressions import slower_kernels, to_revisit
from tilepick.search import search

VERSIONS = {"toolchain": "script", "driver": "script", "source": "", "cache": "cold"}
PROBLEMS = [Gemm(m, 8, 8) for m in (1, 2, 3)]


def old_run(folder, *sizes, **fields):
    """As it was stored before rows said how they were timed."""
    part = run(folder, *sizes, **VERSIONS | fields)
    pq.write_table(pq.read_table(part).drop_columns("timing_method"), part)


def measure(folder, problems):
    return sweep(ScriptedRunner(), folder, problems, SweepOptions(), Progress(disable=True))


def times(data):
    return {(row.problem.m, row.kernel.name): row.time_us for row in data.rows()}


def test_chains_alone_load_whole_and_in_silence(tmp_path):
    old_run(tmp_path, 1, 2)
    with warnings.catch_warnings(action="error"):
        assert len(load_dataset(tmp_path)) == 2


def test_chains_are_measured_again_once(tmp_path):
    for kernel in ("fp16_a", "fp16_b"):
        old_run(tmp_path, 1, 2, 3, kernel=kernel)
    assert to_revisit(ScriptedRunner(), tmp_path, [PROBLEMS[0].variant], "cold", None, 0).outdated == PROBLEMS
    assert measure(tmp_path, PROBLEMS).due_again == 3
    assert measure(tmp_path, PROBLEMS).already_stored == 3


def test_a_problem_keeps_to_one_method_and_the_folder_says_so(tmp_path):
    old_run(tmp_path, 1, 2, kernel="torch_gemm_fp16_rcr", time_us=5.0)
    run(tmp_path, 1, kernel="imported", time_us=7.0)
    measure(tmp_path, PROBLEMS[:1])
    with pytest.warns(TilepickWarning, match="network for 1, chain for 1, with 1 rows left out"):
        data = load_dataset(tmp_path)
    assert data.provenance["timing_method"] == ["chain", "network"]
    assert times(data) == {
        (1, "fp16_a"): 100,
        (1, "fp16_b"): 100,
        (1, "imported"): 7,
        (2, "torch_gemm_fp16_rcr"): 5,
    }


@pytest.mark.parametrize(("method", "ratio"), [("chain", None), ("network", 2)])
def test_a_change_of_method_is_no_slowdown(tmp_path, method, ratio):
    run(tmp_path, 1, 2, 3, kernel="fp16_a", time_us=50.0, timing_method=method, **VERSIONS)
    since = new_run_id()
    run(tmp_path, 1, 2, 3, kernel="fp16_a", time_us=100.0, timing_method="network", **VERSIONS)
    assert slower_kernels(ScriptedRunner(), tmp_path, "cold", since) == ([], ratio)


def test_another_runs_chain_does_not_stand_in_for_this_runs_row(tmp_path):
    writer, row = Writer(tmp_path, GEMM, H100), {"kernel": "a", **PROBLEMS[0].as_dict(), **VERSIONS}
    run(tmp_path, 1, timing_method="chain", **VERSIONS)
    writer.write([row | {"status": "ok", "time_us": 2.0, "timing_method": "network"}])
    assert sorted(pd.read_parquet(tmp_path)["timing_method"]) == ["chain", "network"]


def test_an_imported_table_keeps_its_methods_apart(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text(
        "kernel,m,n,k,time_us,timing_method\na,1,8,8,4,chain\na,1,8,8,6,network\nb,1,8,8,3,chain\n"
    )
    cli.result("import", table, "--data", tmp_path / "data", "--device", "h100")
    assert sorted(pd.read_parquet(tmp_path / "data")["time_us"]) == [3, 4, 6]
    with pytest.warns(TilepickWarning, match="two timing methods"):
        assert times(load_dataset(tmp_path / "data")) == {(1, "a"): 6}


def test_a_guide_forgets_the_stored_times_of_a_problem_that_is_measured_again(monkeypatch):
    class FittedError(Exception):
        pass

    def fit(data, *_):
        raise FittedError(*(times(part) for part in data.values()))

    kernels = [Kernel(str(number)) for number in range(7)]
    known = [Row(Gemm(m, 8, 8), kernel, 1.0) for m in range(1, 7) for kernel in kernels]
    chooser = model_guide.ModelGuide(GEMM, H100, 0, known)
    search(
        chooser.strategy(PROBLEMS[0], kernels[:1]),
        lambda _: {kernels[0]: Measurement("0", samples_us=(2.0,))},
    )
    monkeypatch.setattr(model_guide, "fit", fit)
    with pytest.raises(FittedError) as raised:
        next(chooser.strategy(Gemm(9, 8, 8), kernels))
    (fitted,) = raised.value.args
    assert {pair: time for pair, time in fitted.items() if pair[0] == 1} == {(1, "0"): 2} and len(
        fitted
    ) == 36
