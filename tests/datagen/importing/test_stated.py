"""No alias, guess or default overrides what a table or its user states."""

import json

import pandas as pd
import pytest

from support.cli import refusal, run
from tilepick import Op
from tilepick.datagen.workloads import WorkloadSettings, read_workload

OWN = "--op", "scan", "--sizes"
ATTENTION = "kernel,batch,heads,seqlen_q,seqlen_k,head_dim,us,{}\na,1,8,64,64,32,5,{}\n"


def gemms(header, *cells):
    rows = (f"k{index},8,16,32,{10 + index},{cell}\n" for index, cell in enumerate(cells))
    return f"kernel,m,n,k,time_us,{header}\n" + "".join(rows)


@pytest.mark.parametrize(
    "name",
    ["ns", "us", "tflops", "b", "valid", "status", "err_ratio", "cu_num", "gpu", "cache", "bw", "error"],
)
@pytest.mark.parametrize("own", [(), (*OWN, "m,n,k")], ids=["gemm", "declared"])
def test_a_setting_is_nothing_else(imported, name, own):
    table = f"m,n,k,{name},time_ms\n8,8,8,0,0.5\n8,8,8,4,0.25\n"
    report, stored = imported(table, "kernel status time_us traits", *own, "--config", name)
    assert stored == [
        [f"{name}={value}", "ok", time, json.dumps({name: value})] for value, time in ((0, 500), (4, 250))
    ]
    assert not report["notes"]


@pytest.mark.parametrize("name", ["ns", "ms", "valid", "cu_num", "b", "count"])
def test_a_size_is_nothing_else(imported, name):
    table = f"{name},batch,BLOCK,time_ms\n2,7,64,0.5\n4,7,64,0.25\n"
    stored = imported(table, f"{name} batch status time_us", *OWN, f"{name},batch", "--config", "BLOCK")[1]
    assert stored == [[2, 7, "ok", 500], [4, 7, "ok", 250]]


def test_a_setting_that_is_usually_part_of_the_problem_may_differ_between_files(imported):
    imported("n,stage,us\n8,1,5\n", "kernel", *OWN, "n", "--config", "stage")
    assert imported("n,stage,us\n8,2,6\n", "kernel")[1] == [["stage=1"], ["stage=2"]]


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("kernel,m,n,k,ns,time_ms\na,8,8,8,2,0.5\nb,8,8,8,4,0.25\n", "--config ns"),
        (gemms("bs", 1, 4), "line 3: bs may be the batch"),
        ("kernel,m,n,k,us,rank\na,8,8,8,1,16\na,8,8,8,2,64\n", "--config rank"),
        ("kernel,m,n,k,us,cache\na,8,8,8,1,.ca\na,8,8,8,2,.cg\n", "--config cache"),
        ("kernel,m,n,k,us,p\n" + "".join(f"a,8,8,8,1,0.{p}5\n" for p in range(10)), "--config p"),
    ],
)
def test_a_column_with_two_meanings_is_named(command, table, said):
    assert said in refusal(*command(table))


@pytest.mark.parametrize(
    ("header", "cells", "field", "values"),
    [
        ("gemm_dtype", ["bfloat16", "fp8"], "dtype", ["bf16", "fp8"]),
        ("Precision", ["half", "float"], "dtype", ["fp16", "fp32"]),
        ("fmt", ["e4m3", "BF16"], "dtype", ["fp8", "bf16"]),
        ("in_dtype,out_dtype,acc_dtype", ["fp8,bf16,fp32"], "dtype", ["fp8"]),
        ("dtype,type", [",bf16", "fp8,"], "dtype", ["bf16", "fp8"]),
        ("compute_type,buffering", ["f32_r,double"], "dtype", ["fp16"]),
        ("order", ["rrr", "CRR"], "layout", ["rrr", "crr"]),
        ("a_layout,LayoutB", ["ColumnMajor,row"], "layout", ["crr"]),
        ("bias", ["True", "False"], "epilogue", ["bias", "none"]),
        ("activation_type,bias_vector", ["gelu,1", "none,1", "relu,0"], "epilogue", ["gelu", "bias"]),
        ("A,B", ["1,4"], "batch", [1]),
        ("B,batch_count", ["x,4"], "batch", [4]),
        ("num_batches", [3], "batch", [3]),
    ],
)
def test_a_field_under_another_name(imported, header, cells, field, values):
    assert imported(gemms(header, *cells), field)[1] == [[value] for value in values]


@pytest.mark.parametrize(
    ("header", "cell", "field", "value"),
    [
        ("is_causal", "True", "mask", "bottom_right"),
        ("num_kv_heads", 2, "kv_heads", 2),
        ("headdim_v", 16, "v_dim", 16),
        ("qkv_format", "bhsd", "layout", "bhsd"),
    ],
)
def test_a_field_of_attention_under_another_name(imported, header, cell, field, value):
    assert imported(ATTENTION.format(header, cell), field, "--op", "fmha")[1] == [[value]]


