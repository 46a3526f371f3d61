from contextlib import closing
from itertools import cycle

import pytest

from support import JOBS
from support.gemm import BIASES, GEMM, LAYOUTS, error_over_tolerance, one_of_each_kind, with_bias
from tilepick import Gemm
from tilepick.kernels.backends import open_runner
from tilepick.kernels.runner import Timing
from tilepick.kernels.toolchains.cache import build_all

pytestmark = pytest.mark.gpu
QUICK = Timing(warmup=0, repeat=1)
# Each layout at each item size, and each dtype in the layout for which the CUDA GEMM takes them all.
VARIANTS = [
    *((dtype, "rcr") for dtype in ("fp16", "bf16", "fp8", "bf8")),
    *zip(("fp16", "bf16", "bf16"), LAYOUTS[1:], strict=True),
    *zip(("fp8", "fp8", "bf8"), LAYOUTS[1:], strict=True),
]


@pytest.fixture(scope="module")
def runner():
    with closing(open_runner(GEMM, "triton")) as runner:
        yield runner


def failures(runner, problem, kernels):
    kernels = [kernel for kernel in kernels if kernel.supports(problem)]
    runnable = [build.kernel for build in runner.build(kernels, JOBS) if build.status == "ok"]
    assert runnable
    return [(m.kernel, m.reason) for m in runner.measure(problem, runnable, QUICK) if m.status != "ok"]


@pytest.mark.parametrize(("dtype", "layout"), VARIANTS)
def test_every_code_path_passes_verification(runner, dtype, layout):
    kernels = one_of_each_kind(runner.pool((dtype, layout)))
    if not kernels:
        pytest.skip(f"{runner.device} has no {dtype}")
    for sizes in [(272, 400, 4112, 2), (131, 67, 1031, 3), (1, 1, 1, 1)]:
        assert failures(runner, Gemm(*sizes, dtype, layout), kernels) == []


@pytest.mark.parametrize("sizes", [(128, 1024, 3), (1024, 128, 1), (128, 1024, 133)], ids=str)
def test_every_kernel_that_accepts_a_tiny_or_odd_k_is_right(runner, sizes):
    assert failures(runner, Gemm(*sizes), runner.pool(("fp16", "rcr"))) == []


@pytest.mark.parametrize("sizes", [(32769, 65536, 16), (2**31 + 5, 1, 1), (1, 3, 2**22 + 1)], ids=str)
@pytest.mark.usefixtures("most_of_the_memory")
def test_offsets_do_not_overflow(runner, sizes):
    assert failures(runner, Gemm(*sizes), one_of_each_kind(runner.pool(("fp16", "rcr")))) == []


@pytest.mark.parametrize("variant", [("fp16", "rcr"), ("bf16", "crr"), ("fp8", "rcr")], ids="-".join)
def test_alpha_beta_and_bias_match_numpy(runner, variant):
    problem = Gemm(144, 272, 2064, 2, *variant)
    kernels = [kernel for kernel in one_of_each_kind(runner.pool(variant)) if kernel.supports(problem)]
    build_all(
        [runner.launcher.recipe(with_bias(kernel), runner.device) for kernel in kernels], runner.device, JOBS
    )
    for kernel, bias in zip(kernels, cycle(BIASES[1:])):
        assert error_over_tolerance(runner.driver, kernel, problem, bias) <= 1, (kernel.name, bias)


@pytest.mark.parametrize(
    "variant",
    [*(("bf16", "rcr", x) for x in ("bias", "gelu", "gelu_tanh", "swiglu")), ("fp8_row", "rcr", "bias")],
    ids="-".join,
)
def test_every_code_path_with_an_epilogue_passes_verification(runner, variant):
    kernels = one_of_each_kind(runner.pool(variant))
    if not kernels:
        pytest.skip(f"{runner.device} has no fp8")
    batch = 2 if variant[0] == "bf16" else 1
    for sizes in [(272, 400, 4112, batch), (3000, 2064, 144, 1), (131, 70, 1032, batch), (1, 2, 1, 1)]:
        assert failures(runner, Gemm(*sizes, *variant), kernels) == []


def test_gelu_takes_any_bias_or_none(runner):
    problem = Gemm(144, 272, 2064, 2, "bf16", "rcr", "gelu_tanh")
    kernels = [
        kernel for kernel in one_of_each_kind(runner.pool(problem.variant)) if kernel.supports(problem)
    ]
    runner.build(kernels, JOBS)
    for kernel, bias in zip(kernels, cycle([None, "column", None, "full"])):
        assert error_over_tolerance(runner.driver, kernel, problem, bias) <= 1, (kernel.name, bias)


@pytest.mark.parametrize("dtype", ["fp8_row", "fp8_block"])
def test_every_code_path_with_scales_passes_verification(runner, dtype):
    kernels = one_of_each_kind(runner.pool((dtype, "rcr")))
    if not kernels:
        pytest.skip(f"{runner.device} has no fp8")
    for sizes in [(272, 400, 4112), (3000, 2064, 144), (300, 1152, 1408), (131, 67, 1031), (1, 1, 1)]:
        assert failures(runner, Gemm(*sizes, dtype=dtype), kernels) == []
