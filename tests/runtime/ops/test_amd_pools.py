import ml_dtypes
import numpy as np
import pytest

from support.attention import FMHA
from support.gemm import GEMM, LAYOUTS
from tilepick import Gemm
from tilepick.devices.presets import PRESETS, preset_for_arch
from tilepick.features.names import parse_name
from tilepick.kernels.harness.encoding import decode, encode

ARCHES = ["gfx90a", "gfx942", "gfx950", "gfx1151", "gfx1201"]


def pool(arch, dtype="fp16", layout="rcr"):
    return GEMM.pool(preset_for_arch(arch), (dtype, layout))


@pytest.mark.parametrize("arch", ARCHES)
@pytest.mark.parametrize("op", [GEMM, FMHA], ids=lambda op: op.name)
def test_names_are_distinct_and_spell_out_traits_and_rules(op, arch):
    kernels = op.pool(preset_for_arch(arch), op.default_variant)
    assert len({kernel.traits["waves_per_eu"] for kernel in kernels}) == 2
    assert len({kernel.name for kernel in kernels}) == len(kernels) > 100
    assert [parse_name(kernel.name) for kernel in kernels] == kernels


@pytest.mark.parametrize(
    ("arch", "sides", "kpacks", "eight_bit"),
    [
        ("gfx90a", {16, 32}, {1, 2}, False),
        ("gfx942", {16, 32}, {1, 2}, True),
        ("gfx950", {16, 32}, {1}, True),
        ("gfx1151", {16}, {1}, False),
        ("gfx1201", {16}, {1}, True),
    ],
)
def test_a_pool_offers_what_its_chip_has(arch, sides, kpacks, eight_bit):
    traits = [kernel.traits for kernel in pool(arch)]
    assert {t["matrix_instr_nonkdim"] for t in traits} == sides
    assert {t["kpack"] for t in traits} == kpacks
    assert {t["pipeline"] for t in traits} == {"ptr"}
    assert bool(pool(arch, "fp8")) == bool(pool(arch, "bf8")) == eight_bit


def test_more_lds_admits_larger_tiles():
    def largest(arch):
        return max((t["tile_m"] + t["tile_n"]) * t["tile_k"] * 2 for t in (k.traits for k in pool(arch)))

    assert largest("gfx942") <= 64 << 10 < largest("gfx950") <= 160 << 10


@pytest.mark.parametrize("layout", LAYOUTS)
def test_some_kernel_runs_any_problem(layout):
    kernels = pool("gfx942", layout=layout)
    for sizes in [(1, 1, 1, 1), (2**31 + 5, 3, 7, 1), (1, 1, 1, 2**28)]:
        assert any(kernel.supports(Gemm(*sizes, layout=layout)) for kernel in kernels)


def test_a_grid_that_hip_would_refuse_is_ruled_out():
    kernel = parse_name("triton_gemm_fp16_rcr_ptr_16x16x64_w4_s2_sk1_al1x1x1_mi16_kp1_we0")
    assert kernel.supports(Gemm(1, 1, 1, 2**24 - 1))
    assert "2^32 threads" in kernel.refusal(Gemm(1, 1, 1, 2**24))


def test_nvidia_kernels_carry_nothing_of_amds():
    assert not any(
        "kpack" in k.traits or "_kp" in k.name for k in GEMM.pool(PRESETS["h100"], ("fp16", "rcr"))
    )


@pytest.mark.parametrize(
    ("arch", "dtype", "format"),
    [
        ("gfx942", "fp8", ml_dtypes.float8_e4m3fnuz),
        ("gfx942", "bf8", ml_dtypes.float8_e5m2fnuz),
        ("gfx950", "fp8", ml_dtypes.float8_e4m3fn),
        ("gfx1201", "bf8", ml_dtypes.float8_e5m2),
    ],
)
def test_eight_bit_floats_are_in_the_chips_format(arch, dtype, format):
    device, codes = preset_for_arch(arch), np.arange(256, dtype=np.uint8)
    values = codes.view(format).astype(np.float64)
    np.testing.assert_array_equal(decode(codes, dtype, device), np.where(np.isinf(values), np.nan, values))
    # A negative number that rounds to zero must not become FNUZ's NaN.
    drawn = np.append(np.random.default_rng(0).standard_normal(1000).astype(np.float32), -1e-30)
    stored = encode(drawn, dtype, device).view(format)
    np.testing.assert_array_equal(stored.astype(np.float64), drawn.astype(format).astype(np.float64))
