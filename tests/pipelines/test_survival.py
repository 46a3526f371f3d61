"""Forks, kills and folders that cannot be written."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

import tilepick
from support import cli, timings
from tilepick.devices.presets import PRESETS
from tilepick.models.training import replace_folder as replacing
from tilepick.selection.locate import remember_trained
from tilepick.selection.model_folder import ModelFolder

pytestmark = pytest.mark.usefixtures("own_home")

FORKS = """
import os, signal, sys, threading, time
import tilepick
from tilepick.selection.model_folder import ModelFolder

read, loading = ModelFolder.read, threading.Event()
def slow(*arguments):
    if threading.current_thread().daemon:
        loading.set()
        time.sleep(float(sys.argv[1]))
    return read(*arguments)
ModelFolder.read = slow
threading.Thread(target=lambda: tilepick.select_kernel(8, 8, 8, device="h100"), daemon=True).start()
loading.wait()
if not os.fork():
    signal.alarm(60)
    print(tilepick.select_kernel(64, 64, 64, device="h100").name != "", flush=True)
    os._exit(0)
os.wait()
"""
DIES = """
import itertools, os, pathlib, signal, sys
from tilepick.models.training import replace_folder as replacing

new, folder, step, exchange = sys.argv[1:]
if exchange == "False":
    replacing._exchange = lambda *_: False
files, steps = {path.name: path.read_bytes() for path in pathlib.Path(new).iterdir()}, itertools.count()
def kill(event, arguments):
    moves = event == "os.rename" and not str(arguments[0]).endswith(".partial")
    if (moves or event == "shutil.rmtree") and next(steps) == int(step):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill)
replacing.replace_folder(pathlib.Path(folder), files)
"""


def python(*arguments):
    return subprocess.run([sys.executable, "-c", *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("seconds", [0.2, 600])
def test_a_child_forked_while_a_thread_loads_a_model_can_pick(seconds):
    assert python(FORKS, seconds).stdout == "True\n"


@pytest.mark.filterwarnings("ignore:.*was being replaced")
@pytest.mark.parametrize(("exchange", "step"), [(True, 0), (False, 0), (False, 1), (False, 2)])
def test_a_kill_while_a_model_is_replaced_leaves_a_whole_one(trained, tmp_path, exchange, step):
    folder = shutil.copytree(trained.model, tmp_path / "model")
    assert python(DIES, trained.model, folder, step, exchange).returncode == -signal.SIGKILL
    assert tilepick.select_kernel(64, 64, 64, model=folder).name in timings.KERNELS
    replacing.replace_folder(folder, {path.name: path.read_bytes() for path in trained.model.iterdir()})
    assert ModelFolder(folder).path == folder and not list(tmp_path.glob(".*.old"))


@pytest.fixture
def closed_home(own_home, monkeypatch):
    """Below a file, which stops root too."""
    monkeypatch.setenv("TILEPICK_HOME", os.path.join(os.devnull, "home"))  # noqa: PTH118


@pytest.mark.usefixtures("closed_home")
def test_building_without_a_home_is_refused_with_the_remedy(tmp_path):
    few = "--backend", "cpu", "--max-kernels", 1, "--jobs", 1, "--shapes", "wide:1"
    # In a new process, since workers are forked from a server that keeps an earlier test's environment.
    program = "import sys; from tilepick.pipelines.cli import main; sys.exit(main())"
    outcome = python(program, "datagen", "--data", tmp_path / "data", *few)
    assert outcome.returncode == 2 and "set $TILEPICK_HOME" in outcome.stderr


@pytest.mark.usefixtures("closed_home")
@pytest.mark.parametrize(
    ("command", "model"),
    [(["train", "--no-score"], "."), (["nightly", "--no-measure", "--min-problems", 4], "current")],
)
def test_a_model_that_cannot_be_made_the_default_is_still_a_success(tmp_path, command, model):
    data = timings.store(timings.table(timings.problems(8), [timings.SHORT, timings.UNALIGNED]), tmp_path)
    outcome = cli.run(*command, "--data", data, "--out", tmp_path / "out")
    assert outcome.code == 0 and "is not made the default" in outcome.err and "Errno" not in outcome.err
    assert ModelFolder(tmp_path / "out" / model).variants == [("fp16", "rcr", "none")]


def test_a_default_model_that_is_set_aside_or_gone_is_not_passed_over_in_silence(trained, tmp_path):
    folder = shutil.copytree(trained.model, tmp_path / "model")
    remember_trained(ModelFolder(folder).op, PRESETS["a100"], folder)
    aside = folder.rename(tmp_path / ".model.0123abcd.old")
    with pytest.warns(tilepick.TilepickWarning, match="was being replaced"):
        assert tilepick.select_kernel(64, 64, 64, device="a100").name in timings.KERNELS
    shutil.rmtree(aside)
    tilepick.reset()
    assert f"is gone from {folder}" in cli.run("select", 64, 64, 64, "--device", "a100").err


def test_a_missing_variant_is_not_called_a_missing_model(trained):
    remember_trained(ModelFolder(trained.model).op, PRESETS["a100"], trained.model)
    err = cli.run("select", 64, 64, 64, "--layout", "ccr", "--device", "a100").err
    assert "has no fp16 ccr kernels" in err and "no gemm model" not in err


def test_a_place_that_cannot_be_written_is_refused_before_training(trained):
    outcome = cli.run("train", "--data", trained.data, "--out", f"{os.devnull}/model")
    assert outcome.code == 2 and outcome.err.startswith(f"tilepick: cannot write in {os.devnull}")


def test_a_model_of_other_kernels_is_no_incumbent(tmp_path):
    frame = timings.table(timings.problems(10), [timings.SHORT, timings.TALL])
    frame.assign(kernel=frame["kernel"].map({timings.SHORT: "k0", timings.TALL: "k1"})).to_csv(
        tmp_path / "own.csv", index=False
    )
    cli.result("import", tmp_path / "own.csv", "--data", tmp_path / "data", "--device", "h100")
    places = "--data", tmp_path / "data", "--out", tmp_path / "out"
    summary = cli.result("nightly", *places, "--no-measure", "--min-problems", 4)
    assert (summary["outcome"], summary["incumbent"]) == ("promoted", None)
    assert "other kernels" in summary["reason"]


def test_a_dtype_without_kernels_is_not_offered_as_the_remedy():
    message = cli.refusal("select", 64, 64, 64, "--dtype", "fp32", "--device", "h100")
    assert "fp16, bf16" in message and message.count("fp32") == 1
