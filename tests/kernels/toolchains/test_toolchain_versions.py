"""Which Triton and NVRTC are used, and what is said when there is none."""

import subprocess
import sys
from importlib import metadata

import pytest

from support.gemm import GEMM
from tilepick import DeviceError, TilepickWarning
from tilepick.devices.presets import PRESETS
from tilepick.features.names import parse_name
from tilepick.kernels.backends.triton import toolchains
from tilepick.kernels.harness.driver_runner import build_kernels
from tilepick.kernels.harness.launcher_lookup import launcher_for
from tilepick.kernels.toolchains import nvrtc, nvrtc_library, triton

H100, A100 = PRESETS["h100"], PRESETS["a100"]
CUDA = "cuda_gemm_fp16_rcr_cooperative_16x64x64_w4_s6_sk1_al1x8x8_swap"
TRITON = "triton_gemm_fp16_rcr_ptr_16x16x64_w2_s3_sk1_al1x8x8"


@pytest.fixture
def machine(monkeypatch):
    """Pretends to have a driver, some majors of NVRTC, and some distributions."""
    caches = (nvrtc_library.usable_nvrtc, nvrtc.nvrtc_version, triton.installed_triton)

    def pretend(driver=(13, 0), majors=(13,), **distributions):
        def version(name):
            if name.replace("-", "_") not in distributions:
                raise metadata.PackageNotFoundError(name)
            return distributions[name.replace("-", "_")]

        for module in (nvrtc, nvrtc_library):
            monkeypatch.setattr(module, "cuda_version", lambda: driver)
            monkeypatch.setattr(module, "open_nvrtc", lambda major: major if major in majors else None)
        monkeypatch.setattr(nvrtc, "version_of", str)
        monkeypatch.setattr(triton.metadata, "version", version)
        for cached in caches:
            cached.cache_clear()

    yield pretend
    for cached in caches:
        cached.cache_clear()


@pytest.mark.parametrize(
    ("driver", "majors", "chosen"),
    [((12, 2), (12, 13), 12), ((13, 0), (12, 13), 13), ((13, 0), (12,), 12), (None, (12, 13), 13)],
)
def test_the_newest_nvrtc_that_suits_the_driver_is_used(machine, driver, majors, chosen):
    machine(driver, majors, triton="3.6.0")
    assert toolchains(GEMM, H100) == f"triton 3.6.0, nvrtc {chosen}"


def test_an_nvrtc_that_is_too_new_for_the_driver_costs_only_its_kernels(machine):
    machine((12, 8), triton="3.6.0")
    with pytest.warns(TilepickWarning, match=r"\[cuda12\]"):
        assert toolchains(GEMM, H100) == "triton 3.6.0, no nvrtc"
    [(build, _)] = build_kernels(launcher_for(GEMM, "triton"), H100, [parse_name(CUDA)], jobs=1)
    assert build.status == "build_failed" and "[cuda12]" in build.reason


def test_nvrtc_is_needed_only_where_a_source_needs_it(machine):
    machine(majors=(), triton="3.6.0")
    assert toolchains(GEMM, A100) == "triton 3.6.0"
    with pytest.raises(DeviceError, match="pip install"):
        toolchains(GEMM, H100)


@pytest.mark.parametrize(
    "distribution", [{"triton": "3.5.0"}, {"triton": "3.12.1"}, {"triton_rocm": "3.6.0+git1"}]
)
def test_any_triton_from_the_oldest_on_is_used_under_any_of_its_names(machine, distribution):
    machine(**distribution)
    assert toolchains(GEMM, A100) == f"triton {next(iter(distribution.values()))}"


@pytest.mark.parametrize(("distribution", "message"), [({"triton": "3.4.0"}, "too old"), ({}, "pip install")])
def test_an_older_triton_or_none_is_named(machine, distribution, message):
    machine(**distribution)
    with pytest.raises(DeviceError, match=message):
        toolchains(GEMM, A100)


def test_the_cuda_kernels_build_where_triton_cannot_be_imported(own_home):
    job = """
import sys
sys.modules["triton"] = None
from tilepick.devices.presets import PRESETS
from tilepick.features.names import parse_name
from tilepick.kernels.harness.driver_runner import build_kernels
from tilepick.kernels.harness.launcher_lookup import launcher_for
from tilepick.kernels.toolchains import triton
from tilepick.ops.lookup import get_op
triton._DISTRIBUTIONS = ()
for name in sys.argv[1:]:
    launcher = launcher_for(get_op(name.split("_")[1]), "triton")
    [(build, _)] = build_kernels(launcher, PRESETS["h100"], [parse_name(name)], jobs=1)
    print(build.status, build.reason)
"""
    names = CUDA, "cuda_fmha_bf16_128x128_d128x128_w8_s2_qreg_tmastore", TRITON
    *cuda, other = subprocess.check_output([sys.executable, "-c", job, *names], text=True).splitlines()
    assert cuda == ["ok None", "ok None"] and "Triton is not installed" in other
