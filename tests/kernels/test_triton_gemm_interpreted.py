"""The Triton GEMM's logic, without a GPU. The interpreter's bf16 dot is wrong, so bf16 is left to the GPU."""

import pytest

from support import interpreter
from support.gemm import BIASES, GEMM, LAYOUTS, interpreted_error, one_of_each_kind
from tilepick import Gemm


def kinds(dtype, layout):
    return one_of_each_kind(GEMM.pool(interpreter.DEVICE, (dtype, layout)))


def ragged_problem(kernel):
    """Several tiles on each axis, none of them full at the edge, and a k that splits unevenly."""
    t = kernel.traits
    depth = t["tile_k"] * (t["split_k"] + 1)
    sizes = t["tile_m"] + 3 * t["align_m"], t["tile_n"] + 5 * t["align_n"], depth + t["align_k"]
    return Gemm(*sizes, batch=2, dtype=t["dtype"], layout=t["layout"])


@pytest.mark.parametrize("variant", [*(("fp16", layout) for layout in LAYOUTS), ("bf8", "rcr")], ids="-".join)
def test_every_code_path_matches_numpy(interpreted, variant):
    for index, kernel in enumerate(kinds(*variant)):
        bias = BIASES[(index + LAYOUTS.index(variant[1])) % len(BIASES)]
        assert interpreted(interpreted_error, kernel, ragged_problem(kernel), bias) <= 1, (kernel.name, bias)


@pytest.mark.parametrize("sizes", [(128, 1024, 3), (1024, 128, 1), (128, 1024, 133), (1, 1, 1)], ids=str)
def test_a_kernel_that_accepts_a_tiny_or_odd_k_is_right(interpreted, sizes):
    accepting = [kernel for kernel in kinds("fp16", "rcr") if kernel.supports(Gemm(*sizes))]
    assert accepting
    for kernel in accepting:
        assert interpreted(interpreted_error, kernel, Gemm(*sizes)) <= 1, kernel.name


def test_split_k_does_not_read_past_k(interpreted):
    """At the smallest k that a split kernel accepts, its last split holds one vector; more rows follow it."""
    for kernel in kinds("fp16", "rcr"):
        t = kernel.traits
        if t["split_k"] > 1:
            k = (t["split_k"] - 1) * t["tile_k"] + t["align_k"]
            assert not kernel.supports(Gemm(3, 16, k - t["align_k"]))
            assert interpreted(interpreted_error, kernel, Gemm(3, 16, k)) <= 1, kernel.name


def test_the_harness_verifies_and_times_triton_kernels(interpreted):
    problem = Gemm(20, 24, 264, layout="ccr")
    kernels = [kernel for kernel in kinds("fp16", "ccr") if kernel.supports(problem)][:3]
    measurements = interpreted(interpreter.measure, problem, kernels)
    assert [m.status for m in measurements] == ["ok"] * 3
    assert all(0 < m.error < 2**-10 for m in measurements)
