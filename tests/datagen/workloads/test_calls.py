"""Logs that count their calls, and what is done with the counts."""

import gzip

import pandas as pd
import pytest

from support.cli import refusal, run
from support.workloads import listed


def cublaslt(a, b, d, compute="", level="Trace", function="cublasLtTSTMatmul", dtype="R_16BF"):
    described = " ".join(
        f"{x}=0X7F {x}desc=[type={dtype} {text}]" for x, text in zip("ABCD", (a, b, d, d), strict=True)
    )
    start = f"[2026-01-02 03:04:05][cublasLt][7][{level}][{function}]"
    return f"{start} {described} computeDesc=[scaleType=R_32F{compute}] beta=0\n"


LINEAR = "rows=512 cols=2048 ld=512", "rows=512 cols=96 ld=512", "rows=2048 cols=96 ld=2048", " transa=OP_T"
BATCHED = [f"rows={rows} cols={columns} batchCount=6" for rows, columns in ((72, 64), (40, 64), (72, 40))]
BY_ROW = [f"rows={rows} cols={columns} order=ORDER_ROW" for rows, columns in ((5, 7), (6, 7), (5, 6))]
ROCBLAS = """- { rocblas_function: "rocblas_gemm_ex", a_type: "f16_r", b_type: "f16_r", \
transA: 'T', transB: 'N', M: 2048, N: 96, K: 512, lda: 512, call_count: 40 }\n"""
AITER = "[aiter] shape is M:96, N:{}, K:3072{}, not found tuned config in /tmp/{}_tuned_gemm.csv\n"
COUNTED = {
    "cublaslt": (
        cublaslt(*LINEAR)
        + cublaslt(*LINEAR, function="cublasLtMatmul")
        + cublaslt(*LINEAR, level="Api")
        + cublaslt(*LINEAR, function="cublasLtMatmulAlgoGetHeuristic")
        + cublaslt(*BATCHED, " transb=OP_T", dtype="R_8F_E4M3")
        + cublaslt(*BY_ROW, " transb=OP_T", dtype="R_16F"),
        ["96,2048,512,1,bf16,rcr,2", "40,72,64,6,fp8,crr,1", "5,6,7,1,fp16,rcr,1"],
    ),
    "rocm profiles": (
        ROCBLAS * 2
        + ROCBLAS.replace("lda: 512", "lda: 640")
        + "- {function: matmul, M: 4, N: 5, K: 6, transA: N, transB: T, batch_count: 2, a_type: bf16_r, "
        "b_type: bf16_r, call_count: 3}\n"
        "- { rocblas_function: rocblas_sgemm, transA: 'N', transB: 'N', M: 1, N: 2, K: 3, call_count: 7 }\n",
        ["96,2048,512,1,fp16,rcr,120", "5,4,6,2,bf16,crr,3", "2,1,3,1,fp32,rrr,7"],
    ),
    "aiter": (
        AITER.format(1024, "", "a8w8_blockscale") * 8
        + AITER.format(256, " dtype='torch.float16'", "bf16")
        + AITER.format(128, "", "bf16")
        + AITER.format(512, "", "a4w4_blockscale"),
        [
            "96,1024,3072,1,fp8,rcr,8",
            "96,256,3072,1,fp16,rcr,1",
            "96,128,3072,1,bf16,rcr,1",
            "96,512,3072,1,fp4,rcr,1",
        ],
    ),
    "repeated rows": ("m,n,k\n1,2,3\n4,5,6\n1,2,3\n", ["1,2,3,1,fp16,rcr,2", "4,5,6,1,fp16,rcr,1"]),
    "a column": (
        'm,n,k,dtype,Call count\n1,2,3,,"1,200"\n4,5,6,bf16,\n1,2,3,fp16,5\n1,2,3,,1\n',
        ["1,2,3,1,fp16,rcr,1206", "4,5,6,1,bf16,rcr,1"],
    ),
}


def counted(source):
    return sorted(row.rpartition(",")[0] for row in listed(source, "--calls")[0])


@pytest.mark.parametrize("name", COUNTED)
def test_calls_are_kept(written, name):
    text, rows = COUNTED[name]
    assert counted(written(text)) == sorted(rows)
    assert counted(written(run("shapes", written(text), "--calls").out, name="again")) == sorted(rows)


def test_files_add_up_and_a_log_may_be_gzipped(written, tmp_path):
    (tmp_path / "old").write_bytes(gzip.compress(ROCBLAS.encode()))
    assert counted(f"{written(ROCBLAS)},{tmp_path / 'old'}") == ["96,2048,512,1,fp16,rcr,80"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (cublaslt(*LINEAR)[:-25], "computeDesc is missing"),
        (cublaslt(*LINEAR[:3]), "do not agree"),
        (cublaslt(*LINEAR, dtype="C_32F"), "unknown dtype 'C_32F'"),
        (cublaslt(*BY_ROW).replace("_ROW", "_COL32"), "neither row- nor column-major"),
        (ROCBLAS[:-4], "cut short"),
        (ROCBLAS.replace("gemm_ex", "sgemv"), "'rocblas_sgemv' is not a GEMM"),
        (ROCBLAS.replace("2048", "2,048"), "'2,048'"),
    ],
)
def test_a_record_that_is_not_understood_is_named(written, line, reason):
    assert reason in refusal("shapes", written(line))


def test_a_table_that_is_too_wide_is_not_said_to_lack_a_header(written):
    assert "over 1000 columns" in refusal("shapes", written("m,n,k" + ",x" * 1000 + "\n1,2,3\n"))


def test_time_is_shared_by_calls_and_size(written):
    rows, _ = listed(written("m,n,k,calls\n8,8,8,10\n8192,8192,8192,1\n8,8,16,1000\n"), "--calls")
    assert [row.split(",")[2] for row in rows] == ["16", "8192", "8"]
    assert sum(float(row.rpartition(",")[2]) for row in rows) == pytest.approx(1, abs=1e-5)


def test_datagen_begins_where_the_time_goes(written, tmp_path):
    hot = {29: 5000, 11: 300, 20: 40}
    table = written("m,n,k,calls\n" + "".join(f"{m},8,8,{hot.get(m, 1)}\n" for m in range(1, 31)))
    few = "--backend", "cpu", "--max-kernels", 1, "--jobs", 1, "--cache", "warm"
    assert run("datagen", "--data", tmp_path / "data", "--shapes", table, *few).code == 0
    assert pd.read_parquet(tmp_path / "data")["m"].tolist()[:3] == list(hot)
