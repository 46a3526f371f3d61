"""GEMM's epilogue in models: borrowed, exported, and beside a kernel's trait of the same name."""

import csv
import random
import runpy

import pandas as pd
import pytest

import tilepick
from support import cli, timings
from support.gemm import GEMM
from tilepick import Gemm, Kernel
from tilepick.devices.presets import PRESETS
from tilepick.models import load_ranker
from tilepick.selection.select import selector_for

pytestmark = pytest.mark.filterwarnings("ignore::tilepick.TilepickWarning")

PROBLEMS = [Gemm(m, n, 512) for m in (8, 64, 512) for n in (256, 512, 1024, 2048)]
POOL = GEMM.pool(PRESETS["a100"], GEMM.default_variant)
USUAL, RARE, WRONG = [kernel.name for kernel in POOL if all(map(kernel.supports, PROBLEMS))][:3]


def model_of(rows, folder):
    return timings.train(pd.DataFrame(rows), folder, "--no-score", "--no-default").model


def timed(kernel, time_us, **fields):
    return [{"kernel": kernel, **p.as_dict(), "time_us": time_us, "status": "ok"} | fields for p in PROBLEMS]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Plain in fp16, and with GELU in fp16 and bf16."""
    rows = [*timed(USUAL, 10), *timed(RARE, 30), *timed(WRONG, 5, status="wrong")]
    for dtype in ("fp16", "bf16"):
        rows += timed(f"{USUAL}_gelu".replace("fp16", dtype), 12, dtype=dtype, epilogue="gelu")
    return model_of(rows, tmp_path_factory.mktemp("epilogues"))


def test_a_bias_takes_the_measured_winners_of_the_plain_product(tmp_path):
    winners = dict(enumerate(random.Random(0).choices([USUAL, RARE], k=100), 1))
    rows = [
        {"kernel": name, "m": m, "n": 256, "k": 512, "time_us": 10 if name == winner else 10.1}
        for m, winner in winners.items()
        for name in (USUAL, RARE)
    ]
    model = model_of(rows, tmp_path)
    for m, winner in winners.items():
        assert tilepick.select_kernel(m, 256, 512, epilogue="bias", model=model).name == f"{winner}_bias"


def test_a_kernel_that_was_wrong_is_not_lent(model):
    selector = selector_for("gemm", ("fp16", "rcr", "bias"), None, model)
    named = {selector.names[index] for index in selector.candidates(PROBLEMS[0].sizes)}
    assert f"{RARE}_bias" in named and f"{WRONG}_bias" not in named


def test_denying_the_plain_form_is_not_taken_for_a_typo(model):
    outcome = cli.run("select", 8, 256, 512, "--epilogue", "bias", "--model", model, "--deny", USUAL)
    assert outcome.out.startswith(f"{RARE}_bias") and "spelling" not in outcome.err


def test_a_table_of_picks_has_only_the_epilogues_that_are_asked_for(model, tmp_path):
    def exported(shapes, *options):
        source, out = tmp_path / "shapes.csv", tmp_path / "picks.csv"
        source.write_text(shapes)
        given = "--model", model, "--shapes", source, "--out", out, "--dtype", "fp16", *options
        assert cli.run("export", "--format", "csv", *given).code == 0
        return [(row.get("epilogue"), row["kernel"]) for row in csv.DictReader(out.read_text().splitlines())]

    fused = "gelu", f"{USUAL}_gelu"
    assert exported("m,n,k\n8,256,512\n") == [(None, USUAL)]
    assert exported("m,n,k\n8,256,512\n", "--epilogue", "gelu") == [fused]
    assert exported("m,n,k,epilogue\n8,256,512,gelu\n8,256,512,\n") == [fused, ("none", USUAL)]


def test_an_exported_file_never_assumes_an_epilogue(model, tmp_path):
    assert cli.run("export", "--format", "python", "--model", model, "--out", tmp_path / "pick.py").code == 0
    pick_name = runpy.run_path(str(tmp_path / "pick.py"))["pick_name"]
    assert pick_name(m=8, n=256, k=512) == USUAL
    assert pick_name(m=8, n=256, k=512, dtype="bf16", epilogue="gelu").endswith("_gelu")
    with pytest.raises(LookupError, match="no bf16 rcr none"):
        pick_name(m=8, n=256, k=512, dtype="bf16")


def test_an_epilogue_does_not_change_the_default_dtype(tmp_path):
    fused = f"{USUAL}_gelu"
    in_bf16 = fused.replace("fp16", "bf16")
    model = model_of([*timed(USUAL, 10), *timed(in_bf16, 12, dtype="bf16", epilogue="gelu")], tmp_path)
    assert tilepick.select_kernel(8, 256, 512, epilogue="gelu", model=model).name == fused
    assert cli.run("export", "--format", "python", "--model", model, "--out", tmp_path / "pick.py").code == 0
    with pytest.raises(LookupError, match="no fp16 rcr gelu"):
        runpy.run_path(str(tmp_path / "pick.py"))["pick_name"](m=8, n=256, k=512, epilogue="gelu")


def test_cks_files_refuse_an_epilogue(model, tmp_path):
    given = "--data", model.parent / "data", "--out", tmp_path / "out.json", "--epilogue", "gelu"
    assert "--epilogue" in cli.refusal("export", "--format", "ck-results", *given)


def test_scores_of_plain_products_have_no_slice_for_it(model, tmp_path):
    data = timings.store(pd.DataFrame(timed(USUAL, 10, k=1024)), tmp_path)
    slices = str(cli.result("evaluate", "--model", model, "--data", data)["slices"])
    assert "dtype fp16" in slices and "epilogue" not in slices


def test_cks_trait_reaches_the_times_that_explain_a_pick(tmp_path):
    name = "gemm_universal_fp16_rcr_compv3_{}_intrawave_False_False_False_False_64x64x64_2x2x1_32x32x16"
    model = model_of([*timed(name.format("cshuffle"), 10), *timed(name.format("default"), 30)], tmp_path)
    top = cli.result("select", 64, 512, 512, "--model", model, "--top", 2)["top"]
    assert [entry["time_us"] for entry in top] == pytest.approx([10, 30], rel=0.2)


def test_a_foreign_kernels_trait_of_that_name_rules_nothing_out(model):
    kernels = [Kernel(value, {"tile_m": 64, "epilogue": value}) for value in ("bias", "tma")]
    for epilogue in ("none", "gelu"):
        assert len(load_ranker(model).rank(Gemm(64, 512, 512, epilogue=epilogue), kernels)) == 2
