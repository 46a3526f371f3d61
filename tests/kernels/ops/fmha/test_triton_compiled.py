"""Builds for devices that are absent."""

import pytest

from support.attention import FMHA
from tilepick.devices.presets import PRESETS
from tilepick.kernels.harness.driver_runner import build_kernels
from tilepick.kernels.ops.fmha.triton.launcher import LAUNCHER
from tilepick.ops.fmha.triton import TritonAttention


def test_a_tile_that_needs_too_much_shared_memory_is_unsupported():
    kernel = TritonAttention("fp16", "tma", 64, 64, 128, 128, 4, 8).kernel()
    ((build, binary),) = build_kernels(LAUNCHER, PRESETS["h100"], [kernel], jobs=1)
    assert (build.status, binary) == ("unsupported", None)
    assert "shared memory" in build.reason


@pytest.mark.parametrize(
    ("device", "sizes"), [("h100", "overlap_128x128_d128"), ("mi300x", "16x64_d128x128_w4_s2_sb304")]
)
def test_a_likely_winner_fits_without_spills(device, sizes):
    pool = FMHA.pool(PRESETS[device], ("bf16", "none", "bshd"))
    kernel = next(kernel for kernel in pool if sizes in kernel.name)
    ((build, _),) = build_kernels(LAUNCHER, PRESETS[device], [kernel], jobs=1)
    assert (build.status, build.resources["spills"]) == ("ok", 0)


@pytest.mark.parametrize(
    ("device", "sizes"), [("h100", "tma_branch_128x128_d128"), ("mi300x", "16x64_d128x128_w4_s2_sb304")]
)
def test_key_ranges_fit_without_spills(device, sizes):
    device = PRESETS[device]
    kernel = next(kernel for kernel in FMHA.pool(device, ("bf16", "none", "bshd")) if sizes in kernel.name)
    binary = LAUNCHER.recipe(kernel, device, ranges=True).compile(device)
    assert binary.resources["spills"] == 0 and binary.shared_bytes <= device.shared_bytes
