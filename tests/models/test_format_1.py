"""Every later version must open this model folder, made from a few H100 timings. Never write it again."""

from pathlib import Path

import pytest

import tilepick
from support import cli
from tilepick.models import load_ranker

MODEL = Path(__file__).parents[1] / "fixtures" / "model-format-1"


@pytest.mark.parametrize(
    ("sizes", "name", "source", "best_us"),
    [
        ((54, 4096, 128), "tma_64x64x128_w4_s6_sk1_al1x8x8", "measured", 3.05),
        ((3, 4096, 4096), "ptr_16x16x256_w2_s5_sk1_al1x8x8", "model", 14.266),
        ((200, 1000, 2048), "tma_64x64x128_w4_s6_sk1_al1x8x8", "model", 6.814),
        ((5000, 6000, 700), "ptr_128x128x32_w8_s3_sk1_al1x1x2", "model", 245.952),
        ((77, 333, 1001), "ptr_64x128x32_w4_s3_sk1_al1x1x1", "model", 7.305),
    ],
)
def test_it_picks_and_predicts_as_it_did(sizes, name, source, best_us):
    pick = tilepick.select_kernel(*sizes, model=MODEL, device="h100")
    assert (pick.name, pick.source) == (f"triton_gemm_fp16_rcr_{name}", source)
    assert load_ranker(MODEL).rank(tilepick.Gemm(*sizes))[0].time_us == pytest.approx(best_us, rel=1e-3)


def test_its_whole_tree_exports(tmp_path):
    assert cli.run("export", "--model", MODEL, "--format", "c", "--out", tmp_path / "picks.h").code == 0
    assert (tmp_path / "picks.h").read_text().count('"triton_gemm_') == 14
