"""Whatever Triton is installed, a binary is launched only as it declares. CI varies the Triton."""

import re
from dataclasses import replace

import pytest

from support.attention import FMHA
from support.gemm import GEMM
from support.packing import declared_sizes, packed_sizes
from tilepick.devices.presets import PRESETS
from tilepick.features.names import parse_name
from tilepick.kernels.harness.launcher_lookup import launcher_for
from tilepick.kernels.toolchains import triton as toolchain
from tilepick.kernels.toolchains.cache import build_all, build_one
from tilepick.kernels.toolchains.cubin import cuobjdump
from tilepick.kernels.toolchains.layout import Layout, hidden_pointers
from tilepick.kernels.toolchains.triton import TritonRecipe

H100 = PRESETS["h100"]
SMALL = launcher_for(GEMM, "triton").recipe(
    parse_name("triton_gemm_fp16_rcr_ptr_16x16x16_w2_s1_sk1_al1x8x8"), H100
)


def smallest(op, device, **traits):
    pool = op.pool(device, op.default_variant)
    alike = [k for k in pool if traits.items() <= k.traits.items()]
    return min(alike, key=lambda k: k.traits["tile_m"] * k.traits["tile_n"])


@pytest.mark.parametrize(
    ("op", "device", "traits"),
    [
        (GEMM, H100, {"pipeline": "tma", "persistent": True}),
        (FMHA, H100, {"pipeline": "tma", "tile_d": 32}),
        (GEMM, replace(H100, arch="sm_100"), {"pipeline": "tma"}),
        (GEMM, PRESETS["mi300x"], {"split_k": 2}),
    ],
    ids=["sm_90 gemm", "sm_90 attention", "sm_100 gemm", "gfx942 gemm"],
)
def test_the_layout_that_was_read_is_what_the_vendors_tools_read(op, device, traits):
    binary = build_one(launcher_for(op, "triton").recipe(smallest(op, device, **traits), device), device)
    if device.vendor == "amd":
        from support import hsaco

        assert packed_sizes(binary) == hsaco.declared_sizes(binary)
    else:
        assert packed_sizes(binary) == declared_sizes(binary)
        used = dict(re.findall(r"(REG|STACK):(\d+)", cuobjdump(binary.image, "--dump-resource-usage")))
        assert (binary.resources["registers"], 4 * binary.resources["spills"]) == (
            int(used["REG"]),
            int(used["STACK"]),
        )


def test_a_release_that_changed_the_layout_would_be_refused(own_home, monkeypatch):
    packed = SMALL.parameters()
    monkeypatch.setattr(TritonRecipe, "parameters", lambda _: [*packed[:5], "q", *packed[6:]])
    (reason,) = build_all([SMALL], H100, jobs=1)
    assert re.search(r"cannot launch what triton \S+ makes of gemm: its binary takes arguments of", reason)


def test_a_cuda_12_driver_gets_binaries_of_cuda_12(own_home, monkeypatch):
    anywhere = SMALL.target(H100)
    monkeypatch.setattr(toolchain, "cuda_version", lambda: (12, 2))
    assert SMALL.target(H100) != anywhere
    image = build_one(SMALL, H100).image
    # Older binaries have the toolkit's version in the ELF header, and newer ones in a note.
    assert 120 <= image[20] < 130 or b"release 12." in image


@pytest.mark.parametrize("appended", [0, 2, 3])
def test_any_number_of_appended_pointers_is_taken(appended):
    assert hidden_pointers(Layout([128, 4, *[8] * appended], 128), ["128s", "i"], 128) == appended


@pytest.mark.parametrize(
    "declared",
    [Layout([8], None), Layout([4, 8], None), Layout([8, 4, 4], None), Layout([8, 4], 256)],
    ids=str,
)
def test_any_other_difference_is_an_error(declared):
    with pytest.raises(ValueError, match="its binary"):
        hidden_pointers(declared, "Qi", 128)
