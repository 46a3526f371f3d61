"""Every later version must open these folders, which were measured on a CPU. Never write them again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tilepick
from tilepick.datagen.store.load import load_dataset
from tilepick.models import load_ranker
from tilepick.selection.model_folder import ModelFolder

FIXTURES = Path(__file__).parent / "fixtures"
PACKED = "cpu_gemm_fp32_rcr_packed"
pytestmark = pytest.mark.filterwarnings("error::tilepick.TilepickWarning")


@pytest.mark.parametrize(
    ("op", "rows", "problems", "total_us", "variants"),
    [
        ("gemm", 24, 8, 953.4252, [("fp32", "rcr", "bias"), ("fp32", "rcr", "none")]),
        ("blur", 20, 5, 365.595, [()]),
    ],
)
def test_a_data_folder_opens_whole(tmp_path, op, rows, problems, total_us, variants):
    data = load_dataset(shutil.copytree(FIXTURES / f"data-format-2-{op}", tmp_path / "data"))
    assert (data.op.name, len(data), len(data.problems), data.variants) == (op, rows, problems, variants)
    assert np.nansum(data.time_us) == pytest.approx(total_us)


@pytest.mark.parametrize(
    ("op", "fields", "name", "source", "best_us"),
    [
        ("gemm", (64, 64, 64, 1, "fp32", "rcr", "none"), f"{PACKED}_2x64x128_b16x256_v16", "measured", 7.659),
        (
            "gemm",
            (30, 90, 200, 1, "fp32", "rcr", "bias"),
            f"{PACKED}_8x16x384_b128x128_v16_bias",
            "model",
            21.78,
        ),
        ("blur", (100, 512), "BLOCK=8,ROWS=1", "model", 20.688),
    ],
)
def test_a_model_picks_and_predicts_as_it_did(op, fields, name, source, best_us):
    model = ModelFolder(FIXTURES / f"model-format-2-{op}")
    count = len(model.op.problem.size_fields)
    problem = model.op.make(fields[:count], fields[count:])
    pick = tilepick.select(op, **problem.as_dict(), model=model.path, device=model.device)
    assert (pick.name, pick.source) == (name, source)
    assert load_ranker(model.path).rank(problem)[0].time_us == pytest.approx(best_us, rel=1e-3)
