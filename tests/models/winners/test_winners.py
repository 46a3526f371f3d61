"""Tables of winners alone: what is learned, what is said of it, and what is written back for aiter."""

import math
import random
import shutil
import subprocess

import pandas as pd
import pytest

import tilepick
from support import aiter
from support.cli import refusal, result, run
from tilepick.datagen.store.load import load_dataset
from tilepick.models.ranker import load_predictor
from tilepick.models.scoring.methods import OURS
from tilepick.models.scoring.scores import Outcome
from tilepick.models.validity import screened
from tilepick.models.winners.baselines import NEAREST_ON_LINE
from tilepick.ops.lookup import get_op
from tilepick.pipelines.comparison import Comparison
from tilepick.pipelines.train import TrainingOptions, train_model
from tilepick.selection.model_folder import ModelFolder

HEADER = "gfx,cu_num,M,N,K,libtype,kernelId,splitK,us,kernelName,tflops,bw,errRatio"
LINES = [(512, 7168), (2048, 1024), (4096, 512), (1024, 4096), (8192, 2048), (3072, 1536)]
TOKENS = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096]


def name(tile_m):
    return f"a8w8_blockscale_1x128x128_256x{tile_m}x64x128_16x16_1x1_intrawave_v1"


def winner(m, n, k):
    """Its id, splitK and tile. One line has a step of its own, and one kernel wins once."""
    if (m, n) == (4096, 8192):
        return 9, 0, 256
    if m <= 16:
        return 1, 3 if n == 512 else 0, 16
    return (2, 0, 64) if m <= (1024 if n == 2048 else 128) else (3, 0, 128)


def row(m, n, k):
    number, split, tile = winner(m, n, k)
    return f"gfx950,256,{m},{n},{k},ck,{number},{split},{3 + m * n * k / 4e8:.4f},{name(tile)},,1.50,0.0"


ROWS = [row(m, n, k) for n, k in LINES for m in TOKENS]


