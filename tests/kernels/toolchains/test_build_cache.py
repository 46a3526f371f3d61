"""Binaries are kept by source, options, target and compiler."""

from dataclasses import replace

import pytest

from support import SUPPORT
from tilepick.devices.discovery import host_cpu
from tilepick.kernels.toolchains.c import CRecipe
from tilepick.kernels.toolchains.cache import build_all, build_one

RECIPE = CRecipe(SUPPORT / "faulty_gemm.c", "gemm", "QQQQqqqqffQqqq", {"FAULT": 0})


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Each recipe that reaches the compiler, starting from an empty cache."""
    monkeypatch.setenv("TILEPICK_HOME", str(tmp_path))
    recipes, compile_ = [], CRecipe.compile
    monkeypatch.setattr(
        CRecipe, "compile", lambda self, device: recipes.append(self) or compile_(self, device)
    )
    return recipes


def test_only_a_change_compiles_again(compiled, monkeypatch):
    assert build_one(RECIPE, host_cpu()) == build_one(RECIPE, host_cpu())
    assert len(compiled) == 1
    build_one(replace(RECIPE, defines={"FAULT": 1}), host_cpu())
    build_one(RECIPE, replace(host_cpu(), card="another"))
    for method in ("toolchain", "source_version"):
        monkeypatch.setattr(CRecipe, method, lambda self: "newer")
        build_one(RECIPE, host_cpu())
    assert len(compiled) == 5


def test_a_damaged_entry_is_rebuilt(compiled, tmp_path):
    binary = build_one(RECIPE, host_cpu())
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert build_one(RECIPE, host_cpu()).entry == binary.entry
    assert len(compiled) == 2


def test_a_failure_is_the_compilers_message_and_spares_the_others(compiled):
    failed, built = build_all([replace(RECIPE, defines={"FAULT": 99}), RECIPE], host_cpu(), jobs=1)
    assert "no such fault" in failed
    assert built.entry == "gemm"
