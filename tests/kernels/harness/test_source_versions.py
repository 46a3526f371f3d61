"""A row's `source` follows all that decides a kernel's binary and its launch, and nothing else."""

import re
import sys
from dataclasses import replace
from importlib import import_module, resources

import pytest

from support.gemm import GEMM
from tilepick.devices.presets import PRESETS
from tilepick.kernels.harness.launcher_lookup import launcher_for, source_version
from tilepick.kernels.ops.gemm.cuda_sm90 import launcher as cuda
from tilepick.kernels.toolchains.versions import method_version, module_version
from tilepick.ops.gemm.cuda import CudaGemm

H100, LAUNCHER = PRESETS["h100"], launcher_for(GEMM, "triton")
POOL = GEMM.pool(H100, ("fp16", "rcr"))
CUDA = [kernel for kernel in POOL if kernel.traits["family"] == "cuda"]
SAMPLE = '''
LIMIT = 4

def blocks(n):
    """How many."""
    return min(n, LIMIT)

def unused():
    return 1

class Problem:
    @property
    def rows(self):
        return 2

    def __str__(self):
        return "a problem"

class Launcher:
    def bind(self, problem: Problem):
        return self._twice(blocks(problem.rows))

    def _twice(self, n):
        return n + n
'''


def versions(kernels):
    return [source_version(LAUNCHER, kernel, H100).split("+") for kernel in kernels]


def test_kernels_share_the_first_hash_with_their_family_and_have_their_own_second():
    shared, own = zip(*versions(POOL), strict=True)
    assert len(set(shared)) == 2 and len(set(own)) == len(POOL)


def test_generated_code_and_macros_change_only_the_kernels_that_they_reach(monkeypatch):
    before = versions(CUDA)
    monkeypatch.setattr(CudaGemm, "boxes", property(lambda g: 99 * g.persistent))
    with_boxes = versions(CUDA)
    changed = [old != new for old, new in zip(before, with_boxes, strict=True)]
    assert changed == [kernel.traits["persistent"] for kernel in CUDA]
    monkeypatch.setattr(cuda, "_wgmma", lambda *_: "other code")
    assert all(
        old[0] == new[0] and old[1] != new[1] for old, new in zip(with_boxes, versions(CUDA), strict=True)
    )


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("LIMIT = 4", "LIMIT = 5", True),
        ("min(n", "max(n", True),
        ("return 2", "return 3", True),
        ("n + n", "n * n", True),
        ("How many.", "The count.", False),
        ("return 1", "return 0", False),
        ("a problem", "the problem", False),
    ],
)
def test_a_launchers_version_follows_the_code_that_it_reaches(tmp_path, monkeypatch, old, new, counts):
    monkeypatch.syspath_prepend(tmp_path)
    found = []
    for name, text in (("launcher_before", SAMPLE), ("launcher_after", SAMPLE.replace(old, new))):
        (tmp_path / f"{name}.py").write_text(text)
        found.append(method_version(import_module(name).Launcher, "bind"))
        del sys.modules[name]
    assert (found[0] != found[1]) == counts


def test_a_triton_kernels_version_follows_the_modules_that_it_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for package in ("helped_once", "helped_twice"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "kernel.py").write_text("from .helper import name")
        (tmp_path / package / "helper.py").write_text(f"name = {package!r}")
    assert module_version("helped_once.kernel") != module_version("helped_twice.kernel")


def test_the_cuda_source_declares_exactly_the_macros_that_it_is_given():
    declared = re.findall(
        r"#define (\w+)", (resources.files(cuda.__package__) / "parameters.cuh").read_text()
    )
    assert sorted(declared) == sorted(LAUNCHER.recipe(CUDA[0], H100).defines)


@pytest.mark.parametrize(("arch", "target"), [("sm_80", "sm_80"), ("sm_90", "sm_90a"), ("sm_90a", "sm_90a")])
def test_nvrtc_gets_a_suffix_only_for_a_chip_that_has_one(arch, target):
    assert LAUNCHER.recipe(CUDA[0], H100).target(replace(H100, arch=arch)) == target
