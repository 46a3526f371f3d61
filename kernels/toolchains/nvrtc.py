"""Compiles CUDA C++ with NVRTC, which needs neither a GPU nor a CUDA toolkit."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from tilepick.devices.capabilities import Capability, bare_arch
from tilepick.devices.description import Device
from tilepick.errors import DeviceError, TilepickWarning
from tilepick.kernels.drivers.cuda_calls import cuda_version
from tilepick.kernels.toolchains.binary import Binary
from tilepick.kernels.toolchains.cubin import cubin_layout, cubin_resources
from tilepick.kernels.toolchains.layout import hidden_pointers
from tilepick.kernels.toolchains.nvrtc_library import (
    MAJORS,
    compile_cubin,
    open_nvrtc,
    usable_nvrtc,
    version_of,
)
from tilepick.kernels.toolchains.versions import digest

_MISSING = "no nvrtc"
_FLAGS = ("--std=c++17", "--device-as-default-execution-space")
_SHARED_HEADERS = Path(__file__).parents[1] / "ops" / "hopper"


@cache
def nvrtc_version() -> str:
    """Its absence is a version too, so that serving can go on without the kernels that need it."""
    return f"nvrtc {version_of(nvrtc)}" if (nvrtc := usable_nvrtc()) else _MISSING


def require() -> str:
    """Its version. One that is only too new for the driver costs its own kernels, and not the whole run."""
    if nvrtc_version() == _MISSING:
        if not any(map(open_nvrtc, MAJORS)):
            raise _missing()
        warnings.warn(f"the CUDA C++ kernels are left out: {_missing()}", TilepickWarning, stacklevel=2)
    return nvrtc_version()


def _missing() -> DeviceError:
    if (driver := cuda_version()) and driver[0] == 12:
        return DeviceError('no NVRTC suits a CUDA 12 driver; run `pip install ".[cuda12]"` in the checkout')
    return DeviceError('NVRTC is not installed; run `pip install ".[cuda]"` in the checkout')


@dataclass(frozen=True)
class NvrtcRecipe:
    file: Path = field(repr=False)  # includes are found in its folder, or in ops/hopper
    entry: str
    parameters: tuple[str, ...]  # one `struct` code for each argument
    defines: Mapping[str, int | str]  # THREADS and SHARED_BYTES among them
    generated: Mapping[str, str] = field(default_factory=dict)  # headers that are no files, by name
    tensor_maps: list[dict[str, Any]] = field(default_factory=list)
    overlaps: bool = False
    refusal: str | None = None  # why it must not be built, though it might compile

    def source_version(self) -> str:
        return _source_version(self.file)

    def toolchain(self) -> str:
        return nvrtc_version()

    def target(self, device: Device) -> str:
        return bare_arch(device.arch) + ("a" if device.has(Capability.SPECIFIC_TARGET) else "")

    def compile(self, device: Device) -> Binary:
        if self.refusal:
            raise ValueError(self.refusal)
        if not (nvrtc := usable_nvrtc()):
            raise _missing()
        sources = {**_sources(self.file), **self.generated}
        defines = [f"-D{name}={value}" for name, value in self.defines.items()]
        image = compile_cubin(
            nvrtc, self.file.name, sources, [*_FLAGS, f"-arch={self.target(device)}", *defines]
        )
        threads, shared = int(self.defines["THREADS"]), int(self.defines["SHARED_BYTES"])
        if hidden_pointers(cubin_layout(image), self.parameters, threads):
            raise ValueError(f"{self.entry} takes more arguments than its recipe lists")
        # From the binary, since the log is empty when NVRTC finds it in the driver's cache.
        used = cubin_resources(image) | {"shared_bytes": shared}
        return Binary(
            image,
            self.entry,
            list(self.parameters),
            threads,
            shared,
            0,
            used,
            self.tensor_maps,
            self.overlaps,
        )


def _sources(file: Path) -> dict[str, str]:
    """A file, and each file that it includes, directly or not."""
    sources, wanted = {}, [file.name]
    for name in wanted:
        path = file.parent / name if (file.parent / name).is_file() else _SHARED_HEADERS / name
        if name not in sources and path.is_file():
            sources[name] = path.read_text(encoding="utf-8")
            wanted += re.findall(r'^#include "(.+?)"', sources[name], re.MULTILINE)
    return sources


@cache
def _source_version(file: Path) -> str:
    """Comments and formatting do not count."""
    return digest(*_FLAGS, *(re.sub(r"//.*|\s", "", text) for text in _sources(file).values()))
