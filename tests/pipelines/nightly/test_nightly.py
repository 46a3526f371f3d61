"""Whole nights: on made-up timings, whose winners are known, and on the CPU's real kernels."""

import json
import os
import shutil
import threading
from pathlib import Path

import pandas as pd
import pytest

import tilepick
from support import cli, timings
from tilepick.devices.lookup import resolve_device
from tilepick.models.ranker import trained_groups
from tilepick.ops.lookup import get_op
from tilepick.pipelines.nightly import night as _nightly
from tilepick.pipelines.nightly.folder import NightlyFolder
from tilepick.selection.locate import default_model
from tilepick.selection.model_folder import ModelFolder

pytestmark = pytest.mark.usefixtures("own_home")

KERNELS = [timings.SHORT, timings.TALL, timings.UNALIGNED]


def night(folder, *options):
    outcome = cli.run("nightly", "--data", folder / "data", "--out", folder / "out", "--json", *options)
    assert outcome.out, outcome.err
    return outcome.code, json.loads(outcome.out)


def stored_night(folder, *options):
    return night(folder, "--no-measure", "--min-problems", 4, "--seed", 0, *options)


def last_summary(folder):
    return json.loads((folder / "out" / "summary.json").read_text())


def default_folder():
    model = default_model(get_op("gemm"), resolve_device("a100"), (None, None))
    return model and str(model.path)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Two promotions: a model that has only the slow kernel, then one that has them all."""
    folder = tmp_path_factory.mktemp("history")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TILEPICK_HOME", str(folder / "home"))
        patch.setenv("TILEPICK_LOG", str(folder / "picks.log"))
        timings.store(timings.table(timings.problems(20)[:40], [timings.UNALIGNED]), folder)
        first = stored_night(folder)
        timings.store(timings.table(timings.problems(20), KERNELS), folder)
        second = stored_night(folder)
        assert os.environ["TILEPICK_LOG"] == str(folder / "picks.log")
        return folder, first, second, default_folder()


@pytest.fixture
def folder(history, tmp_path):
    return Path(shutil.copytree(history[0], tmp_path / "copy", symlinks=True)).resolve()


def model_of(folder, summary):
    return folder / "out" / "runs" / summary["run"] / "model"


def test_a_better_model_is_promoted_and_becomes_the_default(history):
    folder, (first_code, first), (code, second), default = history
    assert (first_code, first["outcome"], first["incumbent"]) == (0, "promoted", None)
    assert (code, second["outcome"]) == (0, "promoted")
    assert second["incumbent"]["model"] == first["current"]
    assert second["candidate"]["mean"] > second["incumbent"]["mean"]
    assert second["candidate"]["model"] == second["current"] == default
    assert "<html" in Path(second["report"]).read_text()
    assert last_summary(folder) == second


def test_neither_model_trained_on_the_problems_judged(history):
    folder, (_, first), (_, second), _ = history
    seen = set().union(*(trained_groups(ModelFolder(model_of(folder, run))) for run in (first, second)))
    unseen = {problem for problem in timings.problems(20) if (problem.n, problem.k) not in seen}
    # Only one kernel runs the unaligned problems, so it passes for a tuner's winner.
    for scores in (second["candidate"], second["incumbent"]):
        assert len(unseen) == scores["problems"] + scores["agreement"]["problems"] == 16


def test_scoring_is_not_logged_as_traffic(history):
    assert not (history[0] / "picks.log").exists()


def test_a_worse_model_is_neither_current_nor_the_default(history, folder):
    shutil.rmtree(folder / "data")
    frame = timings.table(timings.problems(12, seed=1), KERNELS)
    # The current model's picks all work, but the candidate distrusts them for faults in its training data.
    seen = sorted(trained_groups(ModelFolder(folder / "out" / "current")))
    faults = timings.table([tilepick.Gemm(8, n, k) for n, k in seen[:6]], KERNELS)
    faults.loc[faults["kernel"] != timings.UNALIGNED, "status"] = "wrong"
    timings.store(pd.concat([frame, faults]), folder)
    code, summary = stored_night(folder)
    assert (code, summary["outcome"]) == (3, "rejected")
    assert summary["current"] == str(model_of(folder, history[2][1]))
    assert Path(summary["report"]).is_file()
    assert default_folder() is None


def test_a_first_candidate_must_match_the_devices_default(history, folder):
    cli.result("rollback", "--out", folder / "out")
    default, other = default_folder(), folder / "other"
    timings.store(timings.table(timings.problems(20), KERNELS), other)
    _, summary = stored_night(other)
    assert summary["incumbent"]["model"] == default == str(model_of(folder, history[1][1]))


def test_too_few_new_problems_change_nothing(history, folder):
    code, summary = night(folder, "--no-measure", "--keep", 1)
    assert (code, summary["outcome"], summary["candidate"]) == (4, "undecided", None)
    assert summary["current"] == str(model_of(folder, history[2][1]))
    # Pruning spares the current model and its fallback, and takes the first of these two runs.
    _, again = night(folder, "--no-measure", "--keep", 1)
    left = {path.name for path in (folder / "out" / "runs").iterdir()}
    assert left == {history[1][1]["run"], history[2][1]["run"], again["run"]}


def test_rollback_restores_the_model_before_even_if_the_current_one_is_damaged(history, folder):
    (folder / "out" / "current" / "model.json").write_text("{")
    first = str(model_of(folder, history[1][1]))
    assert cli.result("rollback", "--out", folder / "out") == {"current": first}
    assert default_folder() == first
    assert tilepick.select_kernel(8, 512, 512, device="a100").name == timings.UNALIGNED
    assert "no earlier model" in cli.refusal("rollback", "--out", folder / "out")


def test_rollback_refuses_a_damaged_model(history, folder):
    (model_of(folder, history[1][1]) / "ranker.json.gz").write_bytes(b"")
    assert "damaged" in cli.refusal("rollback", "--out", folder / "out")
    assert (folder / "out" / "current").resolve() == model_of(folder, history[2][1])


def test_a_reader_sees_one_whole_model_while_the_link_moves(history, folder):
    runs = NightlyFolder(folder / "out")
    first, second = history[1][1]["run"], history[2][1]["run"]
    opened = ModelFolder(runs.link)
    runs.roll_back()
    assert opened.read("ranker.json.gz") == ModelFolder(runs.run_path(second) / "model").read(
        "ranker.json.gz"
    )

    def flip():
        for _ in range(20):
            (runs.run_path(second) / "replaced").unlink()
            runs.promote(second)
            runs.roll_back()

    writer, met = threading.Thread(target=flip), set()
    writer.start()
    while writer.is_alive():
        model = ModelFolder(runs.link)
        assert all(model.read(name) for name in model.manifest["files"])
        met.add(model.path.parent.name)
    assert met and met <= {first, second}


def test_a_second_run_leaves_a_busy_folder_alone(folder):
    before = last_summary(folder)
    with NightlyFolder(folder / "out").locked():
        code, summary = stored_night(folder)
        assert "another run" in cli.refusal("rollback", "--out", folder / "out")
    assert (code, summary["outcome"]) == (5, "busy")
    assert last_summary(folder) == before


@pytest.mark.parametrize(
    ("error", "code", "outcome"),
    [(OSError("disk full"), 2, "failed"), (KeyboardInterrupt(), 130, "interrupted")],
)
def test_a_run_that_ends_early_says_so_and_promotes_nothing(
    history, folder, monkeypatch, error, code, outcome
):
    def fail(*_, **__):
        assert last_summary(folder)["outcome"] == "running"
        raise error

    monkeypatch.setattr(_nightly, "train_model", fail)
    given = ("--data", folder / "data", "--out", folder / "out", "--no-measure", "--min-problems", 1)
    assert cli.run("nightly", *given).code == code
    summary = last_summary(folder)
    assert (summary["outcome"], summary["current"]) == (outcome, str(model_of(folder, history[2][1])))


def test_winners_alone_give_agreement_and_no_efficiency(tmp_path):
    frame = timings.table(timings.problems(12), KERNELS).assign(cache="warm")
    best = frame.sort_values("time_us").drop_duplicates(["m", "n", "k"]).sort_index()
    timings.store(best[:24], tmp_path)
    assert stored_night(tmp_path, "--op", "gemm")[0] == 0
    timings.store(best, tmp_path)
    _, summary = stored_night(tmp_path)
    for scores in (summary["candidate"], summary["incumbent"]):
        assert (scores["mean"], scores["agreement"]["problems"]) == (None, 8)
    assert summary["reason"].startswith("agreement with the tuner") and "efficiency" not in summary["reason"]


def test_stored_timings_must_be_of_the_op_that_is_named(folder):
    given = ("--data", folder / "data", "--out", folder / "out", "--no-measure", "--op", "fmha")
    assert "holds timings of gemm, and --op is fmha" in cli.refusal("nightly", *given)


def test_a_folder_serves_one_device(folder):
    given = ("--data", folder / "cpu-data", "--out", folder / "out", "--backend", "cpu")
    assert "another --out" in cli.refusal("nightly", *given)
    assert not (folder / "cpu-data").exists()


def test_each_night_measures_new_problems_on_the_cpu(tmp_path):
    shapes = tmp_path / "shapes.csv"
    shapes.write_text("m,n,k\n" + "".join(f"8,{n},16\n" for n in range(8, 48, 8)))
    given = ("--backend", "cpu", "--shapes", shapes, "--new", 3, "--max-kernels", 2, "--jobs", 1)
    code, first = night(tmp_path, *given, "--min-problems", 1)
    assert (code, first["datagen"]["problems"], first["candidate"]["failed"]) == (0, 8, 0)
    model = tmp_path / "out" / "current"
    assert {(n, 16) for n in range(8, 48, 8)} <= trained_groups(ModelFolder(model))
    frame = pd.read_parquet(tmp_path / "data")
    assert tilepick.select_kernel(8, 8, 16, model=model).name in set(frame["kernel"])
    assert first["datagen"]["statuses"] == {"ok": len(frame)}
    code, second = night(tmp_path, *given, "--retime", 0)
    assert (code, second["datagen"]["already_stored"], second["datagen"]["problems"]) == (4, 5, 3)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("nightly --data d --out o --budget soon", "positive duration"),
        ("nightly --data d --out o --tolerance nan", "--tolerance"),
        ("nightly --data d --out o --no-measure --new 0", "--no-measure"),
        ("nightly --data d --out o --device h100", "--no-measure"),
        ("nightly --data d --out o --backend ck", "needs --ck-dir"),
        ("nightly --data d --out o --no-measure", "holds no data"),
        ("nightly --data d --out d/o", "outside --data"),
        ("nightly --data d --out model", "is a model"),
        ("nightly --data d --out model/model.json", "is a file"),
        ("nightly --data d --out copied", "is not a link"),
        ("rollback --out o", "no current model"),
    ],
)
def test_bad_input(tmp_path, monkeypatch, command, cause):
    monkeypatch.chdir(tmp_path)
    Path("copied/current").mkdir(parents=True)
    Path("model").mkdir()
    Path("model/model.json").touch()
    assert cause in cli.refusal(*command.split())


def test_no_vendor_promotes_a_model_that_knows_the_vendors_speed_and_never_names_it(tmp_path):
    """The vendor's library is twice as fast, and alone has run the last problems."""
    problems = timings.problems(20)
    own = timings.table(problems[:-8], [timings.SHORT])
    vendor = timings.table(problems, [timings.SHORT]).assign(kernel="torch_gemm_fp16_rcr")
    timings.store(pd.concat([own, vendor.assign(time_us=vendor["time_us"] / 2)]), tmp_path)
    code, summary = stored_night(tmp_path, "--no-vendor")
    assert (code, summary["candidate"]["mean"]) == (0, 1)
    model = ModelFolder(tmp_path / "out" / "current")
    assert tilepick.select_kernel(64, 512, 512, model=model.path).name == timings.SHORT
    assert model.manifest["against_vendor"]["fp16 rcr"]["always"]["speedup"] == pytest.approx(0.5)
