from contextlib import closing

import pytest

from support import JOBS
from support.attention import (
    FMHA,
    LAYOUTS,
    MASKS,
    error_over_tolerance,
    of_family,
    one_of_each_kind,
    ragged_problem,
)
from tilepick import Attention
from tilepick.kernels.backends import open_runner
from tilepick.kernels.runner import Timing

pytestmark = pytest.mark.gpu
QUICK = Timing(warmup=0, repeat=1)
HEAD_SIZES = [(32, 32), (64, 64), (80, 80), (96, 96), (128, 128), (192, 128), (256, 256), (100, 20)]


@pytest.fixture(scope="module")
def runner():
    with closing(open_runner(FMHA, "triton")) as runner:
        yield runner


def failures(runner, problem, choose=list):
    pool = of_family("triton", runner.pool(problem.variant))
    kernels = choose(kernel for kernel in pool if kernel.supports(problem))
    builds = runner.build(kernels, JOBS)
    assert builds
    assert [(build.kernel.name, build.reason) for build in builds if build.status != "ok"] == []
    return [(m.kernel, m.reason) for m in runner.measure(problem, kernels, QUICK) if m.status != "ok"]


@pytest.mark.parametrize(("head_dim", "v_dim"), HEAD_SIZES)
def test_every_kernel_passes_verification(runner, head_dim, v_dim):
    for index, (seqlen_q, seqlen_k) in enumerate([(1, 1), (3, 4099), (70, 1031), (517, 517)]):
        variant = "fp16", MASKS[index % 2 * 2], LAYOUTS[index // 2]
        assert failures(runner, Attention(2, 6, seqlen_q, seqlen_k, head_dim, 2, v_dim, *variant)) == []


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("lengths", [(200, 700), (700, 200), (256, 256), (256, 1024), (1024, 256)], ids=str)
def test_masks_hold_for_unequal_lengths_and_whole_tiles(runner, mask, lengths):
    assert failures(runner, Attention(1, 2, *lengths, 128, mask=mask)) == []


def test_bf16(runner):
    for sizes in [(2, 8, 2, 2051, 128, 2), (1, 4, 515, 515, 64)]:
        assert failures(runner, Attention(*sizes, dtype="bf16", mask="causal"), one_of_each_kind) == []


def test_whole_outputs_match_numpy(runner):
    kernels = one_of_each_kind(runner.pool(FMHA.default_variant))
    runner.build(kernels, JOBS)
    for index, kernel in enumerate(kernels):
        problem = ragged_problem(kernel, MASKS[index % 3], LAYOUTS[index % 2])
        assert error_over_tolerance(runner.driver, kernel, problem) <= 1, kernel.name


@pytest.mark.parametrize("sizes", [(17, 8, 1, 131072, 128), (1, 32, 2**19 + 1, 3, 128)], ids=str)
@pytest.mark.usefixtures("most_of_the_memory")
def test_offsets_do_not_overflow(runner, sizes):
    assert failures(runner, Attention(*sizes), one_of_each_kind) == []
