"""A description file gives the device that its writer meant, or an error that names the field."""

from dataclasses import replace

import pytest

from tilepick import InputError, TilepickWarning
from tilepick.devices.lookup import resolve_device
from tilepick.devices.presets import PRESETS


@pytest.fixture
def described(tmp_path):
    def device(members, base="mi300x"):
        (tmp_path / "card.json").write_text(f'{{"base": "{base}", {members}}}')
        return resolve_device(tmp_path / "card.json")

    return device


def test_spellings_of_datasheets_and_other_tools(described):
    members = '"vendor": "AMD ", "arch": "gfx942:sramecc+:xnack-", "compute_units": 304.0, "name": "mine "'
    device = described(members + ', "peak_tflops": {"FP16": 9, "bfloat16": 8}', "AMD Instinct MI300X")
    assert device == replace(PRESETS["mi300x"], name="mine", peak_tflops={"fp16": 9, "bf16": 8})
    assert type(device.compute_units) is int
    # Folders keep the spelling that they were written with.
    assert device.same_chip(replace(device, arch="gfx942:xnack-"))


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_is_a_base(described, name):
    assert described(f'"name": "{name}"', name) == PRESETS[name]


def test_a_misspelt_dtype_is_named(described):
    with pytest.warns(TilepickWarning, match="unknown dtype 'fp61'"):
        described('"peak_tflops": {"fp61": 9}')


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ('"vendor": "ati"', "unknown vendor 'ati'"),
        ('"arch": "cdna3"', "as in gfx942"),
        ('"vendor": "nvidia", "arch": "9.0"', "as in sm_90"),
        ('"cache_bytes": 256', "cache_bytes is 256; give it in bytes"),
        ('"shared_bytes": 64', "shared_bytes is 64; give it in bytes"),
        ('"compute_units": 30.4', "compute_units must be a whole number"),
        ('"compute_units": 304, "compute_units": 38', "'compute_units' has two values"),
    ],
)
def test_a_doubtful_value_is_refused(described, members, cause):
    with pytest.raises(InputError, match=f"card.json: .*{cause}"):
        described(members)
