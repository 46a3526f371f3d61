"""What tilepick knows about a device."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any

from tilepick.devices.capabilities import Capability, bare_arch, capabilities_of
from tilepick.dtypes import element_dtype
from tilepick.errors import InputError


@dataclass(frozen=True)
class Device:
    """A device describes a GPU or a CPU core.

    Rates are datasheet figures. They only scale features, so they need not be exact.
    """

    name: str
    vendor: str  # nvidia, amd or cpu
    arch: str
    compute_units: int
    bandwidth_gbs: float
    peak_tflops: Mapping[str, float] = field(hash=False)  # by dtype; a dtype that is absent cannot run
    cache_bytes: int = 4 << 20  # the last-level cache
    warp_size: int = 32  # on a CPU, fp32 values in a vector
    shared_bytes: int = 64 << 10  # the most that one block may use
    registers_per_cu: int = 64 << 10
    threads_per_cu: int = 2048
    card: str = ""  # the product name

    @property
    def capabilities(self) -> frozenset[Capability]:
        """Return what the architecture can do, so that no description has to list it."""
        return capabilities_of(self.arch)

    def has(self, *wanted: Capability) -> bool:
        return self.capabilities.issuperset(wanted)

    def peak(self, dtype: str) -> float:
        """Return tFLOPS for a dtype; for one that is not listed, the slowest listed."""
        return self.peak_tflops.get(element_dtype(dtype)) or min(self.peak_tflops.values())

    def same_chip(self, other: Device) -> bool:
        """Say whether tiles and waves fall the same way on both devices."""
        return self.compute_units == other.compute_units and bare_arch(self.arch) == bare_arch(other.arch)

    def __str__(self) -> str:
        return f"{self.name} ({self.arch}, {self.compute_units} CUs)"


def device_from_dict(description: Mapping[str, Any], origin: str) -> Device:
    """Make a device from its fields, as found in the file `origin`."""
    kinds = {f.name: f.type for f in fields(Device)}
    for name, value in description.items():
        if name not in kinds:
            raise InputError(f"{origin}: unknown device field {name!r}; the fields are {', '.join(kinds)}")
        if kinds[name] == "str":
            expected, valid = "text", isinstance(value, str)
        elif name == "peak_tflops":
            expected = 'positive numbers by dtype, like {"fp16": 300}'
            valid = isinstance(value, dict) and bool(value) and all(map(_positive, value.values()))
        else:
            expected, valid = "a positive number", _positive(value)
        if not valid:
            raise InputError(f"{origin}: {name} must be {expected}, not {value!r}")
    missing = [f.name for f in fields(Device) if f.default is MISSING and f.name not in description]
    if missing:
        raise InputError(f'{origin}: the device needs {", ".join(missing)}, or a "base" preset')
    return Device(**description)


def _positive(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < float("inf")
