import pytest

from tilepick import Gemm
from tilepick.models.scoring.scores import Outcome
from tilepick.pipelines.gate import Gate
from tilepick.pipelines.nightly.held_out import compare


def judge(candidate, current, tolerance=0, lost=(), **options):
    return Gate(tolerance).judge(compare(candidate, current, **options), lost)


def picks(*results):
    """A number is a pick that worked; a pair is a state, and the efficiency of its stand-in."""
    pairs = [result if isinstance(result, tuple) else ("ok", result) for result in results]
    return [
        Outcome(Gemm(m, 8, 8), "pick", state, "best", value if state == "ok" else 0, value, value)
        for m, (state, value) in enumerate(pairs, 1)
    ]


@pytest.mark.parametrize(
    ("candidate", "current", "tolerance", "passed"),
    [
        (picks(0.9, 0.8), picks(0.8, 0.9), 0, True),
        (picks(0.899, 0.799), picks(0.9, 0.8), 0, False),
        (picks(0.899, 0.799), picks(0.9, 0.8), 0.002, True),
        # 0.9 points are noise on a few problems, and news on many. Over two are never noise.
        (picks(1, 0.9, 1, 0.964), picks(0.95, 1, 0.95, 1), 0, True),
        (picks(*[1, 0.9, 1, 0.964] * 100), picks(*[0.95, 1, 0.95, 1] * 100), 0, False),
        (picks(1, 1, 1, 0.5), picks(1, 1, 1, 1), 0, False),
        (picks(1, 1, ("failed", 0)), picks(0.1, 0.1, 0.1), 0, False),
        (picks(1, 1, ("none", 0)), picks(0.1, 0.1, 0.1), 0, False),
        (picks(0.8, 1), picks(0.9, ("none", 0)), 0, False),
        (picks(0.5), picks(("none", 0)), 0, True),
        (picks(0.8, 0.8), picks(0.9, ("unmeasured", 0.9)), 0, False),
        (picks(0.8, 1), picks(0.9, ("unmeasured", 0)), 0, False),
        (picks(1), picks(("unmeasured", 0)), 0, False),
    ],
)
def test_verdict(candidate, current, tolerance, passed):
    assert judge(candidate, current, tolerance).passed is passed


def test_one_layer_at_many_sizes_is_one_piece_of_evidence():
    def by_layer(*efficiencies):
        results = picks(*(efficiency for efficiency in efficiencies for _ in range(100)))
        return [
            result._replace(problem=Gemm(1 + place, 1 + place // 100, 8))
            for place, result in enumerate(results)
        ]

    candidate, current = by_layer(1, 0.9, 1, 0.964), by_layer(0.95, 1, 0.95, 1)
    assert judge(candidate, current, group_fields=("n", "k")).passed


def test_a_pick_that_has_left_the_pool_loses():
    assert judge(picks(0.5), picks(("unmeasured", 0)), retired=["pick"]).passed


def test_a_candidate_may_not_drop_a_variant():
    verdict = judge(picks(1), picks(0.5), lost={("bf16", "rcr")})
    assert verdict == (False, "the candidate has no bf16 rcr kernels")


def winners(*agreed):
    results = picks(*(1 if hit else ("beaten", 0) for hit in agreed))
    return [result._replace(winner_only=True) for result in results]


def test_agreement_is_judged_apart_from_efficiency():
    verdict = judge(winners(0, *[1] * 19), winners(*[1] * 20))
    assert verdict.passed and verdict.reason.startswith("agreement with the tuner 95.00% against")
    assert not judge(winners(*[0, 1] * 10), winners(*[1] * 20)).passed
    # A few more agreements do not make up for slower picks.
    verdict = judge(picks(0.9, 0.9) + winners(1, 1), picks(1, 1) + winners(0, 1))
    assert not verdict.passed and verdict.reason.startswith("mean efficiency 90.00% against")
