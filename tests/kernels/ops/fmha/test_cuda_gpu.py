"""The CUDA attention kernels on a Hopper GPU, through the harness."""

from contextlib import closing

import pytest

from support import JOBS
from support.attention import FMHA, LAYOUTS, MASKS, error_over_tolerance, of_family
from tilepick import Attention
from tilepick.devices.discovery import host_gpu
from tilepick.kernels.backends import open_runner
from tilepick.kernels.runner import Timing
from tilepick.ops.fmha.cuda import HEAD_TILES

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(getattr(host_gpu(), "arch", "") != "sm_90", reason="the kernel is for Hopper"),
]
QUICK = Timing(warmup=0, repeat=1)
# Sequences, heads, queries, keys, K/V heads. Blocks take one tile or many, of one step or many; some
# queries see nothing; and the slabs of a K/V head fill whole tiles, or do not.
SIZES = [
    (1, 1, 17, 1, 1),
    (2, 6, 517, 517, 2),
    (3, 35, 700, 200, 5),
    (5, 32, 300, 1031, 32),
    (40, 16, 70, 33, 8),
    (2, 24, 768, 1536, 6),
]
# Tiles are short, whole or several; warps have no step, one or many; and splits are few or many.
DECODE_SIZES = [
    (1, 1, 1, 1, 1),
    (2, 14, 1, 517, 2),
    (3, 35, 7, 5, 5),
    (1, 16, 1, 20_011, 1),
    (70, 16, 3, 1031, 8),
    (2, 24, 9, 1536, 3),
]


@pytest.fixture(scope="module")
def runner():
    with closing(open_runner(FMHA, "triton")) as runner:
        yield runner


@pytest.fixture(scope="module", params=["fp16", "bf16"])
def pool(runner, request):
    whole = runner.pool((request.param, "none", "bshd"))
    kernels = of_family("cuda", whole) + of_family("decode", whole)
    assert [build.reason for build in runner.build(kernels, JOBS) if build.status != "ok"] == []
    return kernels


def failures(runner, pool, *fields, **variant):
    problem = Attention(*fields, dtype=pool[0].traits["dtype"], **variant)
    kernels = [kernel for kernel in pool if kernel.supports(problem)]
    assert kernels
    return [
        (problem, m.kernel, m.reason) for m in runner.measure(problem, kernels, QUICK) if m.status != "ok"
    ]


@pytest.mark.parametrize(("tile_d", "tile_v"), HEAD_TILES)
def test_every_kernel_passes_verification(runner, pool, tile_d, tile_v):
    for index, (*sizes, kv_heads) in enumerate(SIZES + DECODE_SIZES):
        for turn, mask in enumerate(MASKS, index):
            heads = tile_d - 8 * (index % 2), kv_heads, tile_v - 8 * (index % 2)
            assert failures(runner, pool, *sizes, *heads, mask=mask, layout=LAYOUTS[turn % 2]) == []


@pytest.mark.parametrize(("family", "queries"), [("cuda", 131), ("decode", 7)])
def test_a_whole_output_matches_numpy(runner, pool, family, queries):
    kernel = of_family(family, pool)[0]
    problem = Attention(1, 6, queries, 300, 8, 2, 16, kernel.traits["dtype"], "causal")
    assert error_over_tolerance(runner.driver, kernel, problem) <= 1


@pytest.mark.parametrize("size", [128, 256])
@pytest.mark.usefixtures("most_of_the_memory")
def test_offsets_do_not_overflow(runner, pool, size):
    """Q and O have more than 2³¹ elements."""
    assert failures(runner, pool, 1, 4096 // size, 2**19 + 1, 3, size) == []


@pytest.mark.usefixtures("most_of_the_memory")
def test_offsets_do_not_overflow_in_decoding(runner, pool):
    """K and V have more than 2³¹ elements."""
    assert failures(runner, pool, 2, 32, 1, 2**18 + 1, 128) == []
