"""`tilepick train` and `tilepick evaluate`, on small tables."""

import json
import random

import numpy as np
import pandas as pd
import pytest

import tilepick
from support import cli, timings
from support.timings import SHORT, TALL, UNALIGNED, VENDOR, WRONG
from tilepick import Gemm
from tilepick.datagen.store.load import load_dataset
from tilepick.models.training import processes
from tilepick.models.training import train as training
from tilepick.models.training.fit import Settings

pytestmark = pytest.mark.usefixtures("own_home")


def pick(made, problem):
    return tilepick.select_kernel(**problem.as_dict(), model=made.model, device="a100")


def ours(scores):
    return scores["methods"]["tilepick"]


def test_the_same_rows_in_any_order_give_the_same_model(trained, tmp_path):
    again = timings.train(trained.table.sample(frac=1, random_state=0), tmp_path, "--no-score")
    for path in trained.model.glob("*.gz"):
        assert (again.model / path.name).read_bytes() == path.read_bytes()
    assert tilepick.select_kernel(4096, 1024, 1024, device="a100").source == "model"


def test_variants_distilled_in_several_processes_come_out_the_same(tmp_path, monkeypatch):
    half = timings.table(timings.problems(6), [SHORT, TALL, UNALIGNED])
    other = half.assign(dtype="bf16", kernel=half["kernel"].str.replace("fp16", "bf16"))[3:]
    data, settings = load_dataset(timings.store(pd.concat([half, other]), tmp_path)), Settings()
    alone = training.train(data, settings).selectors
    monkeypatch.setattr(processes, "_MANY_ROWS", 0)
    monkeypatch.setattr(processes, "cpu_count", lambda: 2)
    assert len(alone) == 2
    assert training.train(data, settings).selectors == alone


def test_a_kernel_that_was_wrong_once_is_left_out_and_named(trained):
    assert trained.notes["provenance"]["left_out_as_faulty"] == [WRONG]


def test_held_out_scores_beat_the_best_single_kernel(tmp_path):
    kernels = [name for name in timings.KERNELS if name != WRONG]
    scores = timings.train(timings.table(timings.problems(20), kernels), tmp_path).notes["scores"]
    assert (ours(scores)["problems"], ours(scores)["failed"]) == (80, 0)
    assert ours(scores)["mean"] > scores["methods"]["best single"]["mean"] + 0.05
    assert {"nearest shape", "analytical"} <= set(scores["methods"])


def test_evaluate_scores_only_groups_that_the_model_has_not_seen(trained, tmp_path):
    fresh = timings.table(timings.problems(5, seed=3), [SHORT, TALL, UNALIGNED])
    data = timings.store(pd.concat([trained.table, fresh]), tmp_path)
    score = ours(cli.result("evaluate", "--model", trained.model, "--data", data))
    # A problem with one row has a winner, but nothing to measure efficiency against.
    rows = fresh.groupby(["m", "n", "k"]).size()
    assert (len(rows), score["problems"]) == (20, (rows > 1).sum())
    assert score["unmeasured"] > 0
    assert score["mean"] < score["mean_among_measured"]


def test_evaluate_on_the_training_data_does_not_score_memorised_winners(tmp_path):
    rng = random.Random(0)
    rows = [
        {"kernel": name, **p.as_dict(), "time_us": rng.uniform(1, 9)}
        for p in timings.problems(10)
        for name in "abcd"
    ]
    made = timings.train(pd.DataFrame(rows), tmp_path, "--no-score")
    scores = cli.result("evaluate", "--model", made.model, "--data", made.data)
    assert "cross-validation" in scores["basis"]
    assert ours(scores)["top1"] < 0.6


def test_a_sparse_table_of_unknown_kernels_with_some_traits_missing(tmp_path):
    table = timings.table(timings.problems(40), [SHORT, TALL, UNALIGNED, VENDOR]).sample(
        frac=0.7, random_state=0
    )
    names = {SHORT: "short", TALL: "tall", UNALIGNED: "general", VENDOR: VENDOR}
    table = table.assign(
        tile_m=table["kernel"].map({SHORT: 16, TALL: 256}), kernel=table["kernel"].map(names)
    )
    made = timings.train(table, tmp_path, "--no-score")
    assert [pick(made, Gemm(m, 1024, 1024)).name for m in (2, 700)] == ["short", "tall"]