@pytest.mark.parametrize(
    ("table", "field", "value"),
    [
        (gemms("quant", "w8a8"), "dtype", "fp8"),
        (gemms("out_dtype", "bf16"), "dtype", "fp8"),
        (gemms("precision", "tf32"), "dtype", "fp32"),
        ("kernel,m,n,k,us\ngemm_bf16_128x64,8,8,8,1\n", "dtype", "bf16"),
        (gemms("use_fp8", True), "dtype", "fp8"),
        (gemms("ta,tb", "N,N"), "layout", "rrr"),
        (gemms("op", "NT"), "layout", "crr"),
        ("kernel,m,n,k,us\nfused_gelu,8,8,8,1\n", "epilogue", "gelu"),
    ],
)
def test_a_row_that_may_contradict_a_default_needs_the_users_word(command, imported, table, field, value):
    said = refusal(*command(table))
    assert "line 2" in said and f"give --{field}" in said
    assert imported(table, field, f"--{field}", value)[1] == [[value]]


def test_columns_that_disagree_or_a_dtype_that_is_lacking(command, imported):
    assert "x_dtype is bf16 and w_dtype is fp8" in refusal(*command(gemms("x_dtype,w_dtype", "bf16,fp8")))
    table = gemms("gemm_dtype", "fp8", "int3")
    assert "line 3: in gemm_dtype, unknown dtype" in refusal(*command(table))
    assert imported(table, "dtype", "--where", "gemm_dtype=fp8", "--dtype", "bf16")[1] == [["fp8"]]


def test_where_takes_a_field_that_no_column_is_named_for(imported):
    assert imported(gemms("a_type", "bf16", "fp8"), "kernel", "--where", "dtype=e4m3")[1] == [["k1"]]


def test_a_list_of_shapes_states_its_dtype_in_the_same_ways(tmp_path):
    (tmp_path / "shapes.csv").write_text("M,N,K,precision\n8,16,32,bfloat16\n")
    assert run("shapes", tmp_path / "shapes.csv").out.endswith("8,16,32,1,bf16,rcr\n")


@pytest.mark.parametrize("sizes", [["seqLen", "headDim"], ["b", "batch"], ["n_rows", "nCols"]])
@pytest.mark.parametrize("case", [str.upper, str.lower, str.title])
def test_a_declared_ops_shapes_in_any_case(tmp_path, sizes, case):
    (tmp_path / "shapes.csv").write_text(case(",".join(sizes)) + "\n4,8\n")
    (entry,) = read_workload(tmp_path / "shapes.csv", Op("x", sizes), WorkloadSettings()).entries.values()
    assert entry == dict(zip(sizes, (4, 8), strict=True))


@pytest.mark.parametrize("status", ["converged", "noisy"])
@pytest.mark.parametrize("form", ["[0]:{}\n{}\n--Solution index: 41\n", "{},solution_index\n{},41\n"])
def test_hipblaslts_adaptive_columns_are_about_its_timing(imported, form, status):
    header = "transA,transB,batch_count,m,n,k,a_type,b_type,us,batch,samples,hot_iters,mean_us,rel_iqr,status"
    text = form.format(header, f"T,N,2,512,2048,64,bf16_r,bf16_r,20.5,12,30,360,20.6,0.01,{status}")
    assert imported(text, "m batch status time_us")[1] == [[2048, 2, "ok", 20.5]]


def test_a_suspect_time_stays_suspect(imported):
    assert imported(gemms("suspect", "drift", ""), "suspect")[1] == [["drift"], [None]]


def test_a_last_setting_that_is_called_mean_is_no_total(imported):
    table = "n,reduce,us\n8,max,1\n8,mean,2\n"
    assert imported(table, "kernel", *OWN, "n", "--config", "reduce")[1] == [["reduce=max"], ["reduce=mean"]]


def test_parquet_keeps_large_numbers_beside_nulls_and_lists(imported):
    ids = pd.array([2**53 + 1, 2**53, None], "Int64")
    frame = pd.DataFrame({"n": 8, "id": ids, "tile": [[64, 128]] * 3, "us": 1.5})
    stored = imported(frame.to_parquet(), "kernel", *OWN, "n", "--config", "id,tile")[1]
    assert stored == [[f"{start}tile=[64, 128]"] for start in (f"id={2**53 + 1},", f"id={2**53},", "")]


def test_a_stored_kernel_keeps_its_name_where_a_later_table_writes_1_as_a_fraction(imported):
    imported("n,scale,us\n8,1,5\n", "kernel", *OWN, "n", "--config", "scale")
    assert imported("n,scale,us\n9,1.0,5\n9,0.5,6\n", "kernel")[1] == [
        ["scale=1"],
        ["scale=1"],
        ["scale=0.5"],
    ]
