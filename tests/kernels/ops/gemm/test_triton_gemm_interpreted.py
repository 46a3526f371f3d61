"""The Triton GEMM's logic, without a GPU. The interpreter's bf16 dot is wrong, so bf16 is left to the GPU."""

from itertools import cycle
from unittest.mock import patch

import pytest

from support import interpreter
from support.gemm import BIASES, GEMM, LAYOUTS, interpreted_error, one_of_each_kind
from support.marks import slow
from tilepick import Gemm
from tilepick.ops.gemm import cuda_pool


def kinds(*variant):
    """The interpreter pays for every block, so kernels with few splits come first."""
    with patch.object(cuda_pool, "covers", return_value=False):
        pool = GEMM.pool(interpreter.DEVICE, variant)
    return one_of_each_kind(pool, cost=lambda t: (t["split_k"], t["tile_m"] * t["tile_n"]))


def source_path(kernel):
    """Kernels that agree on this differ only in the alignment that the compiler is promised."""
    t = kernel.traits
    return t["pipeline"], t["persistent"], t["swap"], t["split_k"] > 1, t["tile_m"] * t["tile_n"] > 8192


def ragged_problem(kernel, several_tiles):
    """No tile is full at an edge, no size is better aligned than it must be, and k splits unevenly."""
    t = kernel.traits
    m, n = (t[f"tile_{size}"] * several_tiles + t[f"align_{size}"] for size in "mn")
    k = t["tile_k"] * t["split_k"] + t["align_k"]
    n += t["align_n"] * (t["epilogue"] == "swiglu")
    return Gemm(m, n, k, 1 + several_tiles, t["dtype"], t["layout"], t["epilogue"])


@pytest.mark.parametrize(
    "variant",
    [("fp16", "rcr"), *(slow(("fp16", x)) for x in LAYOUTS if x != "rcr"), slow(("bf8", "rcr"))],
    ids="-".join,
)
def test_every_code_path_matches_numpy(interpreted, variant):
    seen = set()
    for index, kernel in enumerate(kinds(*variant)):
        problem = ragged_problem(kernel, several_tiles=source_path(kernel) not in seen)
        seen.add(source_path(kernel))
        bias = BIASES[(index + LAYOUTS.index(variant[1])) % len(BIASES)]
        assert interpreted(interpreted_error, kernel, problem, bias) <= 1, (kernel.name, bias)


@pytest.mark.parametrize("epilogue", [slow("gelu"), slow("gelu_tanh"), "swiglu"])
def test_every_code_path_applies_the_activation(interpreted, epilogue):
    paths = {source_path(kernel): kernel for kernel in kinds("fp16", "rcr", epilogue)[::-1]}
    for kernel, bias in zip(paths.values(), cycle([None] if epilogue == "swiglu" else BIASES)):
        assert interpreted(interpreted_error, kernel, ragged_problem(kernel, True), bias) <= 1, kernel.name


@pytest.mark.parametrize("epilogue", ["bias", "gelu", "gelu_tanh", "swiglu"])
def test_the_harness_verifies_each_epilogue(interpreted, epilogue):
    problem = Gemm(5, 22, 40, 2, epilogue=epilogue)
    kernel = next(kernel for kernel in kinds(*problem.variant) if kernel.supports(problem))
    assert [m.status for m in interpreted(interpreter.measure, problem, [kernel])] == ["ok"]


def test_tiles_are_all_visited_when_the_last_band_is_short(interpreted):
    kernel = kinds("fp16", "rcr")[0]
    problem = Gemm(11 * kernel.traits["tile_m"], 2 * kernel.traits["tile_n"], 8)
    assert interpreted(interpreted_error, kernel, problem) <= 1


@pytest.mark.parametrize("sizes", [(128, 1024, 3), (1024, 128, 1), (128, 1024, 133), (1, 1, 1)], ids=str)
def test_a_kernel_that_accepts_a_tiny_or_odd_k_is_right(interpreted, sizes):
    accepting = [kernel for kernel in kinds("fp16", "rcr") if kernel.supports(Gemm(*sizes))]
    assert accepting
    for kernel in accepting:
        # Small tiles meet the same k on a corner of the output.
        t, (m, n, k) = kernel.traits, sizes
        if t["tile_m"] * t["tile_n"] <= 8192:
            m, n = min(m, 2 * t["tile_m"]), min(n, 2 * t["tile_n"])
        assert interpreted(interpreted_error, kernel, Gemm(m, n, k)) <= 1, kernel.name


def test_split_k_does_not_read_past_k(interpreted):
    """At the smallest k that a split kernel accepts, its last split holds one vector; more rows follow it."""
    for kernel in kinds("fp16", "rcr"):
        t = kernel.traits
        if t["split_k"] > 1:
            k = (t["split_k"] - 1) * t["tile_k"] + t["align_k"]
            assert not kernel.supports(Gemm(3, 16, k - t["align_k"]))
            assert interpreted(interpreted_error, kernel, Gemm(3, 16, k)) <= 1, kernel.name


def test_the_harness_verifies_and_times_triton_kernels(interpreted):
    problem = Gemm(20, 12, 264, layout="ccr")
    kernels = [kernel for kernel in kinds("fp16", "ccr") if kernel.supports(problem)][:3]
    measurements = interpreted(interpreter.measure, problem, kernels)
    assert [m.status for m in measurements] == ["ok"] * 3
    assert all(0 < m.error < 2**-10 for m in measurements)


@pytest.mark.parametrize("dtype", [slow("fp8_row"), "fp8_block"])
def test_scales_are_applied_as_numpy_applies_them(interpreted, dtype):
    """It has three blocks of scales along k and two along n, the last of each short."""
    problem = Gemm(20, 144, 272, dtype=dtype)
    paths = {source_path(k): k for k in kinds(dtype, "rcr")[::-1] if k.supports(problem)}
    measurements = interpreted(interpreter.measure, problem, list(paths.values()))
    assert len(paths) >= 6 and [m.reason for m in measurements] == [None] * len(paths)
