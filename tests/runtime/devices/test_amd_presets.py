"""Each preset's rates follow from its compute units, its peak clock and what a unit does in a cycle."""

import pytest

from tilepick.devices.presets import PRESETS

# FLOPs a cycle in fp16, bf16, fp32 and the 8-bit floats. An RDNA unit is a work-group processor: two CUs.
A_CYCLE = {
    "gfx908": (1024, 512, 256, None),
    "gfx90a": (1024, 1024, 256, None),
    "gfx942": (2048, 2048, 256, 4096),
    "gfx950": (4096, 4096, 256, 8192),
    "gfx1151": (1024, 1024, 512, None),
    "gfx1201": (2048, 2048, 512, 4096),
}
# Units, GHz, GB/s, MiB of last-level cache and KiB of LDS.
CARDS = {
    "mi100": (120, 1.502, 1228.8, 8, 64),
    "mi210": (104, 1.7, 1638.4, 8, 64),
    "mi250x": (110, 1.7, 1638.4, 8, 64),
    "mi300x": (304, 2.1, 5300, 256, 64),
    "mi325x": (304, 2.1, 6000, 256, 64),
    "mi350x": (256, 2.2, 8000, 256, 160),
    "mi355x": (256, 2.4, 8000, 256, 160),
    "8060s": (20, 2.9, 256, 32, 64),
    "rx9070xt": (32, 2.97, 640, 64, 64),
}


@pytest.mark.parametrize("name", CARDS)
def test_a_preset_is_its_datasheet(name):
    device, (units, ghz, gbs, cache_mib, lds_kib) = PRESETS[name], CARDS[name]
    assert (device.compute_units, device.cache_bytes >> 20, device.shared_bytes >> 10) == (
        units,
        cache_mib,
        lds_kib,
    )
    assert device.bandwidth_gbs == pytest.approx(gbs, abs=0.5)
    for dtype, flops in zip(("fp16", "bf16", "fp32", "fp8"), A_CYCLE[device.arch], strict=True):
        assert device.peak_tflops.get(dtype) == (
            flops and pytest.approx(units * ghz * flops / 1e3, rel=0.012)
        )
