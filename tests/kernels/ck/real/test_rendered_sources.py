"""What `export --format ck-cpp` writes, compiled with CK's headers and called on the HIP double."""

import ctypes
import subprocess

import pandas as pd
import pytest

from support.cli import result, run
from tilepick.features.names import parse_name
from tilepick.kernels.ck.code_objects import CodeObjects

SUCCESS, NOT_SUPPORTED = 0, 801


def smallest(instances, **wanted):
    """It compiles soonest."""
    fitting = [
        k for k in map(parse_name, instances) if k.traits.items() >= (wanted | {"layout": "rcr"}).items()
    ]
    return min(fitting, key=lambda k: k.traits["tile_m"] * k.traits["tile_n"] * k.traits["tile_k"])


def compiled(ck, double, folder, *options):
    """The entry, as a function of m, n and k; and the double, which tells what was launched."""
    source, library = folder / "gemm.cpp", folder / "gemm.so"
    assert run("export", "--format", "ck-cpp", "--out", source, *options).code == 0
    ck.compile("-O3", "-fPIC", "-c", source, "-o", folder / "gemm.o")
    subprocess.run([ck.compiler, "-shared", folder / "gemm.o", double, "-o", library], check=True)
    assert CodeObjects(ck.arch, ck.compiler).resources(library)["instructions_matrix"] > 0
    hip, entry = ctypes.CDLL(str(double)), ctypes.CDLL(str(library)).tilepick_gemm
    hip.double_last_kernel.restype = ctypes.c_char_p
    epilogue = [None, ctypes.c_int64(0), ctypes.c_float(2), ctypes.c_float(3)] if "--bias" in options else []

    def gemm(m, n, k):
        c = ctypes.create_string_buffer(2 * m * n)
        return entry(None, None, c, *map(ctypes.c_int64, (m, n, k, k, k, n)), *epilogue, None)

    return gemm, hip


@pytest.mark.parametrize("bias", [(), ("--bias", "column")], ids=["plain", "bias"])
def test_an_instance_compiles_and_launches(ck, double, instances, tmp_path, bias):
    kernel = smallest(instances, dtype="fp16", pipeline="v1", pad_m=True, pad_n=False, pad_k=False)
    gemm, hip = compiled(ck, double, tmp_path, "--kernel", kernel.name, *bias)
    n, k, before = kernel.traits["tile_n"], kernel.traits["tile_k"], hip.double_launches()
    assert (gemm(5, 4 * n, 4 * k), gemm(5, 4 * n, 4 * k + 8)) == (SUCCESS, NOT_SUPPORTED)
    assert hip.double_launches() == before + 1
    assert (b"Bilinear" in hip.double_last_kernel()) == bool(bias)


def test_a_models_library_compiles_and_dispatches(ck, double, instances, tmp_path):
    name = smallest(instances, dtype="bf16", pipeline="v1", pad_m=True, pad_n=True, pad_k=True).name
    rows = [
        {"kernel": name + suffix, "m": m, "n": 256, "k": k, "time_us": time_us}
        for m in (1, 2, 4, 8, 16)
        for k in (256, 512, 8192, 16384)
        for suffix, time_us in (("", k / 100), ("_splitk4", 10 + k / 400))
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "times.csv", index=False)
    result("import", tmp_path / "times.csv", "--data", tmp_path / "data", "--device", "mi300x")
    result("train", "--data", tmp_path / "data", "--out", tmp_path / "model", "--no-score")
    gemm, hip = compiled(ck, double, tmp_path, "--model", tmp_path / "model", "--bias", "row")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HIP_DOUBLE_ARCH", ck.arch)
        assert [(gemm(4, 256, k), hip.double_last_splits()) for k in (256, 16384)] == [
            (SUCCESS, 1),
            (SUCCESS, 4),
        ]
