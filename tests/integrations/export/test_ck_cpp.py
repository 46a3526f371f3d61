"""Classic instances as C++, compiled against a stand-in for CK's headers and called."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import support.ck
import tilepick
from support.ck import Instance, name
from support.cli import refusal, result, run
from tilepick.integrations.ck import render_instance, render_model

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")

NOT_SUPPORTED = 801
SHORT, TALL = (Instance((tile_m, 64, 16), "MPadding").name() for tile_m in (16, 256))


def compiled(source, parts=(None,)):
    flags = [
        "-std=c++17",
        "-Wall",
        "-Werror",
        "-fPIC",
        f"-I{Path(support.ck.__file__).with_name('ck_headers')}",
    ]
    objects = [source.with_suffix(f".{part}.o") for part in parts]
    for part, output in zip(parts, objects, strict=True):
        only = [] if part is None else [f"-DTILEPICK_PART={part}"]
        subprocess.run(["c++", *flags, *only, "-c", source, "-o", output], check=True)
    subprocess.run(["c++", "-shared", *objects, "-o", source.with_suffix(".so")], check=True)
    return ctypes.CDLL(str(source.with_suffix(".so")))


def multiplied(entry, m, n, k, *epilogue, slack=(0, 0, 0)):
    """The entry's status, its C, and A · B. `slack` lengthens each leading dimension."""
    rng = np.random.default_rng(0)
    a, b, c = (
        rng.integers(-2, 3, (lines, length + extra)).astype(np.float16)
        for (lines, length), extra in zip(((m, k), (n, k), (m, n)), slack, strict=True)
    )
    sizes = map(ctypes.c_int64, (m, n, k, a.shape[1], b.shape[1], c.shape[1]))
    status = entry(a.ctypes, b.ctypes, c.ctypes, *sizes, *epilogue, None)
    return status, c[:, :n], a[:, :k].astype(float) @ b[:, :k].T


def test_an_instance_multiplies_and_refuses_what_ck_would_misread(tmp_path):
    command = [
        "export",
        "--format",
        "ck-cpp",
        "--kernel",
        SHORT,
        "--prefix",
        "mine",
        "--out",
        tmp_path / "a.cpp",
    ]
    assert run(*command).code == 0
    entry = compiled(tmp_path / "a.cpp").mine_gemm
    status, c, product = multiplied(entry, 3, 64, 48, slack=(8, 16, 24))
    assert (status, c.tolist()) == (0, product.tolist())
    assert multiplied(entry, 3, 64, 40)[0] == NOT_SUPPORTED
    assert multiplied(entry, 3, 64, 48, slack=(4, 0, 0))[0] == NOT_SUPPORTED
    beyond_32_bits = map(ctypes.c_int64, (2**32 + 3, 64, 48, 48, 48, 64))
    assert entry(None, None, None, *beyond_32_bits, None) == NOT_SUPPORTED


@pytest.mark.parametrize(("bias", "shape", "suffix"), [("row", (64,), "_splitk4"), ("column", (3, 1), "")])
def test_a_bias_is_added_once(tmp_path, bias, shape, suffix):
    (tmp_path / "a.cpp").write_text(render_instance(SHORT + suffix, bias=bias))
    entry, values = compiled(tmp_path / "a.cpp").tilepick_gemm, np.arange(shape[0], dtype=np.float16)
    epilogue = values.ctypes, ctypes.c_int64(0), ctypes.c_float(2), ctypes.c_float(3)
    status, c, product = multiplied(entry, 3, 64, 256, *epilogue)
    assert (status, c.tolist()) == (0, (2 * product + 3 * values.reshape(shape)).tolist())
    # CK clears C for its splits as if it were dense.
    assert multiplied(entry, 3, 64, 256, *epilogue, slack=(0, 0, 8))[0] == (NOT_SUPPORTED if suffix else 0)


def test_a_models_entry_runs_its_pick(tmp_path, own_home):
    def time_us(kernel, m, k):
        tile_m, splits = 256 if kernel == TALL else 16, 4 if kernel.endswith("splitk4") else 1
        return 3 * splits + -(-m // tile_m) * (1 + tile_m / 128) * k / 64 / (splits if m < 16 else 1)

    rows = [
        {"kernel": kernel, "m": m, "n": 64, "k": k, "time_us": time_us(kernel, m, k)}
        for kernel in (SHORT, SHORT + "_splitk4", TALL, name(pads="TTT"))
        for m in (1, 4, 256, 512)
        for k in (192, 256, 2048, 4096)
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "times.csv", index=False)
    result("import", tmp_path / "times.csv", "--data", tmp_path / "data", "--device", "mi300x")
    result("train", "--data", tmp_path / "data", "--out", model := tmp_path / "model", "--no-score")
    with pytest.raises(tilepick.InputError, match="only classic CK instances"):
        render_model(model)
    command = ["export", "--format", "ck-cpp", "--model", model, "--out", tmp_path / "a.cpp"]
    assert run(*command, "--deny", name(pads="TTT")).code == 0
    assert render_model(model, dtype="fp16") == (tmp_path / "a.cpp").read_text()
    library = compiled(tmp_path / "a.cpp", parts=(0, 1))
    for (m, k), ran in {(1, 192): [16, 1], (4, 4096): [16, 4], (256, 256): [256, 1]}.items():
        status, c, product = multiplied(library.tilepick_gemm, m, 64, k)
        assert (status, c.tolist()) == (0, product.tolist())
        assert [ctypes.c_int.in_dll(library, f"last_{what}").value for what in ("tile_m", "split_k")] == ran
    assert multiplied(library.tilepick_gemm, 4, 64, 32)[0] == NOT_SUPPORTED


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([name()], "not a classic CK GEMM instance"),
        ([SHORT.rpartition("_K")[0]], "lacks the field bcomputedtype"),
        ([Instance(acc_dtype="F128").name()], "whose accdtype is"),
        ([SHORT.replace("_v3_", '_v3_"_', 1)], "not a classic CK GEMM instance"),
        ([Instance(c_elementwise_op="Bilinear").name()], "has an epilogue already"),
        ([SHORT, "--bias", "diagonal"], "row, column"),
        ([SHORT, "--prefix", "1st"], "not a C identifier"),
        ([SHORT, "--model", "model"], "--model does not apply"),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, options, words):
    assert words in refusal("export", "--format", "ck-cpp", "--out", tmp_path / "a.cpp", "--kernel", *options)