def imported(folder, rows, header=HEADER):
    (folder / "tuned.csv").write_text("\n".join([header, *rows]))
    result("import", folder / "tuned.csv", "--data", folder / "data", "--device", "mi355x")
    return folder / "data"


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A folder with `data` and `model`, and what training printed."""
    folder = tmp_path_factory.mktemp("winners")
    trained = run("train", "--data", imported(folder, ROWS), "--out", folder / "model", "--no-default")
    assert trained.code == 0, trained.err
    return folder, trained.out


def picked(folder, m, n, k):
    return tilepick.select_kernel(m, n, k, dtype="fp8", model=folder / "model", device="mi355x")


def test_scores_are_of_agreement_and_claim_no_efficiency(tuned):
    folder, printed = tuned
    assert "Agreement with the tuner on 78 problems" in printed
    assert "among measured" not in printed and "Efficiency on" not in printed
    scores = ModelFolder(folder / "model").manifest["scores"]
    ours = scores["agreement"][OURS]
    assert ours["gaps in a line"]["problems"] + ours["new lines"]["problems"] == 78
    assert 0.7 < ours["all"]["top1"] < 1
    assert scores["methods"][OURS]["mean"] is scores["methods"][OURS]["mean_among_measured"] is None
    assert (
        run("report", "--data", folder / "data", "--model", folder / "model", "--out", folder / "r.html").code
        == 0
    )
    page = (folder / "r.html").read_text()
    assert f"{ours['all']['top1']:.1%}" in page and "mean efficiency" not in page


def test_gaps_follow_their_own_line(tuned):
    for m, n, k in [(3, 512, 7168), (3, 1024, 4096), (700, 2048, 1024), (700, 1024, 4096), (90, 4096, 512)]:
        traits = picked(tuned[0], m, n, k).traits
        assert (traits["kernelId"], traits["splitK"], traits["tile_m"]) == winner(m, n, k)


def test_new_problems_on_a_known_line_are_scored_without_training(tuned, tmp_path):
    data = imported(tmp_path, [row(m, 1024, 4096) for m in (3, 48, 700, 3000, 16)])
    scores = result("evaluate", "--model", tuned[0] / "model", "--data", data)
    assert scores["agreement"][OURS]["gaps in a line"] == {"problems": 4, "top1": 1, "top5": 1, "no_pick": 0}


def test_no_kernel_is_picked_for_a_problem_unlike_those_that_it_won(tuned):
    assert picked(tuned[0], 100_001, 4096, 1024).traits["tile_m"] == 128
    once = picked(tuned[0], 4096, 8192, 2048)
    assert once.traits["tile_m"] == 256
    assert not any(
        once.supports(tilepick.Gemm(*s)) for s in [(1024, 8192, 2048), (4096, 2048, 2048), (9000, 8192, 2048)]
    )
    for sizes in [(64, 4096, 1000), (64, 4100, 1024), (64, 4096, 128), (64, 1 << 20, 1024)]:
        with pytest.raises(tilepick.NoKernelError, match="seen to run"):
            picked(tuned[0], *sizes)


def test_the_table_for_aiter(tuned, tmp_path):
    (tmp_path / "untuned.csv").write_text(
        "M,N,K\n3,512,7168\n700,2048,1024\n16,512,7168\n8,4096,1000\n5000,2048,1024\n"
    )
    arguments = (
        "--model",
        tuned[0] / "model",
        "--shapes",
        tmp_path / "untuned.csv",
        "--out",
        tmp_path / "out.csv",
    )
    said = run("export", "--format", "aiter", *arguments).err
    header, *lines = (tmp_path / "out.csv").read_text().splitlines()
    assert (header, sorted(lines[:78])) == (HEADER, sorted(ROWS))
    # aiter's padding serves M = 3 and 700 with measured rows.
    assert lines[78:] == [f"gfx950,256,5000,2048,1024,ck,3,0,,{name(128)},,,"]
    assert "78 rows kept, and 1 added" in said and "N=4096 K=1000" in said
    assert "Do not name it in an AITER_CONFIG variable" in said
    # aiter indexes the table by these, which must be whole numbers and unique.
    table = pd.read_csv(tmp_path / "out.csv").set_index(["gfx", "cu_num", "M", "N", "K"])
    assert table.to_dict("index")["gfx950", 256, 4, 512, 7168]["splitK"] == 3
    assert table["kernelId"].dtype == table["splitK"].dtype == "int64"


def test_the_export_keeps_aiters_merged_tables_and_another_cards_rows(tuned, tmp_path, monkeypatch):
    monkeypatch.delenv(aiter.VARIABLE, raising=False)
    # The first is slower than the imported row of its key, and the second serves one of the shapes.
    shipped = [
        aiter.row(16, 512, 7168, aiter.MI355X, 32, "99"),
        aiter.row(8192, 2048, 1024, aiter.MI355X, 32),
    ]
    aiter.write(tmp_path / "configs" / aiter.NAME, shipped[:1])
    aiter.write(tmp_path / "configs" / "model_configs" / f"llama_{aiter.NAME}", shipped[1:])
    out = aiter.write(tmp_path / "out.csv", [other_card := aiter.row(16, 512, 7168)])
    shapes = aiter.write(tmp_path / "shapes.csv", ["5000,2048,1024", "5000,3072,1536"], "M,N,K")
    command = ("export", "--format", "aiter", "--model", tuned[0] / "model", "--shapes", shapes, "--out", out)
    said = run(*command, "--tables", tmp_path / "configs").err
    lines = out.read_text().splitlines()
    assert {*shipped, other_card, row(4096, 2048, 1024)} <= set(lines)
    assert pd.read_csv(out).query("us.isna()")["N"].tolist() == [3072]
    assert f"export {aiter.VARIABLE}={out}" in said and "left out 5 measured rows" in said
    run(*command, "--tables", tmp_path / "configs", "--deny", name(128))
    assert name(128) not in pd.read_csv(out).query("us.isna()")["kernelName"].tolist()


def test_a_table_from_a_spreadsheet_is_written_as_aiter_spells_it_and_keeps_its_conditions(tmp_path):
    header = "CU_NUM;m;n;k;Bias;dtype;libtype;solidx;SplitK;us;KernelName"
    rows = [
        "256;16;1.024;4096;TRUE;torch.bfloat16;hipblaslt;7;0;8,5;",
        "256;32;1.024;4096;FALSE;torch.bfloat16;asm;1;4;9,25;A",
    ]
    result(
        "train",
        "--data",
        imported(tmp_path, rows, header),
        "--out",
        tmp_path / "m",
        "--no-score",
        "--no-default",
    )
    (tmp_path / "new.csv").write_text(
        "M,N,K,bias\n30,1024,4096,True\n16,1024,4096,False\n64,1024,4096,True\n"
    )
    run(
        "export",
        "--format",
        "aiter",
        "--model",
        tmp_path / "m",
        "--shapes",
        tmp_path / "new.csv",
        "--out",
        tmp_path / "o",
    )
    assert (tmp_path / "o").read_text().splitlines() == [
        "cu_num,M,N,K,bias,dtype,libtype,solidx,splitK,us,kernelName",
        "256,16,1024,4096,True,torch.bfloat16,hipblaslt,7,0,8.5,",
        "256,32,1024,4096,False,torch.bfloat16,asm,1,4,9.25,A",
        "256,30,1024,4096,True,torch.bfloat16,hipblaslt,7,0,,",
        "256,16,1024,4096,False,torch.bfloat16,asm,1,4,,A",
    ]


def test_a_log_of_aiters_states_the_conditions_too(tmp_path):
    header = "cu_num,M,N,K,bias,dtype,outdtype,libtype,solidx,splitK,us,kernelName"
    rows = [
        "256,16,1024,4096,True,torch.bfloat16,torch.bfloat16,asm,7,0,8.5,A",
        "256,32,1024,4096,False,torch.bfloat16,torch.bfloat16,asm,1,0,9.5,B",
    ]
    run("train", "--data", imported(tmp_path, rows, header), "--out", tmp_path / "m", "--no-default")
    line = (
        "shape is M:{}, N:1024, K:4096 dtype='torch.bfloat16' otype='torch.{}' bias=True, not found tuned\n"
    )
    (tmp_path / "log").write_text(line.format(32, "bfloat16") * 2 + line.format(20, "float32"))
    files = ("--model", tmp_path / "m", "--shapes", tmp_path / "log", "--out", tmp_path / "o")
    assert "1 shapes are left to aiter" in run("export", "--format", "aiter", *files).err
    assert (tmp_path / "o").read_text().splitlines()[3:] == [
        "256,32,1024,4096,True,torch.bfloat16,torch.bfloat16,asm,7,0,,A"
    ]


@pytest.mark.parametrize(
    ("kernel", "split", "unlike"),
    [
        ("_ZN5aiter9gemm_m64_n1024_k4608_m82E", 0, (64, 2048, 4608)),
        ("flydsl_gemm5_t16x64x64_split_k9", 9, (64, 1024, 4096)),
        ("_ZN5aiter9bf16gemm_tn_32x64_pf3E", 9, (64, 1024, 4096)),
    ],
)
def test_a_kernel_is_kept_to_its_shape_and_to_what_its_splits_divide(tmp_path, kernel, split, unlike):
    data = load_dataset(imported(tmp_path, [f"gfx950,256,64,1024,4608,asm,1,{split},5,{kernel},,1,0"]))
    (kept,) = screened(data).kernels
    assert kept.supports(data.problems[0])
    assert not kept.supports(tilepick.Gemm(*unlike, dtype=data.problems[0].dtype))


def test_a_second_row_for_one_problem_frees_no_kernel(tmp_path):
    data = load_dataset(imported(tmp_path, [*ROWS, "gfx950,256,1,512,7168,ck,77,0,1.5,stale,,1,0"]))
    (stale,) = (kernel for kernel in screened(data).kernels if kernel.name == "stale")
    assert [stale.supports(tilepick.Gemm(m, 512, 7168, dtype="fp8")) for m in (2, 4096)] == [True, False]


def test_a_model_of_other_tables_has_none_for_aiter(tmp_path):
    said = refusal(
        "export", "--format", "aiter", "--device", "h100", "--shapes", "edge", "--out", tmp_path / "o"
    )
    assert "holds no rows of aiter's" in said


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_c_header_has_the_steps_and_each_part_once(tuned, tmp_path):
    assert (
        run("export", "--format", "c", "--model", tuned[0] / "model", "--out", tmp_path / "pick.h").code == 0
    )
    assert (tmp_path / "pick.h").stat().st_size < 100_000
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "pick.h"\nint main(void) { puts(tilepick_select(700, 2048, 1024)); }'
    )
    subprocess.run(["cc", "main.c"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True).strip() == name(64)


def test_winners_mixed_with_timed_losers(tmp_path):
    dense = [
        f"gfx950,256,{m},6144,3072,ck,{number},0,{2 + abs(math.log2(tile / m)):.4f},{name(tile)},,,0"
        for m in (8, 16, 48, 64, 200, 900)
        for number, tile in ((1, 16), (2, 64), (3, 128))
    ]
    data = load_dataset(imported(tmp_path, ROWS + dense))
    assert (data.winner_only.sum(), len(data.problems)) == (78, 84)
    train_model(data, tmp_path / "model", TrainingOptions(), False, False, print, make_default=False)
    assert 0 < load_predictor(ModelFolder(tmp_path / "model")).dense_shares["fp8", "rcr", "none"] < 1
    assert [picked(tmp_path, m, 6144, 3072).traits["tile_m"] for m in (12, 56, 700)] == [16, 64, 128]
    comparison = Comparison(data.op, "seen")
    comparison.add(tmp_path / "model", data)
    scores = comparison.to_json()
    assert (scores["methods"][OURS]["problems"], scores["agreement"][OURS]["all"]["problems"]) == (6, 78)


def outcomes(efficiencies, winner_only):
    return [Outcome(tilepick.Gemm(1, 1, 1), "a", "ok", "a", x, x, x, winner_only) for x in efficiencies]


@pytest.mark.parametrize(
    ("ours", "theirs", "winner_only", "served"),
    [
        ([1] * 8 + [0] * 4, [1] * 9 + [0] * 3, True, "nearest shape"),
        ([1] * 9 + [0] * 3, [1] * 9 + [0] * 3, True, None),
        ([0.9] * 12, [0.95] * 12, False, "nearest shape"),
        ([0.9] * 12, [0.8, 1] * 5 + [0.9, 1], False, None),
    ],
)
def test_when_a_baseline_is_better(ours, theirs, winner_only, served):
    results = {OURS: outcomes(ours, winner_only), "nearest shape": outcomes(theirs, winner_only)}
    assert Comparison(get_op("gemm"), "", results).better_baseline() == served


def test_a_better_baseline_is_served_and_named(tuned, tmp_path, monkeypatch):
    lost = Comparison(
        get_op("gemm"), "", {OURS: outcomes([0] * 10, True), NEAREST_ON_LINE: outcomes([1] * 10, True)}
    )
    monkeypatch.setattr("tilepick.pipelines.train.score_held_out", lambda *_: lost)
    printed = run("train", "--data", tuned[0] / "data", "--out", tmp_path / "model", "--no-default").out
    assert f'lost to the baseline "{NEAREST_ON_LINE}"' in printed
    # Between 128 and 256, the nearer by ratio changes at 181.
    assert [picked(tmp_path, m, 1024, 4096).traits["tile_m"] for m in (170, 190)] == [64, 128]


def test_kernels_without_traits_are_told_apart_by_where_they_won(tmp_path):
    rng, rows = random.Random(0), []
    for _ in range(60):
        m, n, k = round(2 ** rng.uniform(0, 11)), 256 << rng.randrange(6), 256 << rng.randrange(5)
        rows.append(f"k{min(128, max(16, 1 << (m - 1).bit_length()))},{m},{n},{k},fp8,{3 + m * n * k / 4e8}")
    data = imported(tmp_path, rows, "kernel,m,n,k,dtype,us")
    result("train", "--data", data, "--out", tmp_path / "model", "--no-score", "--no-default")
    assert [picked(tmp_path, m, 1536, 1280).name for m in (5, 24, 48, 500)] == ["k16", "k32", "k64", "k128"]
