"""From what a caller names to a Device."""

import os
import re
from pathlib import Path
from typing import Protocol

from tilepick.devices.description import Device
from tilepick.devices.description_file import read_description
from tilepick.devices.discovery import host_cpu, host_gpu
from tilepick.devices.presets import PRESETS, preset_for_product
from tilepick.errors import InputError, unknown
from tilepick.home import is_file


class TorchDevice(Protocol):
    type: str
    index: int | None


DeviceLike = str | os.PathLike[str] | Device | TorchDevice


def resolve_device(device: DeviceLike) -> Device:
    """Find a device by its preset, its product, its name in PyTorch, or its JSON description."""
    if isinstance(device, Device):
        return device
    if type(device).__module__ == "torch":
        device = str(device)
    if not isinstance(device, str | os.PathLike):
        raise InputError(f"device must be a name, a torch.device or a description file, not {device!r}")
    name = os.fspath(device).strip().lower()
    if name in PRESETS:
        return PRESETS[name]
    if name in ("cpu", "cpu:0"):
        return host_cpu()
    if numbered := re.fullmatch(r"cuda(?::([0-9]{1,4}))?", name):
        if gpu := host_gpu(int(numbered[1] or 0)):
            return gpu
        raise InputError(
            f"no GPU is visible here as {name}; name a card, such as h100, or run `tilepick doctor`"
        )
    if is_file(Path(device)):
        return read_description(Path(device))
    if "/" not in name and (preset := preset_for_product(name)):
        return preset
    raise unknown("device", os.fspath(device), [*PRESETS, "cpu", "cuda:N", "or a JSON description file"])
