import json
from dataclasses import asdict

import pytest

from tilepick.devices.description import device_from_dict
from tilepick.devices.lookup import resolve_device
from tilepick.devices.presets import PRESETS

FROM_HOPPER_ON = {"tma", "clusters", "dependent_launch", "specific_target"}


@pytest.mark.parametrize(
    ("arch", "expected"),
    [
        ("sm_80", set()),
        ("sm_89", set()),
        ("sm_90", {*FROM_HOPPER_ON, "wgmma"}),
        ("sm_90a", {*FROM_HOPPER_ON, "wgmma"}),
        ("sm_100", {*FROM_HOPPER_ON, "tcgen05"}),
        ("sm_120", FROM_HOPPER_ON),
        ("gfx90a", {"mfma", "kpack"}),
        ("gfx942:sramecc+:xnack-", {"mfma", "kpack", "fnuz"}),
        ("gfx950", {"mfma"}),
        ("gfx1201", set()),
        ("avx2", set()),
        ("neon", {"vector_registers_32"}),
    ],
)
def test_a_description_has_the_capabilities_of_its_architecture_and_not_of_its_base(tmp_path, arch, expected):
    path = tmp_path / "card.json"
    vendor = {"sm_": "nvidia", "gfx": "amd"}.get(arch[:3], "cpu")
    path.write_text(json.dumps({"base": "h100", "vendor": vendor, "arch": arch}))
    assert resolve_device(path).capabilities == expected


def test_a_stored_device_keeps_its_capabilities():
    stored = json.loads(json.dumps(asdict(PRESETS["mi300x"])))
    assert "fnuz" in device_from_dict(stored, "model.json").capabilities
