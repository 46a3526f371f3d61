"""Reads a device's description as a person writes it, from a datasheet or another tool's output."""

import json
import re
import warnings
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from tilepick.devices.capabilities import bare_arch
from tilepick.devices.description import Device, device_from_dict
from tilepick.devices.presets import PRESETS, preset_for_product
from tilepick.dtypes import canonical_dtype
from tilepick.errors import InputError, TilepickWarning, unknown

# Each vendor's architectures, with an example.
_ARCHITECTURES = {"nvidia": (r"sm_\d+", "sm_90"), "amd": (r"gfx[0-9a-f]+", "gfx942"), "cpu": (".+", "avx2")}
# A datasheet gives these in KB or MB.
_FEWEST_BYTES = {"cache_bytes": 4096, "shared_bytes": 1024}


def read_description(path: Path) -> Device:
    try:
        description = json.loads(path.read_bytes(), object_pairs_hook=_each_once)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}); see docs/reference.md for its form") from error
    if not isinstance(description, dict):
        raise InputError(f"{path} must hold one JSON object; see docs/reference.md for its form")
    base, inherited = description.pop("base", None), {}
    if base is not None:
        if not (preset := preset_for_product(str(base))):
            raise InputError(f"{path}: {unknown('base device', base, PRESETS)}")
        inherited = asdict(preset)
    device = device_from_dict(inherited | {"name": path.stem} | description, str(path))
    device = replace(
        device,
        name=device.name.strip() or path.stem,
        vendor=device.vendor.strip().lower(),
        arch=bare_arch(device.arch),
        peak_tflops=_rates(device, path),
        **_counts(device, path),
    )
    if device.vendor not in _ARCHITECTURES:
        raise InputError(f"{path}: {unknown('vendor', device.vendor, _ARCHITECTURES)}")
    pattern, example = _ARCHITECTURES[device.vendor]
    if not re.fullmatch(pattern, device.arch):
        raise InputError(f"{path}: arch is {device.arch!r}; for {device.vendor}, write it as in {example}")
    return device


def _each_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values and values[name] != value:
            raise InputError(f"{name!r} has two values; keep one")
        values[name] = value
    return values


def _rates(device: Device, path: Path) -> dict[str, float]:
    """Return a device's rates under tilepick's names, since a dtype that is absent gets no kernels."""
    rates = {}
    for dtype, rate in device.peak_tflops.items():
        try:
            rates[canonical_dtype(dtype)] = rate
        except InputError as error:
            warnings.warn(f"{path}: peak_tflops has an {error}", TilepickWarning, stacklevel=1)
            rates[dtype] = rate
    return rates


def _counts(device: Device, path: Path) -> dict[str, Any]:
    counts = {field.name: getattr(device, field.name) for field in fields(Device) if field.type == "int"}
    for name, count in counts.items():
        if count < _FEWEST_BYTES.get(name, 0):
            raise InputError(f"{path}: {name} is {count}; give it in bytes, not in KB or MB")
        if count % 1:
            raise InputError(f"{path}: {name} must be a whole number, not {count}")
    return {name: int(count) for name, count in counts.items()}
