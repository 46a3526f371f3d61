import numpy as np
import pytest

from tilepick.devices.presets import PRESETS
from tilepick.kernels.harness.encoding import decode, encode

H100 = PRESETS["h100"]


@pytest.mark.parametrize(
    ("dtype", "codes"),
    [
        ("fp16", {1.0: 0x3C00, -2.0: 0xC000, 65504.0: 0x7BFF}),
        ("bf16", {1.0: 0x3F80, -2.0: 0xC000, 3.140625: 0x4049}),
        ("fp8", {1.0: 0x38, -2.0: 0xC0, 448.0: 0x7E, 2.0**-9: 0x01}),
        ("bf8", {1.0: 0x3C, -2.0: 0xC0, 57344.0: 0x7B, 2.0**-16: 0x01}),
    ],
)
def test_known_bit_patterns(dtype, codes):
    stored = encode(np.array(list(codes)), dtype, H100)
    assert stored.view(f"u{stored.itemsize}").tolist() == list(codes.values())
    assert decode(stored, dtype, H100).tolist() == list(codes)


@pytest.mark.parametrize("device", ["h100", "mi300x"])
@pytest.mark.parametrize(("dtype", "storage"), [("fp8", np.uint8), ("bf8", np.uint8), ("bf16", np.uint16)])
def test_values_round_to_the_nearest_that_the_dtype_has(dtype, storage, device):
    device = PRESETS[device]
    with np.errstate(invalid="ignore"):
        every = decode(np.arange(np.iinfo(storage).max + 1).astype(storage), dtype, device)
    finite = every[np.isfinite(every)]
    assert np.array_equal(decode(encode(finite, dtype, device), dtype, device), finite)
    values = np.random.default_rng(0).standard_normal(100).astype(np.float32).astype(float) * 8
    errors = abs(decode(encode(values, dtype, device), dtype, device) - values)
    assert np.array_equal(errors, abs(values[:, None] - finite).min(axis=1))


@pytest.mark.parametrize("device", ["h100", "mi300x"])
@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16", "fp8", "bf8"])
def test_nan_stays_nan(dtype, device):
    assert np.isnan(
        decode(encode(np.array([np.nan, -np.nan]), dtype, PRESETS[device]), dtype, PRESETS[device])
    ).all()
