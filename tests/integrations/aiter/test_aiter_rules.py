"""A kernel that has won once is offered only where aiter's source lets it run."""

import pytest

from tilepick.devices.presets import PRESETS
from tilepick.integrations.aiter.candidates import Candidates, Group
from tilepick.integrations.aiter.families import FAMILIES
from tilepick.integrations.aiter.table import Card, Table
from tilepick.integrations.aiter.wins import wins_in

FLYDSL = "flydsl_gemm4_abf16_wbf16_bf16_t16x64x128_split_k{}_block_m_warp1_block_n_warp2_block_k_warp1_gfx950"
CK = "a8w8_blockscale_1x128x128_256x64x128x128_16x16_1x1_intrawave_v3"
# The family, library, name and splitK; a problem that it may run, and some that it may not.
CASES = [
    ("a8w8_blockscale", "ck", CK, 0, (7, 128, 384), [(7, 128, 256), (7, 192, 512), (7, 128, 448)]),
    ("a8w8_blockscale", "ck", CK, 2, (7, 128, 1536), [(7, 128, 1024), (7, 128, 1792)]),
    (
        *("a8w8_blockscale_bpreshuffle", "asm", "_ZN5aiter42fp8gemm_bf16_blockscale_BpreShuffle_32x128E", 7),
        *((7, 128, 3584), [(7, 192, 3584), (7, 128, 3840)]),
    ),
    (
        *("bf16", "asm", "_ZN5aiter39bf16gemm_fp32bf16_tn_32x64_splitk_cleanE", 8),
        *((64, 1024, 512), [(64, 1024, 448), (64, 1000, 512), (4096, 1024, 512)]),
    ),
    (
        "bf16",
        "flydsl",
        FLYDSL.format(4),
        4,
        (16, 64, 2048),
        [(16, 64, 1536), (16, 96, 2048), (128, 4096, 2048)],
    ),
    ("bf16", "flydsl", FLYDSL.format(1), 1, (2048, 4096, 4096), [(4096, 4096, 4096)]),
    # A row at 128 also serves 127, for which this has no guard.
    ("bf16", "opus", "opus_gemm_512x128x128x64_2x4_16x16x32_0x0x0_nooob", 0, None, [(128, 128, 128)]),
    # A row at 8,192 also serves every larger M of a wide layer, and then C passes 4 GiB.
    (
        *("bf16", "opus", "opus_gemm_512x128x128x64_2x4_16x16x32_0x0x0", 0),
        *((4096, 32768, 128), [(8192, 32768, 128), (64, 128, 192), (64, 100, 128)]),
    ),
    ("bf16", "skinny", "sol2", 0, (1, 512, 8192), [(2, 512, 8192), (8, 256, 8192), (16, 256, 512)]),
    ("bf16", "hipblaslt", "", 0, (64, 1024, 8192), [(16, 2048, 8192)]),
    (
        *("a8w8_bpreshuffle", "flydsl", "flydsl_bpreshuflle_32x64x512_F8_F8_B16_0x3x0x1_default", 0),
        *((32, 1024, 512), [(32, 1024, 768), (32, 1056, 512), (48, 1024, 512)]),
    ),
    (
        *("a4w4_blockscale", "", "_ZN5aiter42f4gemm_bf16_per1x32Fp4_BpreShuffle_128x512E", 0),
        *((7, 512, 512), [(7, 768, 512), (7, 512, 640)]),
    ),
    (
        "a8w8_blockscale",
        "new",
        "of_a_later_version",
        0,
        (20, 2048, 8192),
        [(512, 1024, 8192), (16, 1000, 8192)],
    ),
]


@pytest.mark.parametrize(("family", "library", "name", "split", "good", "bad"), CASES)
def test_rules(family, library, name, split, good, bad):
    number = "solidx" if family == "bf16" else "kernelId"
    row = {"M": "16", "N": "1024", "K": "8192", "libtype": library, number: "2", "splitK": str(split)}
    row |= {"us": "1", "kernelName": name}
    table = Table.merged(FAMILIES[family], [(list(row), [row])], Card("gfx950", 256))
    keys = [table.key_of(dict(zip("MNK", map(str, sizes), strict=True))) for sizes in [*bad, good] if sizes]
    candidates = Candidates(table, Group.of(keys[0].line), wins_in(table), PRESETS["mi355x"])
    assert candidates.valid(keys)[:, 0].tolist() == [False] * len(bad) + [True] * bool(good)


@pytest.mark.parametrize(
    ("name", "error", "is_lent"),
    [
        (CK, "0", True),
        (CK, "0.3", False),
        ("a8w8_blockscale_1x128x128_256x256x256x256_16x16_1x1_intrawave_v3", "0", False),
        ("a8w8_blockscale_cktile_192x256x128_4x2x1_16x16x128_intrawave_0x1x0_3", "0", False),
    ],
)
def test_another_architecture_lends_only_right_kernels_that_both_build(name, error, is_lent):
    row = {"cu_num": "256", "M": "16", "N": "1024", "K": "8192", "kernelId": "1", "kernelName": name}
    row |= {"errRatio": error}
    card = Card("gfx942", 304)
    table = Table.merged(FAMILIES["a8w8_blockscale"], [(list(row), [row])], card)
    assert bool(Candidates(table, Group(card, ()), wins_in(table), PRESETS["mi300x"]).kernels) == is_lent