@pytest.mark.parametrize("status", ["unsupported", "wrong", None])
def test_an_unknown_kernel_is_kept_from_sizes_that_it_failed_on_or_always_lacks(tmp_path, status):
    shapes = [Gemm(m, 64, k) for m in range(1, 9) for k in (64, 128, 136, 65, 130, 132)]
    rows = [{"kernel": "general", **p.as_dict(), "time_us": 9} for p in shapes]
    rows += [{"kernel": "aligned", **p.as_dict(), "time_us": 1} for p in shapes if p.k % 8 == 0]
    rows += [{"kernel": "aligned", **p.as_dict(), "status": status} for p in shapes if p.k % 8 and status]
    made = timings.train(pd.DataFrame(rows), tmp_path, "--no-score")
    assert [pick(made, Gemm(5, 64, k)).name for k in (120, 124, 121)] == ["aligned", "general", "general"]


def test_a_table_of_one_row_still_trains(tmp_path):
    made = timings.train(timings.table([Gemm(8, 8, 8)], [VENDOR]), tmp_path)
    assert made.notes["scores"] is None
    assert pick(made, Gemm(9, 9, 9)).name == VENDOR


def test_a_model_with_one_variant_makes_it_the_default(tmp_path):
    made = timings.train(timings.table([Gemm(8, 8, 8, dtype="bf16", layout="rrr")], [VENDOR]), tmp_path)
    assert tilepick.select_kernel(8, 8, 8, model=made.model, device="a100").source == "measured"


def test_max_kernels_keeps_a_subset_that_still_runs_everything(trained, tmp_path):
    made = timings.train(trained.table, tmp_path, "--no-score", "--max-kernels", 3)
    (curve,) = made.notes["training"]["curve"].values()
    means, kept = [entry["mean"] for entry in curve], {entry["kernel"] for entry in curve}
    assert len(kept) == 3 and WRONG not in kept and means == sorted(means)
    assert {pick(made, problem).name for problem in timings.problems(40, seed=4)} <= kept


def test_warm_start_adds_to_a_model_and_remembers_what_it_saw(trained, tmp_path):
    table = timings.table(timings.problems(5, seed=5))
    made = timings.train(table, tmp_path, "--no-score", "--warm-start", trained.model)
    assert np.mean([timings.efficiency(pick(made, p).name, p) for p in timings.problems(20, seed=6)]) > 0.9
    data = timings.store(
        pd.concat([trained.table, timings.table(timings.problems(1, seed=7))]), tmp_path / "more"
    )
    assert ours(cli.result("evaluate", "--model", made.model, "--data", data))["problems"] == 4


def test_tune_records_the_settings_that_it_chose(tmp_path):
    made = timings.train(timings.table(timings.problems(2)), tmp_path, "--no-score", "--tune")
    training = json.loads((made.model / "model.json").read_text())["training"]
    assert training["tuned"] and training["settings"]["leaves"] in (31, 63, 127, 255)


def test_tune_copes_with_nothing_to_hold_out(tmp_path):
    made = timings.train(timings.table(timings.problems(1), [VENDOR]), tmp_path, "--tune")
    assert made.notes["provenance"]["kernels"] == 1


def test_no_default_leaves_the_devices_model_as_it_was(tmp_path):
    def trained_on(kernel, folder, *options):
        timings.train(timings.table(timings.problems(1), [kernel]), tmp_path / folder, "--no-score", *options)
        return tilepick.select_kernel(64, 64, 64, device="a100").name

    assert trained_on(UNALIGNED, "first") == UNALIGNED
    assert trained_on(VENDOR, "second", "--no-default") == UNALIGNED
    assert trained_on(VENDOR, "third") == VENDOR


def test_training_never_replaces_a_folder_of_other_files(trained, tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    assert "thesis.tex" in cli.refusal("train", "--data", trained.data, "--out", tmp_path)
    assert (tmp_path / "thesis.tex").read_text() == "years of work"


def test_the_whole_job_on_the_cpu(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "seen.csv").write_text("m,n,k\n1,64,64\n40,64,64\n")
    (tmp_path / "unseen.csv").write_text("m,n,k\n2,64,64\n7,50,33\n")
    cli.result(
        "datagen", "--data", "d", "--backend", "cpu", "--shapes", "seen.csv", "--max-kernels", 2, "--jobs", 1
    )
    cli.result("train", "--data", "d", "--out", "m")
    kernel = tilepick.select_kernel(7, 50, 33, device="cpu")
    assert (kernel.source, kernel.traits["dtype"]) == ("model", "fp32")
    score = ours(cli.result("evaluate", "--model", "m", "--live", "--shapes", "unseen.csv", "--jobs", 1))
    assert (score["problems"], score["failed"], score["unmeasured"]) == (1, 0, 0)
    live = "evaluate", "--model", "m", "--live", "--shapes", "unseen.csv", "--jobs", 1
    assert "raise --budget" in cli.refusal(*live, "--budget", "0.001s")
    assert "--device does not apply" in cli.refusal(*live, "--device", "h100")
