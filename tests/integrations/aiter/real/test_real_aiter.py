"""`make check-aiter` runs these against a checkout of aiter. They need a C++ compiler, and no GPU.

Importing aiter needs a GPU, so its loaders and its checks are lifted out of their files and run as they are.
"""

import ast
import ctypes
import functools
import logging
import os
import re
import runpy
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from support.cli import run
from tilepick.integrations.aiter.families import FAMILIES

pytestmark = pytest.mark.skipif(not os.environ.get("AITER"), reason="no aiter; run `make check-aiter`")

ROOT = Path(os.environ.get("AITER", "."))
CARDS = {"mi300x": ("gfx942", 304), "mi355x": ("gfx950", 256)}
NEW_LAYERS = [(n, k) for n in (64, 1056, 3328, 13312, 38016) for k in (256, 1664, 2880, 6656)]
TOKENS = [1, 3, 8, 16, 48, 100, 128, 384, 1000, 2048, 4096, 8192, 16384]
PROBES = [*range(1, 131), *range(131, 4200, 31), *range(4200, 40_000, 997), *TOKENS]
BF16 = "torch.bfloat16"


def lifted(file, names, **scope):
    """Runs the top-level definitions of a file whose names match a pattern."""
    tree = ast.parse((ROOT / file).read_text())
    tree.body = [node for node in tree.body if re.fullmatch(names, name_of(node))]
    scope |= {"os": os, "pd": pd, "functools": functools, "logger": logging.getLogger("aiter")}
    exec("from __future__ import annotations\n" + ast.unparse(tree), scope)
    return scope


def name_of(node):
    targets = getattr(node, "targets", [getattr(node, "target", None)])
    return getattr(node, "name", None) or getattr(targets[0], "id", "")


@pytest.fixture(scope="module")
def get_padded_m(tmp_path_factory):
    library = tmp_path_factory.mktemp("aiter") / "padding.so"
    source = ROOT / "csrc/py_itfs_cu/gemm_common.cu"
    subprocess.run(["c++", "-shared", "-fPIC", "-x", "c++", source, "-o", library], check=True)
    return ctypes.CDLL(str(library)).getPaddedM


def loader(family, card, get_padded_m):
    """aiter's look-up of (M, N, K) in this environment, which gives None for its default."""
    core = lifted(
        "aiter/jit/core.py", r"AITER_CONFIG\w*", AITER_ROOT_DIR=ROOT, mp_lock=lambda _, write: write()
    )
    path = getattr(core["AITER_CONFIGS"], f"{family.variable}_FILE")
    scope = {
        "AITER_CONFIGS": core["AITER_CONFIGS"],
        "AITER_LOG_TUNED_CONFIG": 0,
        "get_padded_m": get_padded_m,
    }
    scope |= {"get_gfx": lambda: card[0], "get_cu_num": lambda: card[1]}
    if family.name == "bf16":
        kernels = SimpleNamespace(get_flydsl_splitk_hgemm_kernel_params=lambda name: {})
        scope["aiter"] = SimpleNamespace(ops=SimpleNamespace(flydsl=SimpleNamespace(gemm_kernels=kernels)))
        scope |= {"is_flydsl_available": lambda: True, "is_skinny_default_shape": lambda *_: False}
        find = lifted("aiter/tuned_gemm.py", r"get_GEMM_A16W16_config_?", **scope)["get_GEMM_A16W16_config"]
        return lambda *sizes: row if "us" in (row := find(*sizes, False, BF16, BF16)) else None
    if family.name == "a4w4_blockscale":
        return lifted("aiter/ops/gemm_op_a4w4.py", "get_GEMM_config", **scope)["get_GEMM_config"]
    module = lifted("aiter/ops/gemm_op_a8w8.py", r"get_\w*GEMM_config\w*|_\w*GEMM_[A-Z_]+", **scope)
    if "blockscale" in family.name:
        return functools.partial(module["get_CKGEMM_config"], tuned_file=path)
    fp8 = "torch.float8_e4m3fnuz" if card[0] == "gfx942" else "torch.float8_e4m3fn"
    dtype = "torch.int8" if family.name == "a8w8" else fp8
    return lambda *sizes: module["get_GEMM_config_with_quant_type"](*sizes, dtype, path)


@functools.cache
def source(file, names, **scope):
    return SimpleNamespace(**lifted(file, names, **scope))


@functools.cache
def kernel_list(file, name="kernels_list"):
    return runpy.run_path(str(ROOT / "csrc" / file))[name]


def check_numbered(family, row):
    """The modules of these two are built from kernelId alone."""
    if family.name in ("a8w8", "a8w8_bpreshuffle") and row.get("libtype", "ck") == "ck":
        listed = kernel_list(f"ck_gemm_{family.name}/gemm_{family.name}_common.py")
        assert listed[row["kernelId"]].name == row["kernelName"]


@functools.cache
def assembly_kernels(arch):
    tables = (pd.read_csv(path) for path in (ROOT / "hsa" / arch).glob("*gemm*/*.csv"))
    return {row["knl_name"]: row for table in tables for row in table.to_dict("records")}


