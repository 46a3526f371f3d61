"""The ways to name a card."""

import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

import tilepick
from support import cuda
from support.store import GEMM
from tilepick import InputError
from tilepick.datagen.store.folder import Writer, list_parts
from tilepick.datagen.store.load import parts_of_device
from tilepick.devices import discovery, lookup
from tilepick.devices.lookup import resolve_device
from tilepick.devices.presets import PRESETS, as_named_today, identify
from tilepick.selection.locate import last_trained, remember_trained


@pytest.mark.filterwarnings("ignore::tilepick.TilepickWarning")
@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_is_known_by_its_product_and_its_driver_and_gets_picks(name):
    device = PRESETS[name]
    assert resolve_device(name) == resolve_device(device.card) == device
    assert identify(device.vendor, device.card, device.arch, device.compute_units) == device
    assert tilepick.select_kernel(33, 4096, 4096, device=name).supports(tilepick.Gemm(33, 4096, 4096))


@pytest.mark.parametrize(
    ("product", "name"),
    [
        ("NVIDIA_H100_80GB_HBM3", "h100"),
        ("NVIDIA H100", "h100"),
        ("H100 SXM", "h100"),
        ("H100 PCIe", "h100-pcie"),
        ("RTX 5090", "rtx5090"),
        ("AMD Instinct MI300X VF", "mi300x"),
        ("AMD_Instinct_MI300A", "mi300a"),
    ],
)
def test_a_product_name_in_any_spelling(product, name):
    assert resolve_device(product).name == name


@pytest.mark.parametrize(
    ("product", "name", "units", "bandwidth", "tflops"),
    [
        ("NVIDIA H100 80GB HBM3", "h100", 132, 3350, 989),
        ("NVIDIA H100 PCIe", "h100-pcie", 114, 2000, 756),
        ("NVIDIA H100 NVL", "h100-nvl", 132, 3900, 835),
        ("NVIDIA H200", "h200", 132, 4800, 989),
        ("NVIDIA H200 NVL", "h200", 132, 4800, 835),
        ("NVIDIA H20", "h20", 78, 4000, 148),
        ("NVIDIA H20-3e", "h20", 78, 4800, 148),
        ("NVIDIA GH200 480GB", "gh200", 132, 4000, 989),
        ("NVIDIA GH200 144G HBM3e", "gh200", 132, 4900, 989),
        ("NVIDIA A100-SXM4-80GB", "a100", 108, 2039, 312),
        ("NVIDIA A100 80GB PCIe", "a100", 108, 1935, 312),
        ("NVIDIA A100-SXM4-40GB", "a100", 108, 1555, 312),
        ("NVIDIA A100-PCIE-40GB", "a100", 108, 1555, 312),
        ("NVIDIA L4", "l4", 58, 300, 121),
        ("NVIDIA L40S", "l40s", 142, 864, 362),
        ("AMD Instinct MI300X", "mi300x", 304, 5300, 1307),
    ],
)
def test_a_product_has_its_own_figures_by_name_and_from_its_driver(product, name, units, bandwidth, tflops):
    named = resolve_device(product)
    for device in (named, identify(named.vendor, product, named.arch, units)):
        assert (device.name, device.compute_units) == (name, units)
        assert (device.bandwidth_gbs, device.peak("bf16")) == (bandwidth, tflops)


@pytest.mark.parametrize(
    "other",
    [
        *(
            "NVIDIA L40",
            "NVIDIA A10G",
            "NVIDIA H800 PCIe",
            "H800 80GB PCIe",
            "NVIDIA A100-SXM-64GB",
            "NVIDIA A10-4Q",
            "NVIDIA GeForce RTX 4090 Laptop GPU",
            "RTX 4090 D",
        ),
        *("NVIDIA H100 80GB HBM3 MIG 1g.10gb", "mi300x-38cu", "h200.json", "h200/", "cuda:", "cuda:-1", ""),
    ],
)
def test_a_name_that_only_begins_like_a_preset_is_unknown(other):
    with pytest.raises(InputError, match="unknown device"):
        resolve_device(other)


def test_an_unlisted_card_borrows_from_a_chip_that_can_do_the_same_and_is_not_throttled():
    assert "fp8" in identify("nvidia", "NVIDIA B300", "sm_103", 148).peak_tflops
    assert identify("nvidia", "NVIDIA H100 X", "sm_90", 80).peak("fp16") > 500


@pytest.fixture
def two_gpus(monkeypatch):
    cards = dict(enumerate([PRESETS["h100"], PRESETS["l4"]]))
    monkeypatch.setattr(lookup, "host_gpu", cards.get)


def test_this_machines_gpus_by_pytorchs_names(two_gpus):
    assert [resolve_device(name).name for name in ("cuda", "cuda:0", "cuda:1")] == ["h100", "h100", "l4"]
    with pytest.raises(InputError, match="no GPU is visible here as cuda:2"):
        resolve_device("cuda:2")


