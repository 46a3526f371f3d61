"""The GPUs that this process may use, and how to give a worker just one of them."""

import ctypes
import os
import uuid
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

from tilepick.devices.discovery import host_gpu
from tilepick.devices.kfd import hip_visible_devices
from tilepick.errors import DeviceError, InputError
from tilepick.kernels.workers.child import Child

_LISTING_SECONDS = 120.0


class Gpu(NamedTuple):
    vendor: str
    identity: str  # NVML's UUID, or the PCI address of an AMD GPU, which its partitions share
    environment: dict[str, str]  # hides the others from a worker


def visible_gpus() -> list[Gpu]:
    """List the visible GPUs. The list is empty if no runtime answers; opening the device then says why."""
    found = host_gpu()
    # The runtimes are asked, since only they know what their variables leave, but in a process of their own.
    try:
        with closing(Child()) as child:
            vendor, identities = child.call(_LISTING_SECONDS, _listing, found.vendor if found else None)
    except DeviceError:
        return []
    return with_environments(vendor, identities)


def with_environments(vendor: str, identities: Sequence[str]) -> list[Gpu]:
    """Return the GPUs that a runtime has listed, in its order."""
    variable = "HIP_VISIBLE_DEVICES" if vendor == "amd" else "CUDA_VISIBLE_DEVICES"
    listed = hip_visible_devices() if vendor == "amd" else os.environ.get(variable)
    if listed == "":
        return []
    entries = dict.fromkeys(map(str.strip, listed.split(",")) if listed else map(str, range(len(identities))))
    return [
        Gpu(vendor, identity, {variable: entry} if len(identities) > 1 else {})
        for identity, entry in zip(identities, entries, strict=False)
    ]


def chosen_gpus(visible: Sequence[Gpu], chosen: Sequence[str] | None) -> dict[str, Gpu | None]:
    """Return GPUs by a name for messages. `chosen` numbers them among those that are visible; None is all."""
    gpus = {str(index): gpu for index, gpu in enumerate(visible)}
    if chosen is not None and not set(chosen) <= set(gpus):
        remedy = f"choose from {','.join(gpus)}" if gpus else "this backend finds no GPU, so leave it out"
        raise InputError(f"--gpus is {','.join(chosen)!r}; {remedy}")
    return {f"GPU {index}": gpus[index] for index in chosen or gpus} or {"this machine": None}


def _listing(vendor: str | None) -> tuple[str, list[str]]:
    if vendor != "amd" and (identities := _cuda_identities()):
        return "nvidia", identities
    return "amd", [] if vendor == "nvidia" else _hip_identities()


def _cuda_identities() -> list[str]:
    count, device, identity = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
        # The first version gives every MIG instance the UUID of the whole GPU.
        get_identity = cuda.cuDeviceGetUuid_v2
    except (OSError, AttributeError):
        return []
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return []
    identities = []
    for ordinal in range(count.value):
        if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or get_identity(identity, device):
            break
        identities.append(f"GPU-{uuid.UUID(bytes=identity.raw)}")
    return identities


def _hip_identities() -> list[str]:
    try:
        from hip import hip as bindings

        hip: Any = bindings
        status, count = hip.hipGetDeviceCount()
    except (ImportError, RuntimeError, OSError):
        return []
    found = (hip.hipGetDeviceProperties(ordinal)[1] for ordinal in range(0 if int(status) else count))
    return [f"{gpu.pciDomainID:04x}:{gpu.pciBusID:02x}:{gpu.pciDeviceID:02x}" for gpu in found]
