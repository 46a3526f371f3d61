"""The ROCm that CK's kernels will load: its version, and the GPUs that it finds."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tilepick.errors import DeviceError
from tilepick.kernels.ck import hip_probe
from tilepick.kernels.workers.gpus import Gpu, with_environments

_SONAMES = ("libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so")
_LISTING_SECONDS = 120.0


def rocm_folder() -> Path:
    return Path(os.environ.get("ROCM_PATH", "/opt/rocm"))


def rocm_version() -> str:
    try:
        version = (rocm_folder() / ".info/version").read_text()
    except (OSError, ValueError):
        version = "unknown"
    return f"ROCm {version.strip()}"


def hip_gpus(linked: Path | None) -> list[Gpu]:
    """List the GPUs that HIP's runtime finds, and raise if it finds none.

    The list is empty if no runtime could be asked.

    `linked` is the folder of the one that the kernels are linked with. CK's users need no hip-python.
    """
    folders = [folder for folder in (linked, rocm_folder() / "lib") if folder]
    libraries = [*_SONAMES, *(str(folder / _SONAMES[-1]) for folder in folders)]
    command = [sys.executable, "-I", hip_probe.__file__, *libraries]
    try:
        printed = subprocess.run(command, capture_output=True, timeout=_LISTING_SECONDS, check=True).stdout
        status, addresses = json.loads(printed.splitlines()[-1])
    except (subprocess.SubprocessError, ValueError, IndexError):
        return []
    if status:
        raise DeviceError(
            f"HIP finds no GPU to run CK's kernels on (error {status}); check `rocminfo`, "
            "or compile without one with `tilepick build --backend ck`"
        )
    return with_environments("amd", addresses)
