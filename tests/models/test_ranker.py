"""`load_ranker`."""

import pytest

from support import timings
from support.timings import MEDIUM, SHORT, TALL, UNALIGNED, VENDOR, WRONG
from tilepick import Gemm, InputError, Kernel, NoKernelError
from tilepick.models import load_ranker

PROBLEM = Gemm(2000, 1024, 1024)


@pytest.fixture(scope="module")
def ranker(trained):
    return load_ranker(trained.model)


def names(ranked):
    return [entry.kernel.name for entry in ranked]


def test_the_fastest_comes_first_with_its_time_and_rate(ranker):
    ranked = ranker.rank(PROBLEM)
    assert names(ranked)[:2] == [TALL, MEDIUM]
    assert WRONG not in names(ranked)
    assert ranked[0].time_us == pytest.approx(timings.time_us(TALL, PROBLEM), rel=0.25)
    assert ranked[0].tflops == pytest.approx(2 * 2000 * 1024 * 1024 / ranked[0].time_us / 1e6)


def test_only_kernels_that_can_run_are_ranked(ranker):
    assert set(names(ranker.rank(Gemm(8, 8, 7)))) == {UNALIGNED, VENDOR}


def test_a_kernel_never_seen_is_ranked_from_its_traits(ranker):
    unseen, described = TALL.replace("_s3_", "_s4_"), Kernel("mine", {"tile_m": 16, "colour": "red"})
    ranked = names(ranker.rank(PROBLEM, [SHORT, described, unseen, SHORT]))
    assert (ranked[0], len(ranked)) == (unseen, 3)


@pytest.mark.parametrize(
    ("problem", "candidates", "error"),
    [
        ((8, 8, 8), None, InputError),
        (PROBLEM, TALL, InputError),
        (PROBLEM, ["a name with no traits"], InputError),
        (PROBLEM, [], NoKernelError),
        (Gemm(8, 8, 7), [TALL], NoKernelError),
        (Gemm(8, 8, 8, dtype="bf16"), None, NoKernelError),
    ],
)
def test_bad_requests_are_refused(ranker, problem, candidates, error):
    with pytest.raises(error):
        ranker.rank(problem, candidates)
