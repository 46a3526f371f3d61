"""Finds this machine's device without opening it: a pick must not start a GPU context in the caller."""

import os
import sys
from functools import cache
from pathlib import Path

from tilepick.devices.description import Device
from tilepick.devices.kfd import amd_gpu
from tilepick.devices.presets import identify, preset_for_product

# Run in a child process, for cards that /proc does not identify. The numbers are CUdevice_attribute values.
_CUDA_QUERY = """
import ctypes, sys
index = int(sys.argv[1])
cuda, name, value = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(256), ctypes.c_int()
assert cuda.cuInit(0) == 0 and cuda.cuDeviceGetName(name, 256, index) == 0
print(name.value.decode())
for attribute in (75, 76, 16, 97):
    cuda.cuDeviceGetAttribute(ctypes.byref(value), attribute, index)
    print(value.value)
"""


def local_device() -> Device:
    """Return the first visible GPU, else the CPU."""
    return host_gpu() or host_cpu()


@cache
def host_gpu(index: int = 0) -> Device | None:
    """Describe a GPU by its index among the visible ones, as PyTorch counts them."""
    return _nvidia_gpu(Path("/"), index) or amd_gpu(Path("/"), index)


def _nvidia_gpu(root: Path, index: int = 0) -> Device | None:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()
    # Under WSL, a GPU is reached through /dev/dxg.
    if visible in ("", "-1") or not any((root / "dev" / node).exists() for node in ("nvidiactl", "dxg")):
        return None
    # /proc does not say which GPUs this process may use, beyond that there is a first.
    if index == 0 and (preset := _only_product(root / "proc/driver/nvidia", visible.partition(",")[0])):
        return preset
    import subprocess

    answer = subprocess.run(
        [sys.executable, "-I", "-c", _CUDA_QUERY, str(index)], capture_output=True, text=True
    )
    if answer.returncode:
        return None
    card, major, minor, units, shared = answer.stdout.splitlines()
    return identify("nvidia", card, f"sm_{major}{minor}", int(units), shared_bytes=int(shared))


def _only_product(driver: Path, first_visible: str) -> Device | None:
    """Return the preset that all listed GPUs share, if the visible one is surely a whole one of them."""
    cards = [_fields(path).get("Model", "") for path in driver.glob("gpus/*/information")]
    listed = first_visible.startswith("GPU-") or first_visible in map(str, range(len(cards)))
    # A container that is given a MIG slice sees its card's name, and no variable that says otherwise.
    sliced = any(driver.glob("capabilities/gpu*/mig/gi*"))
    return preset_for_product(cards[0]) if len(set(cards)) == 1 and listed and not sliced else None


@cache
def host_cpu() -> Device:
    """Describe one core, as the CPU kernels use.

    Its rates are nominal: two fused multiply-adds a cycle at 3 GHz.
    """
    info = _fields(Path("/proc/cpuinfo"))
    flags = info.get("flags", info.get("Features", "")).split()
    widths = (("avx512f", "avx512", 16), ("avx2", "avx2", 8), ("asimd", "neon", 4))
    arch, width = next(((arch, width) for flag, arch, width in widths if flag in flags), ("generic", 4))
    return Device(
        name="cpu",
        vendor="cpu",
        arch=arch,
        compute_units=1,
        bandwidth_gbs=20,
        peak_tflops={"fp32": width * 2 * 2 * 3e-3},
        cache_bytes=32 << 20,
        warp_size=width,
        shared_bytes=1 << 20,
        card=info.get("model name", "CPU"),
    )


def _fields(path: Path) -> dict[str, str]:
    """Return the `name: value` lines at the start of a /proc file."""
    try:
        with path.open(errors="replace") as file:
            lines = [line.partition(":") for line in file.read(8192).splitlines()]
    except OSError:
        return {}
    return {name.strip(): value.strip() for name, _, value in reversed(lines)}
