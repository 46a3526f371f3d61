"""A Python op file is verified, timed and supervised as tilepick's own kernels are."""

import time
from functools import partial

import pandas as pd
import pytest

from support import SUPPORT, cli
from tilepick.errors import CaptureError, InputError
from tilepick.kernels.op_files.version import libraries, source_version
from tilepick.kernels.runner import Measurement, Timing
from tilepick.ops.lookup import open_op

pytest.importorskip("torch")

import torch

from tilepick.kernels.measuring.torch_timer import TorchTimer
from tilepick.kernels.op_files.tensors import Inputs
from tilepick.kernels.op_files.torch_worker import UNREFERENCED, TorchWorker
from tilepick.kernels.op_files.trial import Trial

SOURCE = (SUPPORT / "faulty_op.py").read_text()
VERDICTS = {
    **dict.fromkeys(("none", "also_none", "slow", "scribbles"), "ok"),
    **dict.fromkeys(("off", "lazy", "half", "shape", "overruns", "overruns_input"), "wrong"),
    **dict.fromkeys(("refuses", "overruns_and_raises"), "unsupported"),
    "raises": "crashed",
}
PLACES = ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)]


def changed(folder, changes="", name="op.py"):
    path = folder / name
    path.write_text(SOURCE.replace("**ARGUMENTS", f"**ARGUMENTS | dict({changes})"))
    return path


def measured(path, place="cpu", only=None, seed=0):
    """In this process, by fault."""
    op = open_op(str(path))
    worker = TorchWorker(op, place == "cpu", capture=True)
    kernels = [k for k in op.pool(worker.device, ("fp32",)) if not only or k.traits["FAULT"] in only]
    timing = Timing("warm" if place == "cpu" else "cold", seed=seed)
    return {
        r.kernel.removeprefix("FAULT="): r
        for r in worker.measure(op.make((9, 24), ("fp32",)), kernels, timing)
    }


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("seed", range(4))
def test_each_fault_is_found_whatever_ran_before_it(tmp_path, place, seed):
    results = measured(changed(tmp_path), place, seed=seed)
    assert {name: result.status for name, result in results.items()} == VERDICTS
    assert results["slow"].time_us > results["none"].time_us > 0
    assert "unwritten" in results["lazy"].reason and "shapes" in results["shape"].reason
    assert "past the end" in results["overruns"].reason
    assert results["none"].reason is None


@pytest.mark.parametrize("seed", range(4))
def test_without_a_reference_the_majority_decides_and_the_rows_say_so(tmp_path, seed):
    results = measured(changed(tmp_path, "reference=None"), seed=seed)
    assert {name: result.status for name, result in results.items()} == VERDICTS
    assert (results["none"].reason, results["none"].suspect) == (UNREFERENCED, None)


def test_a_minority_that_happens_to_run_first_is_outvoted(tmp_path):
    configs = [{"FAULT": "off" if copy < 4 else "none", "COPY": copy} for copy in range(9)]
    path = changed(tmp_path, f"reference=None, config={configs}")
    for seed in range(12):
        passed = {name for name, result in measured(path, seed=seed).items() if result.status == "ok"}
        assert passed == {f"none,COPY={copy}" for copy in range(4, 9)}


def test_without_a_majority_nothing_is_trusted(tmp_path):
    path = changed(tmp_path, "reference=None")
    assert {result.status for result in measured(path, only=("none", "off")).values()} == {"wrong"}
    assert measured(path, only=("off",))["off"].suspect


def test_a_tensor_may_be_resized_into_its_guard_band(tmp_path):
    grown = "launch=lambda c, x, *_: torch.add(x, x, out=x.new_empty(0)), reference=lambda x, *_: 2 * x"
    assert measured(changed(tmp_path, grown), only=("none",))["none"].status == "ok"


def test_a_vote_ends_at_the_deadline(tmp_path):
    op = open_op(str(changed(tmp_path, "reference=None, launch=lambda *_: None")))
    worker = TorchWorker(op, on_cpu=True, capture=True)
    asked = op.make((9, 24), ("fp32",)), op.pool(worker.device, ("fp32",)), Timing()
    assert worker.measure(*asked, deadline=time.monotonic() - 1) == []
    with pytest.raises(InputError, match="returned no tensor"):
        worker.measure(*asked)


@pytest.mark.parametrize(
    ("line", "remedy"),
    [("import absent_package", "install that package, or mend that line"), ("1 / 0", "mend that line")],
)
def test_a_file_that_does_not_run_gets_a_remedy_that_fits(tmp_path, line, remedy):
    (tmp_path / "op.py").write_text(line)
    with pytest.raises(InputError, match=rf"at line 1 \(.*\); {remedy}$"):
        open_op(str(tmp_path / "op.py"))


def test_the_tolerance_is_the_users_to_set(tmp_path):
    assert measured(changed(tmp_path, "tolerance=0.2"), only=("off",))["off"].status == "ok"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ("inputs=lambda p: p.height", "inputs: it raised AttributeError at line"),
        ("inputs=lambda p: None", "inputs: it returned no tensor"),
        ("launch=lambda config, x: x", "launch: it raised TypeError"),
        ("launch=lambda *_: None", "launch: it returned no tensor"),
        ("reference=lambda x, *_: x * torch.nan", "reference: it returned no finite value"),
        ("reference=lambda x, *_: x @ x", "reference: it raised RuntimeError at line"),
        ("launch=3", "launch: it is 3; give a function"),
        ("config={'FAULT': 'none'}", "config FAULT: give a list"),
        ("config={'FAULT': []}", "config: give each setting at least one value"),
        ("config=[{'FAULT': [1]}]", "is no configuration"),
        ("sizes={'rows': range(9), 'width': [8]}", "rows: give its values as a list or a range of positive"),
        ("variants={'dtype': ['fp32']}", "variants: map each name to its one default"),
        ("rules=['BLOCK > 3']", "rules: 'BLOCK > 3' reads BLOCK"),
        ("rules=['1 > 3']", "rules: they rule out every configuration"),
        ("tolerance='1%'", "tolerance: it is '1%'"),
        ("refrence=None", "refrence"),
    ],
)
def test_a_mistake_names_the_file_and_the_field(tmp_path, changes, cause):
    with pytest.raises(InputError) as raised:
        measured(changed(tmp_path, changes))
    assert str(tmp_path / "op.py") in str(raised.value) and cause in str(raised.value)