def check_assembly(row, m, n, k, arch):
    kernel, splits = assembly_kernels(arch)[row["kernelName"]], row["splitK"]
    if "tileN" in kernel:
        assert n % kernel["tileN"] == k % 64 == 0
        assert (min(splits, k // kernel["subK"]) > 1) == kernel["splitK"]
        assert splits < 2 or -(-m // kernel["tileM"]) * (n // kernel["tileN"]) <= 1024
    elif "tile_n" in kernel:
        tuner = source(
            "csrc/ck_gemm_a8w8_bpreshuffle/gemm_a8w8_bpreshuffle_tune.py", "get_valid_asm_splitK_list"
        )
        assert n % kernel["tile_n"] == k % 128 == 0 and splits in tuner.get_valid_asm_splitK_list(k, 8)


def check_opus(row, m, n, k):
    names = r"kid_rejects_shape|_ceil_div|_kid_uses\w+|_flatmm_splitk_pfk|BF16WS_\w+|EVEN_LOOP_\w+"
    kernel = kernel_list("opus_gemm/opus_gemm_common.py")[row["solidx"]]
    assert kernel.name == row["kernelName"]
    assert not source("csrc/opus_gemm/opus_gemm_tune.py", names).kid_rejects_shape(kernel, m, n, k)


def check_flydsl_bf16(row, m, n, k):
    numbers = map(int, re.findall(r"(?:gemm|_t|x|split_k|warp)(\d+)(?=[_x])", row["kernelName"]))
    names = (
        "stages",
        "tile_m",
        "tile_n",
        "tile_k",
        "split_k",
        "block_m_warps",
        "block_n_warps",
        "block_k_warps",
    )
    settings = dict(zip(names, numbers, strict=True))
    module = source(
        "aiter/ops/flydsl/gemm_kernels.py",
        r"selection_filter|_validate_hgemm_tiling|_check_split_k\w+|SPLIT_K_SEM\w+",
    )
    # What a kernel needs of LDS is the same for every problem.
    module.selection_filter.__globals__.update(
        get_rocm_arch=lambda: "any",
        get_gfx=lambda: "any",
        SMEM_CAPACITY_MAP={"any": 2**30},
        _estimate_hgemm_lds_bytes=lambda **_: 0,
        get_shared_memory_per_block=lambda **_: 1,
    )
    module._validate_hgemm_tiling(m, n, k, dtype="bf16", pack_n=1, b_to_lds=True, **settings)
    module._check_split_k_semaphore_capacity(
        m, n, settings["tile_m"], settings["tile_n"], settings["split_k"]
    )
    assert k // settings["split_k"] // settings["tile_k"] >= settings["stages"]


def check_rules(family, row, sizes, arch):
    name = str(row["kernelName"])
    check_numbered(family, row)
    if name.startswith("_ZN"):
        check_assembly(row, *sizes, arch)
    elif name.startswith("opus") and family.name == "bf16":
        check_opus(row, *sizes)
    elif name.startswith("flydsl_gemm"):
        check_flydsl_bf16(row, *sizes)
    elif tile := re.match(r"flydsl_bpreshuflle_\d+x(\d+)x(\d+)", name):
        assert sizes[1] % int(tile[1]) == sizes[2] % int(tile[2]) == 0


@pytest.mark.parametrize("device", CARDS)
@pytest.mark.parametrize("family", FAMILIES.values(), ids=list(FAMILIES))
def test_aiter_loads_the_table_and_runs_what_it_ran_before(
    family, device, get_padded_m, tmp_path, monkeypatch
):
    card, configs = CARDS[device], ROOT / "aiter" / "configs"
    tuned = pd.concat(map(pd.read_csv, family.shipped(configs)))
    layers = [*tuned[["N", "K"]].drop_duplicates().to_numpy().tolist(), *NEW_LAYERS]
    shapes = tmp_path / f"{family.name}_untuned_gemm.csv"
    pd.DataFrame([(m, n, k) for n, k in layers for m in TOKENS], columns=list("MNK")).to_csv(
        shapes, index=False
    )
    problems = [(m, n, k) for n, k in layers for m in PROBES]
    before = loader(family, card, get_padded_m)
    ran = {sizes: before(*sizes) for sizes in problems}

    # The scores are not checked here, and take five sixths of the time.
    monkeypatch.setattr("tilepick.integrations.aiter.fill.folds_of", lambda wins: [])
    said = run("aiter", "--shapes", shapes, "--device", device, "--tables", ROOT, "--out", tmp_path / "out")
    monkeypatch.setenv(*re.search(r"export (AITER_CONFIG\w+)=(.*)", said.out).groups())
    after, new = loader(family, card, get_padded_m), 0
    for sizes, old in ran.items():
        row = after(*sizes)
        if old:
            assert repr(row) == repr(old), sizes
        elif row:
            new += 1
            assert pd.isna(row["us"]) and isinstance(row["splitK"], int)
            check_rules(family, row, sizes, card[0])
    # aiter has no fp4 kernels for gfx942.
    assert (new > 1000) != (family.name == "a4w4_blockscale" and device == "mi300x")
