"""Finding an AMD GPU in a copy of the kernel driver's topology."""

from types import SimpleNamespace

import pytest

from tilepick.devices.kfd import amd_gpu
from tilepick.devices.presets import PRESETS
from tilepick.kernels.drivers import hip

VARIABLES = {"ROCR": "ROCR_VISIBLE_DEVICES", "HIP": "HIP_VISIBLE_DEVICES", "CUDA": "CUDA_VISIBLE_DEVICES"}


def gpu(version, simds, device_id=0, lds=64, wave=64, **more):
    sizes = {"simd_count": simds, "lds_size_in_kb": lds, "wave_front_size": wave}
    return {"gfx_target_version": version, "device_id": device_id, **sizes, **more}


MI300X, MI210 = gpu(90402, 1216, 0x74A1, unique_id=0xAB12), gpu(90010, 416, 0x740F, unique_id=0xAB34)
RADEON = gpu(120001, 128, 0x7550, wave=32)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    for variable in VARIABLES.values():
        monkeypatch.delenv(variable, raising=False)

    def write(path, text=""):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)

    def make(*gpus, cache_kb=4096):
        write("dev/kfd")
        # Numbered across ten, since nodes are ordered as numbers and not as text.
        for index, node in enumerate([{"cpu_cores_count": 64, "simd_count": 0}, *gpus], 8):
            folder, fields = (
                f"sys/class/kfd/kfd/topology/nodes/{index}",
                {"drm_render_minor": 120 + index, **node},
            )
            write(f"{folder}/properties", "".join(f"{name} {value}\n" for name, value in fields.items()))
            write(f"{folder}/caches/0/properties", f"level 2\nsize {cache_kb}\nsibling_map 1,0,0\n")
            write(f"dev/dri/renderD{120 + index}")
        return tmp_path

    return make


@pytest.mark.parametrize(
    ("node", "preset"),
    [
        (MI300X, "mi300x"),
        (gpu(90402, 1216, 0x74A5), "mi325x"),
        (gpu(90402, 1216, 0x74B9), "mi325x"),
        (gpu(90500, 1024, 0x75A3, lds=160), "mi355x"),
        (gpu(90010, 440, 0x740C), "mi250x"),
        (gpu(90402, 320, 0x74A2), "mi308x"),
        (gpu(90402, 912, 0x74A0), "mi300a"),
        (MI210, "mi210"),
        (gpu(110501, 80, 0x1586, wave=32), "8060s"),
        (RADEON, "rx9070xt"),
    ],
)
def test_a_known_card_is_its_preset(machine, node, preset):
    assert amd_gpu(machine(node)) == PRESETS[preset]


@pytest.mark.parametrize(
    ("node", "name"),
    [
        (gpu(90402, 152, 0x74A1), "mi300x-38cu"),
        (gpu(90402, 1120, 1), "gfx942-280cu"),
    ],
)
def test_a_card_with_fewer_units_is_its_own_device(machine, node, name):
    device, whole = amd_gpu(machine(node)), PRESETS["mi300x"]
    assert device.name == name and not device.same_chip(whole)
    assert device.peak("fp16") == pytest.approx(whole.peak("fp16") * device.compute_units / 304)


def test_an_architecture_with_no_preset_has_its_own_limits_and_no_fp8(machine):
    device = amd_gpu(machine(gpu(110000, 192, wave=32), cache_kb=96 << 10))
    assert (device.name, device.warp_size, device.cache_bytes) == ("gfx1100-48cu", 32, 96 << 20)
    assert "fp8" not in device.peak_tflops


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({}, "mi300x"),
        ({"HIP": "1"}, "mi210"),
        ({"CUDA": "2,0"}, "rx9070xt"),
        ({"HIP": "1", "CUDA": "2"}, "mi210"),
        ({"ROCR": "2,1"}, "rx9070xt"),
        ({"ROCR": "2,1", "HIP": "1"}, "mi210"),
        ({"ROCR": "GPU-000000000000ab34"}, "mi210"),
        ({"ROCR": "GPU-000000000000ab"}, None),
        ({"ROCR": "1", "HIP": "1"}, None),
        ({"ROCR": "0,0,1", "HIP": "1"}, None),
        ({"HIP": "7,0"}, None),
        ({"HIP": "-1"}, None),
        ({"HIP": ""}, None),
        ({"HIP": "", "CUDA": "1"}, None),
        ({"CUDA": ""}, None),
        ({"ROCR": ""}, None),
    ],
    ids=str,
)
def test_visibility_variables(machine, monkeypatch, variables, name):
    root = machine(MI300X, MI210, RADEON)
    for variable, value in variables.items():
        monkeypatch.setenv(VARIABLES[variable], value)
    assert getattr(amd_gpu(root), "name", None) == name


def test_a_container_finds_only_the_gpus_that_it_was_given(machine):
    root = machine(MI300X, MI210, RADEON)
    (root / "dev/dri/renderD129").unlink()
    assert amd_gpu(root).name == "mi210"
    (root / "sys/class/kfd/kfd/topology/nodes/10/properties").unlink()
    assert amd_gpu(root).name == "rx9070xt"
    (root / "dev/kfd").unlink()
    assert amd_gpu(root) is None


@pytest.mark.parametrize("card", ["AMD Instinct MI325X", "AMD Radeon Graphics", ""])
def test_the_driver_and_selection_agree_on_the_device(machine, monkeypatch, card):
    root = machine(gpu(90402, 1216, 0x74A5))
    monkeypatch.setattr(hip, "host_gpu", lambda ordinal: amd_gpu(root))
    limits = {"warpSize": 64, "sharedMemPerBlock": 65536, "l2CacheSize": 4 << 20}
    properties = SimpleNamespace(name=card, gcnArchName="gfx942:xnack-", multiProcessorCount=304, **limits)
    assert hip._device(properties, 0) == PRESETS["mi325x"]
