"""`make check-ck` runs these against a real CK. They need its tree and a HIP compiler, and no GPU."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from support.ck import build_runtime_double
from tilepick.kernels.ck.tree import cmake_options

ARCH = "gfx942"


@pytest.fixture(scope="session")
def ck():
    """Configured with the options that the docs and our error give, unless that has been done."""
    if not os.environ.get("CK"):
        pytest.skip("no CK tree; run `make check-ck`")
    source, build = (Path(os.environ[name]).resolve() for name in ("CK", "CK_BUILD"))
    compiler, rocm = shutil.which(os.environ["HIPCXX"]), os.environ.get("ROCM_PATH", "/opt/rocm")
    assert compiler, f"HIPCXX is {os.environ['HIPCXX']}, which is not a program"
    if not (build / "build.ninja").exists():
        settings = {"CMAKE_BUILD_TYPE": "Release", "CMAKE_PREFIX_PATH": rocm, "GPU_TARGETS": ARCH}
        settings |= {f"CMAKE_{language}_COMPILER": compiler for language in ("CXX", "HIP")}
        settings["CMAKE_HIP_ARCHITECTURES"] = ARCH
        options = [*(f"-D{name}={value}" for name, value in settings.items()), *cmake_options("fp16", "rcr")]
        subprocess.run(["cmake", "-S", source, "-B", build, "-G", "Ninja", *options], check=True)

    def compile_hip(*arguments):
        includes = [f"-I{folder / 'include'}" for folder in (source, build)]
        command = [compiler, "-std=c++20", f"--offload-arch={ARCH}", *includes, "-x", "hip", *arguments]
        subprocess.run(command, check=True)

    return SimpleNamespace(
        source=source, build=build, compiler=Path(compiler), arch=ARCH, compile=compile_hip
    )


@pytest.fixture(scope="session")
def double(ck, tmp_path_factory):
    return build_runtime_double(tmp_path_factory.mktemp("hip"))


@pytest.fixture(scope="session")
def instances(ck):
    """The names of the classic instances that CK offers Inductor."""
    with patch.object(sys, "path", [str(ck.source / "python"), *sys.path]):
        from ck4inductor.universal_gemm import gen_instances
    with patch.object(gen_instances, "library_path", lambda: str(ck.source / "library")):
        return sorted({instance.name() for instance in gen_instances.gen_ops_library()})
