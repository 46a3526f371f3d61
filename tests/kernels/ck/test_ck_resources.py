"""What CK's code objects use, from a binary to the model. `make check-ck` reads real ones."""

import json
import shutil
import struct
import zlib

import pandas as pd
import pyarrow as pa
import pytest

import tilepick
from support.ck import build_tree, name
from support.cli import result, run
from tilepick.kernels.ck.code_objects import code_objects

# The stand-ins for LLVM's tools print the half of a code object that is theirs.
TOOLS = {"llvm-readelf": "sed '/^code/,$d' \"$2\"", "llvm-objdump": "sed '1,/^code/d' \"$2\""}


def code_object(spills):
    """A reference, a kernel for a short k, the main one, and its twin that adds with atomics."""
    kernels = {
        "naive": (12, 0, 0, 0),
        "short": (52, 16, 8, 0),
        "main": (88, 16, 12, 0),
        "twin": (90, 16, 12, 5),
    }
    notes, code = "amdhsa.kernels:\n", "code\n"
    for symbol, (registers, matrix, loads, atomics) in kernels.items():
        fields = {"group_segment_fixed_size": 20480, "sgpr_count": 29, "sgpr_spill_count": 0}
        fields |= {"symbol": f"{symbol}.kd", "vgpr_count": registers, "vgpr_spill_count": spills}
        notes += "  - .args:\n      - .size: 8\n" + "".join(f"    .{f}: {v}\n" for f, v in fields.items())
        code += f"0000000000001a00 <{symbol}>:\n" + "\tv_mfma_f32_32x32x8_f16 v0\n" * matrix
        code += "\tbuffer_load_dwordx4 v1\n" * loads + "\tbuffer_atomic_add v2\n" * atomics + "\ts_endpgm\n"
    return (notes + code).encode()


def bundle(images):
    targets = [f"hipv4-amdgcn-amd-amdhsa--{arch}".encode() for arch in images]
    head = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(images))
    for index, (target, image) in enumerate(zip(targets, images.values(), strict=True), 1):
        head += struct.pack("<QQQ", 8192 * index, len(image), len(target)) + target
    return b"".join(part.ljust(8192, b"\0") for part in (head, *images.values()))


def compressed(content, version):
    packed = zlib.compress(content) if version == 2 else pa.compress(content, "zstd", asbytes=True)
    header = struct.Struct("<4sHHII8x" if version == 2 else "<4sHHQQ8x")
    return header.pack(b"CCOB", version, version - 2, header.size + len(packed), len(content)) + packed


def test_every_bundle_gives_its_code_object_for_the_architecture():
    bundles = [bundle({"gfx90a": b"other", "gfx942:xnack-": image}) for image in (b"1", b"2", b"3")]
    parts = [b"\x7fELF", bundles[0], compressed(bundles[1], 2), compressed(bundles[2], 3)]
    binary = b"".join(part.ljust(32768, b"\0") for part in parts)
    assert list(code_objects(binary, "gfx942")) == [b"1", b"2", b"3"]


@pytest.mark.skipif(not shutil.which("ninja"), reason="no ninja")
def test_build_reports_them_and_the_model_has_them(tmp_path, monkeypatch, own_home):
    spills = {name("32x64x64"): 0, name("64x64x64"): 7}
    build = build_tree(tmp_path / "build", dict.fromkeys(spills, "ok"))
    for kernel, count in spills.items():
        source = build / f"{kernel}.cpp"
        source.write_bytes(source.read_bytes().ljust(4096, b"\n") + bundle({"gfx942": code_object(count)}))
    (tools := tmp_path / "rocm/llvm/bin").mkdir(parents=True)
    for tool, command in TOOLS.items():
        (tools / tool).write_text(f"#!/bin/sh\n{command}\n")
        (tools / tool).chmod(0o755)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    command = ["build", "--backend", "ck", "--build-dir", build, "--arch", "gfx942"]
    entries = result(*command)
    assert [(e["registers"], e["spills"], e["shared_bytes"]) for e in entries] == [
        (88, 0, 20480),
        (88, 7, 20480),
    ]
    assert [entries[0]["instructions"][kind] for kind in ("matrix", "buffer_loads", "total")] == [16, 12, 29]
    assert "VGPRs" in run(*command).out

    (tmp_path / "shapes.csv").write_text(
        "m,n,k\n" + "".join(f"{m},{m + 64},64\n" for m in range(64, 640, 64))
    )
    where = ["--build-dir", build, "--device", "mi300x", "--shapes", tmp_path / "shapes.csv"]
    result("datagen", "--data", tmp_path / "data", *where)
    assert {json.loads(text)["spills"] for text in pd.read_parquet(tmp_path / "data")["traits"]} == {0, 7}
    result("train", "--data", tmp_path / "data", "--out", tmp_path / "model", "--no-score")
    traits = tilepick.select_kernel(512, 64, 64, model=tmp_path / "model", device="mi300x").traits
    # The name alone would put its LDS at 16384.
    assert (traits["spills"], traits["shared_bytes"], traits["instructions_matrix"]) == (7, 20480, 16)
