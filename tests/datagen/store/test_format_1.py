"""Every later version must open this data folder, which `datagen` measured on a CPU. Never write it again."""

import shutil
from pathlib import Path

import pytest

from support.store import seen_from_outside
from tilepick import Gemm
from tilepick.datagen.store.folder import list_parts, read_parts
from tilepick.datagen.store.load import load_dataset

FIXTURE = Path(__file__).parents[2] / "fixtures" / "data-format-1"
SIZES = [(1, 64, 64), (7, 33, 129), (64, 64, 64), (96, 128, 256)]


@pytest.mark.filterwarnings("error::tilepick.TilepickWarning")
@pytest.mark.parametrize(("cache", "kernels", "total_us"), [("cold", 4, 1432.012), ("warm", 2, 4777.9308)])
def test_a_data_folder_of_format_1_opens_whole(tmp_path, cache, kernels, total_us):
    folder = shutil.copytree(FIXTURE, tmp_path / "data")
    data = load_dataset(folder, cache=cache)
    assert (data.device.name, data.device.arch) == ("cpu", "avx2")
    assert data.problems == [Gemm(*sizes, dtype="fp32") for sizes in SIZES]
    assert (len(data), data.time_us.sum()) == (4 * kernels, pytest.approx(total_us))
    assert [kernel.traits["family"] for kernel in data.kernels] == ["cpu"] * kernels
    frame = read_parts(list_parts(folder))
    assert (
        frame[["tflops", "samples", "error", "run", "toolchain", "driver", "source"]].notna().all(axis=None)
    )
    assert len(frame) == len(seen_from_outside(folder)) == 24
    assert sorted(path.name for path in folder.iterdir()) == sorted(path.name for path in FIXTURE.iterdir())
