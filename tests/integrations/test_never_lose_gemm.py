"""Which products are left to PyTorch for speed, by what a model has learned of the vendor's library."""

import random
import shutil

import pandas as pd
import pytest

import tilepick
from support import cli, timings
from tilepick import Gemm
from tilepick.datagen.sweep.model_guide import ModelGuide
from tilepick.devices.discovery import host_cpu
from tilepick.devices.presets import PRESETS
from tilepick.integrations._torch import never_lose
from tilepick.kernel import Kernel
from tilepick.models.dataset import Row
from tilepick.ops.gemm import OP
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.select import selector_for
from tilepick.selection.vendor import vendor_comparison

SLOWER, UNSURE = "PyTorch is expected to be faster", "PyTorch may be faster"
FAR, OTHER_GPU = "outside the measured sizes", "not compared with PyTorch on this GPU"
OURS = [timings.SHORT, timings.MEDIUM]
GROUPS = [(64 * n, 64 * k) for n in range(8, 68, 6) for k in range(8, 68, 12)]
PROBLEMS = [Gemm(m, n, k) for n, k in GROUPS for m in (2, 9, 100, 150, 1500, 3000)]
# The vendor's library happens to be slow here, among problems that it wins.
ODD = Gemm(3000, *GROUPS[7])


def speedup(p):
    """Ours win on few rows and lose on many. Between, they win on average, but often lose."""
    if p.m < 32 or p == ODD:
        return 1.3
    return 0.8 if p.m > 512 else random.Random(str(p)).uniform(0.85, 1.25)


def table(problems):
    rows = [
        {"kernel": "torch_gemm_fp16_rcr", **p.as_dict(), "status": "ok"}
        | {"time_us": speedup(p) * min(timings.time_us(name, p) for name in OURS)}
        for p in problems
    ]
    return pd.concat([timings.table(problems, OURS), pd.DataFrame(rows)])


def train(frame, folder, device, *options):
    folder.mkdir(exist_ok=True)
    frame.to_parquet(folder / "table.parquet")
    cli.result("import", folder / "table.parquet", "--data", folder / "data", "--device", device)
    where = "--data", folder / "data", "--out", folder / "model", "--no-score", "--no-default"
    return timings.Trained(frame, folder / "data", folder / "model", cli.result("train", *where, *options))


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    return train(table(PROBLEMS), tmp_path_factory.mktemp("compared"), "a100", "--no-vendor")


@pytest.fixture(autouse=True)
def by_default(monkeypatch):
    monkeypatch.delenv("TILEPICK_ALWAYS", raising=False)


def why(problem, model, device="a100"):
    selector = selector_for("gemm", problem.variant, device, model)
    check = never_lose.SpeedCheck(selector, PRESETS[device])
    return check.why_pytorch(problem.sizes, selector.pick(problem.sizes))


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        (Gemm(5, 1000, 2000), None),
        (Gemm(2000, 1000, 2000), SLOWER),
        (Gemm(120, 1000, 2000), UNSURE),
        (Gemm(5, 100_000, 2000), FAR),
        (Gemm(5, 1000, 2000, batch=16), FAR),
        (ODD, None),
    ],
)
def test_by_default_and_when_told_otherwise(compared, problem, expected, monkeypatch):
    assert why(problem, compared.model) == expected
    assert tilepick.select("gemm", **problem.as_dict(), device="a100", model=compared.model).name in OURS
    monkeypatch.setenv("TILEPICK_ALWAYS", "1")
    assert why(problem, compared.model) is None


def test_a_variant_that_was_not_compared_goes_by_a_like_one(compared):
    def comparison(**fields):
        return vendor_comparison(ModelFolder(compared.model), Gemm(1, 2, 1, **fields).variant)

    for like in (comparison(dtype="bf16"), comparison(dtype="bf16", epilogue="bias")):
        assert like.of_pick((2000, 1000, 2000, 1)).expected < 0.9
    assert comparison(epilogue="swiglu") is comparison(layout="rrr") is None


def test_the_scores_are_those_of_the_made_up_timings(compared):
    scores = compared.notes["against_vendor"]["fp16 rcr"]
    assert scores["problems"] == len(PROBLEMS) and scores["always"]["losses"] > 1 / 3
    assert scores["share_run"] == pytest.approx(1 / 3, abs=0.03) and scores["as_served"]["losses"] < 0.02


def test_picks_are_scored_among_the_models_own_kernels(compared, tmp_path):
    table([Gemm(2000, 1000, 2000)]).to_parquet(tmp_path / "table.parquet")
    cli.result("import", tmp_path / "table.parquet", "--data", tmp_path / "data", "--device", "a100")
    scores = cli.result("evaluate", "--model", compared.model, "--data", tmp_path / "data")
    assert scores["methods"]["tilepick"]["mean"] == 1