def test_only_a_change_of_code_makes_timings_stale(tmp_path):
    def version(*edit):
        text = "import tilepick, beside\n"
        text += 'OP = tilepick.TorchOp("x", {"n": [1]}, config={"B": [1]}, inputs=id, launch=id)'
        path = tmp_path / f"op{len(list(tmp_path.iterdir()))}.py"
        path.write_text(text.replace(*edit))
        return source_version(open_op(str(path)))

    (tmp_path / "beside.py").write_text("STEP = 1")
    first = version("", "")
    assert version("[1]", "[1, 2]") == version("\n", "  # a comment\n\n") == first
    assert version("launch=id", "launch=abs") != first
    (tmp_path / "beside.py").write_text("STEP = 2")
    assert version("", "") != first


def test_a_package_beside_the_file_counts_whole_with_what_it_imports(tmp_path):
    package = tmp_path / "beside_package"
    (package / "inner").mkdir(parents=True)
    modules = {
        "__init__.py": "",
        "inner/__init__.py": "from . import launcher",
        "inner/launcher.py": "from ..kernel import pandas",
        "kernel.py": "import pandas",
    }
    for name, text in modules.items():
        (package / name).write_text(text)

    def opened():
        path = tmp_path / f"op{len(list(tmp_path.iterdir()))}.py"
        path.write_text(f"import beside_package.inner\n{SOURCE}")
        return open_op(str(path))

    assert f"pandas {pd.__version__}" in libraries(opened())
    versions = {source_version(opened())}
    for name, text in modules.items():
        (package / name).write_text(f"{text}\nSTEP = 2")
        versions.add(source_version(opened()))
    assert len(versions) == 1 + len(modules)


def test_a_crash_or_a_failed_build_costs_only_its_pair(tmp_path):
    faults = "config={'FAULT': ['none', 'aborts', 'unbuilt']}, build=lambda c: 1 / (c['FAULT'] != 'unbuilt')"
    command = (
        "datagen",
        "--op",
        changed(tmp_path, faults),
        "--data",
        tmp_path / "data",
        "--shapes",
        "wide:1",
    )
    cli.result(*command, "--backend", "cpu", "--jobs", 1)
    rows = pd.read_parquet(tmp_path / "data").set_index("kernel")
    assert rows["status"].to_dict() == {
        "FAULT=none": "ok",
        "FAULT=aborts": "crashed",
        "FAULT=unbuilt": "build_failed",
    }
    assert "SIGABRT" in rows["reason"]["FAULT=aborts"] and rows["toolchain"].str.startswith("torch ").all()


@pytest.mark.gpu
def test_a_launch_that_cannot_be_captured_is_timed_with_events(tmp_path):
    outcome = cli.run("bench", "--op", changed(tmp_path, "config={'FAULT': ['none', 'waits']}"), 9, 24)
    assert outcome.code == 0 and outcome.out.count(" pass ") == 2
    assert "cannot be captured" in outcome.err


def test_a_winner_whose_graph_lacks_its_work_is_found_out(tmp_path):
    class Capturing(TorchTimer):
        def clock(self, launches, restore=None, warm_ups=0):
            graphs = {name: [partial(replayed, work) for work in works] for name, works in launches.items()}
            for works in graphs.values():
                works[0]()
            return super().clock(graphs, restore, warm_ups)

    in_graph = []

    def replayed(work):
        in_graph.append(work)
        work()
        in_graph.clear()

    op, output = open_op(str(changed(tmp_path, "reference=lambda *_: torch.ones(1)"))), torch.zeros(1)
    trial = Trial(op, Inputs(op, op.make((9, 24), ("fp32",)), torch.device("cpu"), "", 0))
    timer = Capturing("cpu", 64)
    timer.captures = True

    def whole(*_):
        time.sleep(0.002)
        return output.fill_(1)

    def timed(launches):
        return trial.race([Measurement(name) for name in launches], launches, timer, Timing())

    launches = dict.fromkeys("abcd", whole)
    assert [result.kernel for result in timed(launches) if result.time_us] == list(launches)
    with pytest.raises(CaptureError):
        timed(launches | {"left out": lambda *_: output if in_graph else output.fill_(1)})


def test_an_input_in_any_dtype_can_be_made(tmp_path):
    kinds = "(torch.float8_e4m3fn, torch.float4_e2m1fn_x2, torch.bool)"
    made = f"inputs=lambda p: (*inputs(p), [torch.empty(3, dtype=kind) for kind in {kinds}])"
    calls = "launch=lambda c, *a: launch(c, *a[:3]), reference=lambda *a: reference(*a[:3])"
    assert measured(changed(tmp_path, f"{made}, {calls}"), only=("none",))["none"].status == "ok"


@pytest.mark.parametrize("place", PLACES)
def test_a_launch_that_is_wrong_every_fourth_time_is_caught(tmp_path, place):
    results = measured(changed(tmp_path, 'config={"FAULT": ["none", "flaky"]}'), place)
    assert (results["none"].status, results["flaky"].status) == ("ok", "wrong")
    assert results["flaky"].reason.startswith("it passed at first")
