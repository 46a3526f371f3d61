"""CK's own kernel lists, ninja project and executables."""

from pathlib import Path

import pandas as pd
import pytest

from support.cli import result
from tilepick.features.names import parse_name
from tilepick.kernels.ck.tree import BuildTree


def test_every_listed_kernel_parses(ck):
    lists = sorted(ck.build.glob("tile_engine/**/*kernel_list.txt"))
    lines = [line.split("|") for path in lists for line in path.read_text().splitlines()]
    for name, tile, *_ in lines:
        traits = parse_name(name).traits
        stems = ("tile", "warp", "warp_tile")
        assert "_".join("x".join(str(traits[f"{stem}_{axis}"]) for axis in "mnk") for stem in stems) == tile
    print(f"\n{len(lines)} tile-engine names in {len(lists)} lists parse")
    assert len(lines) > 1000


def test_every_listed_forward_attention_kernel_parses(ck):
    files = (ck.build / "example/ck_tile/01_fmha/fwd_blob_list.txt").read_text().split()
    names = [Path(file).stem for file in files if Path(file).name.startswith("fmha_fwd_d")]
    assert [name for name in names if not parse_name(name)] == []
    print(f"\n{len(names)} attention names parse")
    assert len(names) > 100


@pytest.fixture
def one_kernel(ck, monkeypatch):
    """A small one, which compiles soonest, as the whole pool."""
    stem = "compv3_default_intrawave_False_False_False_False_64x64x64_2x2x1_32x32x16"
    (name,) = (name for name in BuildTree(ck.build).names(("fp16", "rcr")) if name.endswith(stem))
    monkeypatch.setattr(BuildTree, "names", lambda *_: [name])
    return name


def test_datagen_builds_a_kernel_and_runs_it(ck, double, one_kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(double))
    (tmp_path / "shapes.csv").write_text("m,n,k\n100,128,256\n")

    def row(folder):
        # CK's reference on the GPU would need a GPU.
        where = ["--build-dir", ck.build, "--device", "mi300x", "--verify", "cpu", "--build-timeout", 3600]
        result("datagen", "--data", tmp_path / folder, "--shapes", tmp_path / "shapes.csv", *where)
        return pd.read_parquet(tmp_path / folder).iloc[0]

    right = row("right")
    assert (right["kernel"], right["status"], right["cache"]) == (one_kernel, "ok", "warm")
    # The double's clock gives a launch 7 µs, and one for each of its 2 × 2 blocks.
    assert right["time_us"] == pytest.approx(11, rel=0.01)
    assert "instructions_matrix" in right["traits"]
    monkeypatch.setenv("HIP_DOUBLE_WRONG", "1")
    assert row("wrong")["status"] == "wrong"


def test_build_reads_the_code_object(ck, one_kernel):
    where = ["--build-dir", ck.build, "--arch", ck.arch, "--build-timeout", 3600]
    (entry,) = result("build", "--backend", "ck", *where)
    print(f"\n{entry}")
    # A 64 × 64 tile of A and one of B. A step takes each of the four waves eight 32 × 32 × 8 instructions.
    assert entry["shared_bytes"] == 2 * 64 * 64 * 2
    assert entry["instructions"]["matrix"] in range(8, 65, 8)
    assert 16 < entry["registers"] <= 256
    assert entry["spills"] == 0
