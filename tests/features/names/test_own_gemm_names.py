"""Names of tilepick's own GEMM kernels, and their validity rules."""

from functools import cache

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from support import cli
from support.gemm import GEMM, LAYOUTS
from support.properties import SIZES, seeded
from tilepick import Gemm
from tilepick.devices.discovery import host_cpu
from tilepick.devices.presets import PRESETS
from tilepick.features.names import parse_name

DEVICES = {name: PRESETS[name] for name in ("h100", "a100", "mi300x")} | {"cpu": host_cpu()}
NAME = "triton_gemm_fp16_rcr_tma_16x64x128_w4_s5_sk4_al1x8x8_swap"


@cache
def pools(name):
    device = DEVICES[name]
    dtypes = ["fp32"] if name == "cpu" else {"fp16", "bf16", "fp8", "bf8"} & set(device.peak_tflops)
    return {(dtype, layout): GEMM.pool(device, (dtype, layout)) for dtype in dtypes for layout in LAYOUTS}


@pytest.mark.parametrize("device", DEVICES)
def test_every_name_is_unique_and_parses_back_to_its_traits_and_rules(device):
    kernels = [kernel for pool in pools(device).values() for kernel in pool]
    assert len({kernel.name for kernel in kernels}) == len(kernels)
    assert [parse_name(kernel.name) for kernel in kernels] == kernels


@seeded(150)
@given(SIZES, SIZES, SIZES, SIZES, st.sampled_from(list(DEVICES)))
@example(1, 1, 1, 1, "h100")
@example(32769, 65536, 16, 1, "h100")
def test_every_problem_has_a_valid_kernel(m, n, k, batch, device):
    for variant, pool in pools(device).items():
        problem = Gemm(m, n, k, batch, *variant)
        assert any(kernel.supports(problem) for kernel in reversed(pool)), problem


def test_a_refusal_says_which_rule_is_broken():
    kernel = parse_name(NAME)
    assert kernel.refusal(Gemm(1, 64, 4096)) is None
    assert "k % 8 == 0" in kernel.refusal(Gemm(1, 64, 4097))
    assert "every split needs a part of k" in kernel.refusal(Gemm(1, 64, 384))
    assert "built for dtype fp16" in kernel.refusal(Gemm(1, 64, 4096, dtype="bf16"))


def test_the_traits_command_prints_traits_and_rules():
    traits = cli.result("traits", NAME)
    assert (traits["tile_n"], traits["split_k"], traits["swap"], traits["persistent"]) == (64, 4, True, False)
    assert "n % 8 == 0" in traits["rules"]
