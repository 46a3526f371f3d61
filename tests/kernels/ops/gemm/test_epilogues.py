"""GEMM's epilogues as a variant: their names, their rules, and the C kernels through the harness."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from support import ck
from support.gemm import BIASES, GEMM, error_over_tolerance
from tilepick import Gemm, InputError
from tilepick.devices.discovery import host_cpu
from tilepick.devices.presets import PRESETS
from tilepick.features.names import parse_name
from tilepick.kernels import run_gemm
from tilepick.kernels.backends import open_runner
from tilepick.kernels.drivers.host import HostDriver
from tilepick.kernels.runner import Timing

EPILOGUES = ["bias", "gelu", "gelu_tanh", "swiglu"]
QUICK = Timing(warmup=0, repeat=1)


def cpu_kernels(epilogue):
    """One that packs its operands and one that does not."""
    return list({k.traits["pipeline"]: k for k in GEMM.pool(host_cpu(), ("fp32", "rcr", epilogue))}.values())


@pytest.mark.parametrize("epilogue", EPILOGUES)
@pytest.mark.parametrize("device", ["h100", "mi300x", "b200"])
def test_a_name_gives_back_its_kernel(device, epilogue):
    pool = GEMM.pool(PRESETS[device], ("bf16", "rcr", epilogue))
    assert pool and [parse_name(kernel.name) for kernel in pool] == pool
    assert all(f"_{epilogue}" in kernel.name for kernel in pool)
    assert not any(kernel.supports(Gemm(256, 4096, 4096, dtype="bf16")) for kernel in pool)


@pytest.mark.parametrize(
    "variant", [("bf16", "rrr", "swiglu"), ("fp8", "rcr", "gelu"), ("fp8_row", "rcr", "swiglu")], ids="-".join
)
def test_what_is_not_offered_has_no_kernels_or_names(variant):
    assert not GEMM.pool(PRESETS["h100"], variant)
    assert not parse_name("triton_gemm_{}_{}_ptr_64x64x64_w4_s3_sk1_al1x1x1_{}".format(*variant))


@pytest.mark.parametrize(("align_n", "runs"), [(8, [32]), (1, [22, 24, 32])])
def test_swiglu_aligns_each_half_of_n(align_n, runs):
    kernel = parse_name(f"triton_gemm_fp16_rcr_ptr_64x64x64_w4_s3_sk1_al1x{align_n}x1_swiglu")
    assert [n for n in (21, 22, 24, 32) if kernel.supports(Gemm(8, n, 8, epilogue="swiglu"))] == runs


def test_cks_own_epilogue_is_not_the_problems():
    kernel = parse_name(ck.name(epilogue="cshuffle"))
    assert kernel.supports(Gemm(256, 256, 256))
    assert kernel.refusal(Gemm(256, 256, 256, epilogue="bias")) == "it is built for epilogue none"


def test_bytes_count_the_bias_and_the_narrower_output():
    moved = [GEMM.bytes_moved(Gemm(3, 8, 5, epilogue=x)) for x in ("none", "bias", "swiglu")]
    assert moved == [2 * (15 + 40 + 24), 2 * (15 + 40 + 24 + 8), 2 * (15 + 40 + 12)]


@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_the_c_kernels_match_numpy(epilogue):
    problem = Gemm(13, 38, 401, 2, "fp32", "rcr", epilogue)
    cases = [(problem, bias) for bias in BIASES]
    if epilogue == "swiglu":  # it works through C in blocks
        cases = [(case, None) for case in (problem, replace(problem, m=1030, n=2070, k=3, batch=1))]
    with closing(HostDriver()) as driver:
        for kernel in cpu_kernels(epilogue):
            for case, bias in cases:
                assert error_over_tolerance(driver, kernel, case, bias) <= 1, (kernel.name, bias)


@pytest.mark.parametrize(
    ("epilogue", "other"), list(zip(EPILOGUES, ["gelu", "gelu_tanh", "gelu", "bias"], strict=True))
)
def test_the_harness_passes_an_epilogue_and_catches_another_in_its_place(epilogue, other):
    right, wrong = cpu_kernels(epilogue)[-1], cpu_kernels(other)[-1]
    with closing(open_runner(GEMM, "cpu")) as runner:
        runner.build([right, wrong], 1)
        disguised = replace(wrong, traits=right.traits)
        measured = runner.measure(Gemm(9, 38, 300, 2, "fp32", "rcr", epilogue), [right, disguised], QUICK)
    assert {m.kernel: m.status for m in measured} == {right.name: "ok", wrong.name: "wrong"}


@pytest.mark.parametrize(
    ("n", "bias", "message"), [(3, None, "n % 2 == 0"), (4, np.ones(2), "takes no bias")]
)
def test_run_gemm_refuses_what_swiglu_cannot_take(n, bias, message):
    with pytest.raises(InputError, match=message):
        run_gemm(cpu_kernels("swiglu")[0], np.ones((2, 3)), np.ones((3, n)), bias=bias)