def test_a_torch_device(two_gpus):
    torch = pytest.importorskip("torch")
    on_h100 = tilepick.select_kernel(64, 512, 512, device="h100")
    assert tilepick.select_kernel(64, 512, 512, device=torch.device("cuda", 0)) == on_h100
    assert [resolve_device(torch.device(name)).name for name in ("cuda:1", "cpu")] == ["l4", "cpu"]


def test_the_driver_is_asked_for_a_later_gpu(tmp_path, monkeypatch):
    def answer(command, **_):
        return SimpleNamespace(returncode=command[-1] != "1", stdout="NVIDIA L4\n8\n9\n58\n101376\n")

    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/nvidiactl").touch()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(subprocess, "run", answer)
    assert [discovery._nvidia_gpu(tmp_path, index) for index in (1, 2)] == [PRESETS["l4"], None]


@pytest.mark.parametrize(
    ("card", "visible", "other_file", "found"),
    [
        ("NVIDIA H100 80GB HBM3", "0", "dev/nvidiactl", "h100"),
        ("NVIDIA H100 80GB HBM3", "GPU-0123abcd", "dev/nvidiactl", "h100"),
        ("NVIDIA H100 80GB HBM3", "1", "dev/nvidiactl", "l4"),
        ("NVIDIA H100 80GB HBM3", "NoDevFiles", "dev/nvidiactl", "l4"),
        ("NVIDIA H100 80GB HBM3", "MIG-0123abcd", "dev/nvidiactl", "l4"),
        ("NVIDIA H100 80GB HBM3", "0", "proc/driver/nvidia/capabilities/gpu0/mig/gi1/access", "l4"),
        ("NVIDIA A100-SXM-64GB", "0", "dev/nvidiactl", "l4"),
        ("NVIDIA A100-2-10C", "0", "dev/nvidiactl", "l4"),
        (None, "0", "dev/dxg", "l4"),
    ],
)
def test_the_driver_is_asked_unless_proc_names_a_whole_known_card(
    tmp_path, monkeypatch, card, visible, other_file, found
):
    """The driver's answer is an L4."""
    listing = ["dev/nvidiactl", "proc/driver/nvidia/gpus/0000:01:00.0/information"] if card else []
    for name in (*listing, other_file):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"Model: \t\t {card}\nIRQ: \t\t 16\n")
    answer = SimpleNamespace(returncode=0, stdout="NVIDIA L4\n8\n9\n58\n101376\n")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: answer)
    assert discovery._nvidia_gpu(tmp_path).name == found


def test_the_query_suits_the_drivers_header(tmp_path, monkeypatch):
    """The double has two H100s."""
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/nvidiactl").touch()
    cuda.build_double(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    assert [discovery._nvidia_gpu(tmp_path, index) for index in (1, 2)] == [PRESETS["h100"], None]


@pytest.mark.gpu
def test_the_first_gpu_is_the_default_device():
    assert resolve_device("cuda:0") == discovery.local_device()
    with pytest.raises(InputError, match="no GPU"):
        resolve_device("cuda:99")


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore::tilepick.TilepickWarning")
def test_each_way_to_name_a_real_gpu_gives_the_card_that_pytorch_reports(tmp_path):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available() or torch.version.hip:
        pytest.skip("this PyTorch has no CUDA")
    (tmp_path / "dev").symlink_to("/dev")
    for index in range(torch.cuda.device_count()):
        real = torch.cuda.get_device_properties(index)
        names = [f"cuda:{index}", torch.device("cuda", index), torch.empty(1, device=index).device]
        # With no /proc to read, the driver is asked.
        asked = discovery._nvidia_gpu(tmp_path, index)
        names += [asked, real.name] if asked.name in PRESETS else [asked]
        for device in map(resolve_device, names):
            assert (device.name, device.compute_units) == (asked.name, real.multi_processor_count)
            assert device.arch == f"sm_{real.major}{real.minor}"
            assert device.shared_bytes == real.shared_memory_per_block_optin
        assert len({tilepick.select_kernel(64, 512, 512, device=name).name for name in names}) == 1


@pytest.mark.parametrize(
    ("name", "before", "card"),
    [
        ("gh200", "gh200-480gb-132cu", "NVIDIA GH200 480GB"),
        ("h100-nvl", "h100-nvl-132cu", "NVIDIA H100 NVL"),
        ("mi308x", "gfx942-80cu", "AMD gfx942"),
    ],
)
def test_what_was_measured_before_a_card_had_a_preset_is_still_its_own(
    tmp_path, own_home, name, before, card
):
    old, problem = replace(PRESETS[name], name=before, card=card), tilepick.Gemm(1, 2, 3)
    Writer(tmp_path, GEMM, old).write([{"kernel": "a", **problem.as_dict(), "status": "ok", "time_us": 1.0}])
    (tmp_path / "model.json").touch()
    remember_trained(GEMM, old, tmp_path)
    assert [part.device.name for part in list_parts(tmp_path)] == [name]
    assert len(parts_of_device(tmp_path, before)) == len(parts_of_device(tmp_path, name)) == 1
    assert last_trained("gemm", PRESETS[name]) == tmp_path
    assert as_named_today(replace(old, name="my-card")).name == "my-card"
