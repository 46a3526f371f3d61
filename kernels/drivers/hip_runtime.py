"""Makes hip-python load the same HIP runtime as PyTorch, since streams and memory mean nothing to another."""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tilepick.errors import DeviceError

_LIBRARY = "libamdhip64.so"


def loaded_runtimes() -> list[str]:
    """Return the paths of the HIP runtimes that this process has loaded."""
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    return sorted({line.split(maxsplit=5)[-1] for line in lines if f"/{_LIBRARY}" in line})


def pytorchs_runtime() -> Path | None:
    """Return the runtime in PyTorch's wheel, if it has one, without importing PyTorch."""
    spec = find_spec("torch")
    folders = (spec and spec.submodule_search_locations) or ()
    return min(
        (path for folder in folders for path in Path(folder, "lib").glob(f"{_LIBRARY}*")), default=None
    )


def open_bindings() -> Any:
    """Return hip-python's `hip` on the runtime that is loaded already, or else PyTorch's, or else ROCm's."""
    try:
        hip = import_module("hip").hip
        paths = import_module("rocm.bindings.util.paths")
    except ImportError:
        raise DeviceError("hip-python 10 is missing; run `pip install 'hip-python>=10,<11'`") from None
    runtime = next(iter(loaded_runtimes()), None) or pytorchs_runtime()
    try:
        # The bindings ask this function for a library at their first call, and no setting overrides it.
        path = os.fsencode(runtime) if runtime else paths.get_library_path("amdhip64")
        with patch.object(paths, "get_library_path", lambda _: path):
            hip.hipRuntimeGetVersion()
    except (RuntimeError, OSError) as error:
        cause = str(error).rpartition(": b")[2].strip("'\"")  # they quote the loader's words as bytes
        remedy = "reinstall PyTorch" if runtime else "install ROCm, or set ROCM_PATH to its folder"
        raise DeviceError(f"ROCm cannot be loaded ({cause}); {remedy}") from None
    return hip
