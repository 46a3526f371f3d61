"""The CUDA GEMM's grids and workspaces."""

from types import SimpleNamespace

import pytest

from tilepick import Gemm
from tilepick.devices.presets import PRESETS
from tilepick.features.names import parse_name
from tilepick.kernels.harness.launcher import SCRATCH_BYTES
from tilepick.kernels.ops.gemm.cuda_sm90.launcher import LAUNCHER
from tilepick.kernels.ops.gemm.cuda_sm90.schedule import grid_blocks
from tilepick.ops.gemm.cuda import CudaGemm

ONE_BLOCK_A_UNIT = SimpleNamespace(driver=SimpleNamespace(device=PRESETS["h100"]), resident_blocks=132)


def named(ending, layout="rcr"):
    return parse_name(f"cuda_gemm_fp16_{layout}_cooperative_128x128x64_w8_s6_{ending}")


@pytest.mark.parametrize(
    ("ending", "sizes", "blocks"),
    [
        ("sk2_al1x8x8_c2x2", (300, 128, 512), 16),
        ("sk1_al1x8x8_persistent_c2x1", (8192, 8192, 512), 132),
        ("sk1_al1x8x8_persistent_c2x2", (8192, 8192, 512), 120),
        ("sk1_al1x8x8_persistent_streamk", (8192, 8192, 1024), 132),
        ("sk1_al1x8x8_persistent_streamk", (128, 256, 12800), 20),
        ("sk1_al1x8x8_persistent_c2x1_streamk", (128, 128, 4_000_000), 132),
    ],
)
def test_grids(ending, sizes, blocks):
    kernel, problem = named(ending), Gemm(*sizes)
    assert grid_blocks(CudaGemm.of(kernel.traits), problem, ONE_BLOCK_A_UNIT) == blocks
    scratch, counters = LAUNCHER.workspace(kernel, problem)
    if "streamk" in ending:
        assert scratch >= blocks * 128 * 128 * 4 and counters >= blocks * 4
    else:
        assert (scratch, counters) == (0, 0)


@pytest.mark.parametrize(("layout", "elements"), [("rcr", (100 + 72) * 1088), ("rrr", 100 * 1088)])
def test_only_unaligned_operands_are_repacked(layout, elements):
    kernel = named("sk1_al1x8x1_persistent", layout)
    assert LAUNCHER.workspace(kernel, Gemm(100, 72, 1031, 3, layout=layout)).scratch_bytes == 3 * 2 * elements


@pytest.mark.parametrize("layout", ["rcr", "rrr", "crr", "ccr"])
def test_the_rules_keep_copies_within_the_scratch_memory(layout):
    kernel = named("sk1_al1x1x1", layout)
    problems = [
        Gemm(m, n, k, 2, layout=layout) for m in (1, 9001) for n in (1, 9001) for k in (1, 3001, 9001)
    ]
    fits = [LAUNCHER.workspace(kernel, p).scratch_bytes <= SCRATCH_BYTES for p in problems]
    assert [kernel.supports(p) for p in problems] == fits and set(fits) == {True, False}


def test_a_grid_of_whole_clusters_stays_within_31_bits():
    kernel = named("sk1_al1x8x8_c2x4")
    assert kernel.supports(Gemm(1, 8, 8, 2**28 - 1)) and not kernel.supports(Gemm(1, 8, 8, 2**28))
