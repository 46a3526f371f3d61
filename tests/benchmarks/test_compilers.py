import math

import pytest

import tilepick
from benchmarks import compilers
from tilepick.ops.lookup import get_op


@pytest.mark.parametrize("op", ["gemm", "fmha"])
def test_each_contest_is_led_by_the_pick_that_users_get(op):
    contests = compilers._contests(get_op(op), 3, seed=0)
    assert len(contests) == 3
    for problem, candidates in contests.items():
        assert candidates[0].name == tilepick.select(op, **problem.as_dict(), device="h100").name


def test_a_pick_is_scored_within_its_compiler_and_timed_against_ours():
    scores = compilers._scores([[8.0, 4.0], [1.0, math.inf]], own=[[2.0, 9.0], [1.0, 1.0]])
    assert (scores["failed"], scores["efficiency"], scores["pick_time_worst"]) == (1, 0.75, 4)
    assert scores["pick_time"] == pytest.approx(2)