@pytest.mark.filterwarnings("ignore::tilepick.TilepickWarning")
def test_what_was_never_compared(compared, trained):
    small = Gemm(5, 1000, 2000)
    assert why(small, compared.model, "h100") == why(small, trained.model) == OTHER_GPU
    assert why(small, None, "mi300x") == "no trained model"


def test_a_model_with_no_comparison_goes_by_the_shipped_one(compared, trained, tmp_path, monkeypatch):
    shutil.copytree(compared.model, tmp_path / "a100-gemm")
    monkeypatch.setattr(never_lose, "SHIPPED", tmp_path)
    assert [why(Gemm(m, 1000, 2000), trained.model) for m in (5, 2000)] == [None, SLOWER]


def test_a_model_that_may_pick_the_vendor_decides_by_its_picks(tmp_path):
    made = train(table(PROBLEMS[:30]), tmp_path, "a100")
    assert made.notes["against_vendor"] is None
    assert tilepick.select_kernel(2000, 512, 2000, device="a100", model=made.model).name.startswith("torch_")
    assert [why(Gemm(m, 100_000, 2000), made.model) for m in (5, 2000)] == [None, None]


def test_where_such_a_model_picks_the_vendor_a_bias_goes_there_too(tmp_path):
    ours = OP.pool(PRESETS["a100"], ODD.variant)[0].name
    rows = [
        {"kernel": name, **p.as_dict(), "time_us": time_us}
        for p in PROBLEMS[:30]
        for name, time_us in ((ours, 10), ("torch_gemm_fp16_rcr", 13 if p.m < 32 else 8))
    ]
    frame = pd.DataFrame(rows)
    other = OP.pool(PRESETS["a100"], ODD.variant)[1].name
    model = train(pd.concat([frame, frame[::2].assign(kernel=other, time_us=20)]), tmp_path, "a100").model
    assert [why(Gemm(m, 512, 2048, epilogue="bias"), model) for m in (5, 2000)] == [None, SLOWER]


def test_a_guided_run_measures_the_vendor_where_it_is_hopeless():
    *own, vendor = pool = [*OP.pool(PRESETS["a100"], ODD.variant)[:30], Kernel("torch_gemm_fp16_rcr")]
    known = [Row(p, kernel, 1000 if kernel is vendor else 10) for p in PROBLEMS[:12] for kernel in pool]
    chosen = next(ModelGuide(OP, PRESETS["a100"], 0, known).strategy(ODD, pool))
    assert vendor in chosen and len(chosen) < len(own) / 2


def test_too_few_of_the_vendors_timings_are_refused(trained, tmp_path):
    assert "--backend torch" in cli.refusal("train", "--data", trained.data, "--out", tmp_path, "--no-vendor")


def test_a_damaged_comparison_is_an_error(compared, tmp_path):
    model = shutil.copytree(compared.model, tmp_path / "model")
    (model / "vendor.json.gz").write_bytes(b"")
    with pytest.raises(tilepick.ModelError, match=r"vendor\.json\.gz is damaged"):
        why(ODD, model)


def test_calls_are_counted_and_a_pin_wins(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    from support.torch_cases import assert_right
    from tilepick.integrations import torch as tp

    kernel = OP.pool(host_cpu(), ("fp32", "rcr"))[0].name
    rows = [
        {"kernel": name, "m": m, "n": n, "k": 64, "dtype": "fp32", "time_us": time_us}
        for n in range(32, 352, 16)
        for m in (1, 4, 64, 128)
        for name, time_us in ((kernel, 10), ("torch_gemm_fp32_rcr", 13 if m < 16 else 8))
    ]
    monkeypatch.setenv("TILEPICK_MODEL", str(train(pd.DataFrame(rows), tmp_path, "cpu", "--no-vendor").model))
    few, many, weight = (torch.randn(rows, 64) for rows in (2, 100, 72))
    tp.stats(reset=True)
    for x in (few, many, many):
        assert_right(tp.linear(x, weight), "linear", [x, weight])
    assert tp.stats(reset=True) == {"run": {"linear": 1}, "left_to_pytorch": {"linear": {SLOWER: 2}}}
    tilepick.pin(Gemm(100, 72, 64, dtype="fp32"), kernel)
    assert_right(tp.linear(many, weight), "linear", [many, weight])
    assert tp.stats() == {"run": {"linear": 1}, "left_to_pytorch": {}}
