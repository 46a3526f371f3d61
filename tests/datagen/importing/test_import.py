"""Import never merges what differs, and reads other tools' files as they are."""

import json

import pandas as pd
import pytest

from support.cli import refusal, result, run
from tilepick.features.names import describe

AITER = "gfx,cu_num,M,N,K,kernelId,splitK,us,kernelName,errRatio\n"
BLOCKSCALE = "a8w8_blockscale_1x128x128_256x16x64x256_16x16_16x16_1x1_16x16x1_1x16x1x16_4_1x1_intrawave_v1"
PRESHUFFLED = "a8w8_bpreshuffle_128x16x32x512_16x16_16x16_32x4x1_32x4x1_1x16x1x8_4x4x1_1x1_interwave_v2"
FLYDSL = "flydsl_a4w4_bpreshuffle_wmma_t32x64x128_mw1_nw4_nb4_sk4"
WITH_LIBRARY = "gfx,cu_num,M,N,K,libtype,kernelId,splitK,us,kernelName,errRatio\n"
PLAIN = "kernel,m,n,k,us,{}\na,8,16,32,10,{}\na,8,16,32,30,{}\n"


def test_aiters_splits_are_kernels_and_its_inexact_rows_are_wrong(imported):
    rows = ["8,0,30,A,0", "8,1,20,A,0", "8,3,5,A,0", "9,0,12,B,0", "7,0,1,C,0.97", "6,0,-1,D,1"]
    table = AITER + "".join(f"gfx950,256,16,512,7168,{row}\n" for row in rows)
    report, stored = imported(table, "kernel status time_us traits")
    assert [row[:3] for row in stored] == [
        ["A", "ok", 30],
        ["A,splitK=1", "ok", 20],
        ["A,splitK=3", "ok", 5],
        ["B", "ok", 12],
        ["C", "wrong", None],
        ["D", "unsupported", None],
    ]
    assert json.loads(stored[2][3]) == {"kernelId": 8, "splitK": 3, "split_k": 8}
    assert "1 rows are marked as failures: wrong" in report["notes"]


def test_the_tolerated_error_is_the_users_to_choose(imported):
    table = "kernel,m,n,k,us,err\na,8,8,8,1,0.1%\nb,8,8,8,1,17.8%\nc,8,8,8,1,60%\n"
    assert imported(table, "status", "--max-error", "0.5")[1] == [["ok"], ["ok"], ["wrong"]]


def test_aiters_dtypes_are_kept_and_other_devices_left_out(imported):
    table = "gfx,cu_num,M,N,K,q_dtype_w,kernelId,splitK,us,kernelName,errRatio\n"
    table += (
        "gfx942,80,96,256,4096,torch.int8,3,0,30.0,a,0.0\ngfx950,128,96,256,4096,torch.int8,3,0,20.0,a,0.0\n"
    )
    table += "gfx950,256,96,256,4096,torch.int8,3,0,10.0,a,0.0\n"
    table += "gfx950,256,192,256,4096,torch.float8_e4m3fn,3,0,12.0,a,0.0\n"
    report, stored = imported(table, "m dtype time_us")
    assert stored == [[96, "int8", 10], [192, "fp8", 12]]
    assert report["skipped"] == {
        "measured on gfx942, and --device mi355x is gfx950": 1,
        "measured on 128 CUs, and --device mi355x has 256": 1,
    }


@pytest.mark.parametrize(
    ("file", "kernel", "dtype"),
    [
        ("table.csv", BLOCKSCALE, "fp8"),
        ("a4w4_blockscale_tuned_gemm.csv", "A", "fp4"),
        ("a8w8_tuned_gemm.csv", "A", "int8"),
        ("table.csv", "_ZN5aiter41f4gemm_bf16_per1x32Fp4_BpreShuffle_64x128E", "fp4"),
    ],
)
def test_aiters_dtype_may_be_in_a_name_alone(imported, file, kernel, dtype):
    assert imported(f"{AITER}gfx950,256,8,8,8,1,0,5,{kernel},0\n", "dtype", name=file)[1] == [[dtype]]


def test_aiters_kernels_without_names_or_with_one_name(imported):
    table = "cu_num,M,N,K,dtype,libtype,solidx,splitK,us,kernelName\n"
    rows = ["hipblaslt,11,0,5,", "hipblaslt,12,0,6,", "asm,1,10,7,A", "asm,2,10,8,A"]
    _, stored = imported(
        table + "".join(f"256,8,8,8,torch.bfloat16,{row}\n" for row in rows), "kernel traits"
    )
    names = ["hipblaslt_11", "hipblaslt_12", "A,splitK=10,solidx=1", "A,splitK=10,solidx=2"]
    assert [row[0] for row in stored] == names
    assert json.loads(stored[2][1])["split_k"] == 10


def test_aiters_kinds_of_gemm_do_not_share_a_folder(command):
    result(*command(f"{AITER}gfx950,256,8,8,8,1,0,5,{BLOCKSCALE},0\n"))
    said = refusal(*command(f"{AITER}gfx950,256,16,8,8,1,0,5,{PRESHUFFLED},0\n"))
    assert "a8w8_bpreshuffle" in said and "another --data folder" in said


@pytest.mark.parametrize(
    ("name", "tile", "warps"),
    [
        (BLOCKSCALE + ",splitK=2", (16, 64, 256), 4),
        (PRESHUFFLED, (16, 32, 512), 2),
        ("a8w8_blockscale_cktile_192x256x128_4x2x1_16x16x128_intrawave_0x1x0_4_aqrm", (192, 256, 128), 8),
        ("a8w8_bpreshuffle_cktile_0x0x8x4x1x0x0x0x0x3_48x64x256_1x4x1_16x16x128_default", (48, 64, 256), 4),
        ("_ZN5aiter41f4gemm_bf16_per1x32Fp4_BpreShuffle_64x128E", (64, 128, None), None),
        ("flydsl_bpreshuflle_16x64x512_F8_F8_B16_1x0x0x3_default", (16, 64, 512), None),
        (FLYDSL, (32, 64, 128), None),
        ("opus_gemm_gfx942_splitk_p1_bk128_256x64x32x128_2x2_16x16x16_0x0x0", (64, 32, 128), 4),
        ("Cijk_Alik_Bljk_BBS_BH_MT256x96x64_MI16x16x1_SN", (96, 256, 64), None),
    ],
)
def test_tiles_in_the_names_of_aiter_and_tensile(name, tile, warps):
    traits = describe(name).traits
    assert (tuple(traits.get(f"tile_{size}") for size in "mnk"), traits.get("num_warps")) == (tile, warps)


def test_rows_of_another_card(command, imported):
    table = "kernel,m,n,k,device,time_us\na,16,4096,4096,mi300x,12.5\n"
    assert "measured on mi300x" in refusal(*command(table, device="h100"))
    table += "a,16,4096,4096,NVIDIA H200,7\na,16,4096,4096,NVIDIA H100 80GB HBM3,9\n"
    report, stored = imported(table, "time_us", device="h100")
    assert (stored, sum(report["skipped"].values())) == ([[9]], 2)


@pytest.mark.parametrize(
    ("device", "own", "other"),
    [
        ("h800", "NVIDIA H800", "NVIDIA H800 PCIe"),
        ("rtx4090", "NVIDIA GeForce RTX 4090", "NVIDIA GeForce RTX 4090 Laptop GPU"),
        ("rtx4090", "RTX4090", "NVIDIA GeForce RTX 4090 D"),
    ],
)
def test_a_card_with_a_presets_name_and_other_units(imported, device, own, other):
    report, stored = imported(
        f"kernel,m,n,k,gpu,us\na,1,8,8,{own},1\na,2,8,8,{other},2\n", "m", device=device
    )
    assert (stored, report["notes"]) == ([[1]], [])
    assert next(iter(report["skipped"])).startswith(f"measured on {other}, and")


@pytest.mark.parametrize(
    ("described", "kept"),
    [
        ({"base": "h800", "compute_units": 114}, [[1], [2]]),
        ({"base": "h800"}, [[1]]),
        ({"base": "a100", "compute_units": 114}, [[1]]),
    ],
)
def test_such_a_card_may_be_a_described_one(imported, tmp_path, described, kept):
    (path := tmp_path / "mine.json").write_text(json.dumps(described))
    table = "kernel,m,n,k,gpu,us\na,1,8,8,mine,1\na,2,8,8,NVIDIA H800 PCIe,2\n"
    assert imported(table, "m", device=path)[1] == kept


def test_a_product_of_several_words_and_one_that_is_not_known(command, imported):
    cards = ["NVIDIA GeForce RTX 4090", "Tesla T4", "V100-SXM2", "cpu", "cuda:1", "left"]
    table = "kernel,m,n,k,gpu,us\n" + "".join(f"a,{m},8,8,{card},1\n" for m, card in enumerate(cards, 1))
    report, stored = imported(table, "m", device="h100")
    assert stored == [[5], [6]]
    others = ("rtx4090", *cards[1:4])
    assert list(report["skipped"]) == [f"measured on {card}, and --device h100 is sm_90" for card in others]
    assert report["notes"][0].startswith("took the gpu 'left' for h100")


def test_aiters_table_means_the_same_in_parquet(tmp_path):
    values = ["gfx950", 256, 16, 512, 7168, 8, 3, 5.5, BLOCKSCALE, 0.0]
    pd.DataFrame([values], columns=AITER.strip().split(",")).to_parquet(tmp_path / "table")
    result("import", tmp_path / "table", "--data", tmp_path / "data", "--device", "mi355x")
    (row,) = pd.read_parquet(tmp_path / "data").to_dict("records")
    assert (row["kernel"], row["dtype"]) == (BLOCKSCALE + ",splitK=3", "fp8")
    assert (json.loads(row["traits"])["split_k"], json.loads(row["original"])["splitK"]) == (8, "3")


def test_a_table_in_blas_terms(imported):
    table = "kernel_name,transA,transB,batch_count,m,n,k,a_type,b_type,c_type,hipblaslt-Gflops,time_us\n"
    table += "sol_11,T,N,1,2048,96,512,bf16_r,bf16_r,bf16_r,20132.7,10.0\n"
    table += "sol_11,N,N,1,2048,96,512,bf16_r,bf16_r,bf16_r,6710.9,30.0\n"
    table += "sol_12,N,N,1,2048,96,512,f8_r,bf8_r,bf16_r,6710.9,30.0\n"
    report, stored = imported(table, "m n dtype layout time_us")
    assert stored == [[96, 2048, "bf16", "rcr", 10], [96, 2048, "bf16", "rrr", 30]]
    assert report["skipped"] == {"A and B differ in type, and a problem has one dtype": 1}


def test_import_and_shapes_read_hipblaslts_tuning_file_alike(imported, tmp_path):
    header = "    transA,transB,grouped_gemm,batch_count,m,n,k,a_type,b_type,d_type,us,solution_index\n"
    table = f"Git Version: 0\n{header}    T,N,0,1,2048,96,512,bf16_r,bf16_r,bf16_r,10.0,11\n"
    table += f"{header}    N,T,0,3,1024,96,512,f8_r,f8_r,bf16_r,5.0,12\n"
    _, stored = imported(table, "m n k batch dtype layout kernel")
    problems = ["96,2048,512,1,bf16,rcr", "96,1024,512,3,fp8,crr"]
    assert [",".join(map(str, row)) for row in stored] == [
        f"{p},solution_{11 + i}" for i, p in enumerate(problems)
    ]
    assert run("shapes", tmp_path / "table.csv").out.splitlines()[1:] == problems


def test_the_name_of_aiters_shape_list_states_its_dtype(tmp_path):
    (tmp_path / "a8w8_blockscale_untuned_gemm.csv").write_text("M,N,K\n8,16,32\n")
    assert run("shapes", tmp_path / "a8w8_blockscale_untuned_gemm.csv").out.endswith("8,16,32,1,fp8,rcr\n")


def test_what_hipblaslt_bench_prints(command, imported):
    def block(index, us):
        return (
            f"[{index}]:transA,transB,grouped_gemm,batch_count,m,n,k,a_type,b_type,hipblaslt-GB/s,us\n"
            f"    T,N,0,1,2048,96,512,f16_r,f16_r,{1000 / us},{us}\n    --Solution index: {70 + index}\n"
            f"    --Solution name:  Cijk_MT{index}\n    --kernel name:    Cijk_shared\n"
        )

    text = "Device ID 0 : AMD Instinct MI355X gfx950:sramecc+:xnack-\nIs supported 2 / Total solutions: 2\n"
    text += block(0, 12.5) + block(1, 10.0) + "Winner: \n" + block(1, 10.0)
    report, stored = imported(text, "kernel m n layout time_us")
    assert stored == [["Cijk_MT0", 96, 2048, "rcr", 12.5], ["Cijk_MT1", 96, 2048, "rcr", 10]]
    assert report["skipped"] == {}
    assert "measured on gfx950" in refusal(*command(text, device="mi300x"))
    assert "--print_kernel_info" in refusal(*command(text.split("    --")[0]))


def test_tunable_ops_results(command, imported):
    text = "Validator,PT_VERSION,2.9.0\nValidator,GCN_ARCH_NAME,gfx950:sramecc+:xnack-\n"
    text += "GemmTunableOp_Half_TN,tn_4096_72_11008_ld_11008_11008_4096,Gemm_Hipblaslt_21,0.0412\n"
    text += "GemmStridedBatchedTunableOp_BFloat16_NN,nn_64_32_16_B_12,Default,0.005\n"
    text += (
        "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_64_8_16_rw_0_bias_None,Gemm_3,0.002\n"
    )
    biased = "GemmAndBiasTunableOp_Half_TN,tn_4096_72_11008_ld_11008_11008_4096,Gemm_Hipblaslt_22,0.05\n"
    assert imported(text, "kernel m n k batch dtype layout time_us")[1] == [
        ["Gemm_Hipblaslt_21", 72, 4096, 11008, 1, "fp16", "rcr", 41.2],
        ["Default", 32, 64, 16, 12, "bf16", "rrr", 5],
        ["Gemm_3", 8, 64, 16, 1, "fp8", "rcr", 2],
    ]
    assert imported(text + biased, "kernel epilogue")[1][3:] == [["Gemm_Hipblaslt_22", "bias"]]


@pytest.mark.parametrize(
    "table",
    [
        "time_us,duration_s\nfast,16,4096,4096,12.5,3.217\nslow,16,4096,4096,48.1,2.904",
        "duration_s,us\nfast,16,4096,4096,3.217,12.5\nslow,16,4096,4096,2.904,48.1\nnone,16,4096,4096,1.5,",
        "time_us,tflops\nfast,16,4096,4096,12.5,343.597\nslow,16,4096,4096,48.1,89.293",
    ],
)
def test_a_finer_column_that_disagrees_is_ignored(imported, table):
    report, stored = imported("kernel,m,n,k," + table, "kernel time_us")
    assert stored == [["fast", 12.5], ["slow", 48.1]]
    assert "disagrees" in report["notes"][0]


def test_a_no_break_space_makes_no_second_kernel(imported):
    table = "kernel,m,n,k,us\nsmall tile,1,8,8,1\nsmall\u00a0tile,2,8,8,1\nsmall tile ,3,8,8,1\n"
    assert imported(table, "kernel")[1] == [["small tile"]] * 3


@pytest.mark.parametrize("column", ["swizzle", "beta", "lda", "device", "dropout", "toolchain"])
def test_a_column_that_tells_repeats_apart_is_named_with_its_remedies(command, column):
    said = refusal(*command(PLAIN.format(column, 0, 0.5 if column == "dropout" else 1)))
    assert f"line 3: {column} is" in said
    assert all(
        option in said for option in (f"--config {column}", f"--where {column}=0", f"--ignore {column}")
    )


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        (("--config", "Swizzle"), [["a,swizzle=0", 10], ["a,swizzle=1.0", 30]]),
        (("--where", "swizzle=1"), [["a", 30]]),
        (("--ignore", "swizzle"), [["a", 20]]),
    ],
)
def test_each_remedy(imported, options, rows):
    assert imported(PLAIN.format("swizzle", 0, "1.0"), "kernel time_us", *options)[1] == rows


@pytest.mark.parametrize("column", ["run", "repeat", "Bandwidth (GB/s)", "max_err", "date"])
def test_true_repeats_merge(imported, column):
    assert imported(PLAIN.format(column, 1, 2), "kernel time_us traits")[1] == [["a", 20, None]]


def test_a_usual_setting_that_differs_joins_the_name(imported):
    table = "kernel,m,n,k,us,split_k\na,8,8,8,1,1\na,16,8,8,1,4\nb,8,8,8,1,2\n"
    assert imported(table, "kernel")[1] == [["a,split_k=1"], ["a,split_k=4"], ["b"]]


def test_settings_may_stand_in_for_a_name(imported):
    table = "m,n,k,us,BM,warps\n8,8,8,1,64,4\n8,8,8,2,64,8\n"
    assert imported(table, "kernel", "--config", "BM,warps")[1] == [["bm=64,warps=4"], ["bm=64,warps=8"]]


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["512", "1,024"], ["512", "1,024"]),
        (["1.024", "2 048"], ["1.024", "2 048"]),
        (["64,0", "128,0"], ["64,0", "128,0"]),
        (["1.0", "2.0"], ["1.0", "2.0"]),
        (["64.0", "128.0", ""], ["64", "128", ""]),
    ],
)
def test_a_setting_loses_only_the_point_that_a_gap_made_pandas_write(imported, cells, wanted):
    table = "m;n;k;us;warps;block\n" + "".join(f"8;8;8;1;4;{cell}\n" for cell in cells)
    names = [name for (name,) in imported(table, "kernel", "--config", "warps,block")[1]]
    assert names == ["warps=4" + f",block={cell}" * bool(cell) for cell in wanted]


def test_a_declared_variant_keeps_its_point(imported):
    declared = "--op", "scan", "--sizes", "n", "--variants", "dropout", "--config", "block"
    assert imported("n,dropout,block,us\n8,0.0,64,1\n", "dropout", *declared)[1] == [["0.0"]]


def test_a_setting_may_be_a_pair(imported):
    table = 'm,n,k,us,tile\n8,8,8,1,"64,128"\n8,8,8,2,"128,128"\n'
    assert imported(table, "kernel", "--config", "tile")[1] == [["tile=64,128"], ["tile=128,128"]]


@pytest.mark.parametrize(("column", "later"), [("beta", "b,8"), ("split_k", "a,16"), ("swizzle", "a,8")])
def test_what_differs_between_files_is_refused_too(command, column, later):
    result(*command(f"kernel,m,n,k,us,{column}\na,8,8,8,1,1\n"))
    assert f"has {column} 2 where" in refusal(*command(f"kernel,m,n,k,us,{column}\n{later},8,8,1,2\n"))


def test_a_shape_table_with_too_many_columns_is_refused_for_that(tmp_path):
    (tmp_path / "wide.csv").write_text("m,n,k" + ",x" * 1000 + "\n1,2,3\n")
    assert "over 1000 columns" in refusal("shapes", tmp_path / "wide.csv")


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_aiters_header_in_one_case(imported, case):
    table = case(AITER) + "gfx950,256,8,8,8,1,3,5,A,0\ngfx950,256,8,8,8,2,0,1,C,0.97\n"
    assert imported(table, "kernel status")[1] == [["A,splitK=3", "ok"], ["C", "wrong"]]


def test_a_row_of_aiters_without_a_kernel(command):
    assert "line 3: the kernel has no name" in refusal(
        *command(f"{AITER}gfx950,256,8,8,8,1,0,5,A,0\n,,8,8,8,,,5,,\n")
    )


def test_where_takes_one_value_a_column(command):
    assert "two values" in refusal(*command(PLAIN.format("x", 1, 2), "--where", "x=1", "--where", "x=2"))


def aiters(*rows, header=WITH_LIBRARY):
    return header + "".join(f"gfx950,256,{row},0\n" for row in rows)


def test_a_library_that_has_no_numbers_is_a_kernel_and_an_untimed_row_is_no_failure(imported):
    rows = [
        "1,8,8,triton,-1,0,4.5,auto",
        "2,8,8,gluon,-1,0,5,auto",
        "3,8,8,ck,-1,0,-1,None",
        "4,8,8,ck,1,0,0,A",
    ]
    report, stored = imported(aiters(*rows), "kernel time_us")
    assert stored == [["auto,libtype=triton", 4.5], ["auto,libtype=gluon", 5]]
    assert list(report["skipped"].values()) == [1, 1]


def test_flydsl_counts_its_splits(imported):
    ((traits,),) = imported(aiters(f"1,8,8,flydsl,177,4,5,{FLYDSL}"), "traits")[1]
    assert json.loads(traits)["split_k"] == 4


def test_a_name_that_says_nothing_has_the_dtype_of_the_rest(imported):
    assembly = "_ZN5aiter42fp8gemm_bf16_blockscale_BpreShuffle_48x128E"
    assert (
        imported(aiters(f"1,8,8,asm,1,1,5,{assembly}", "2,8,8,triton,0,0,5,auto"), "dtype")[1]
        == [["fp8"]] * 2
    )


def test_a_gap_in_aiters_dtype_column_is_filled_from_the_name(imported):
    header = WITH_LIBRARY.replace("K,", "K,q_dtype_w,", 1)
    table = aiters("1,8,8,torch.int8,asm,1,0,5,A", f"2,8,8,,ck,1,0,5,{PRESHUFFLED}", header=header)
    assert imported(table, "dtype")[1] == [["int8"], ["fp8"]]


@pytest.mark.parametrize(
    ("file", "kernel"),
    [("a6w6_tuned_gemm.csv", "A"), ("table.csv", "_ZN5aiter39f6f4gemm_bf16_per1x32Fp6Fp4_tE")],
)
def test_operands_that_have_no_dtype_are_not_given_anothers(command, imported, file, kernel):
    table = aiters(f"1,8,8,asm,1,0,5,{kernel}")
    assert "--dtype" in refusal(*command(table, name=file))
    assert imported(table, "dtype", "--dtype", "fp8", name=file)[1] == [["fp8"]]


def test_any_column_of_aiters_key_tells_problems_apart(command, imported):
    header = WITH_LIBRARY.replace("K,", "K,w_scale_block,", 1)
    table = aiters("1,8,8,1x32,ck,1,0,5,A", "1,8,8,128x128,ck,2,0,3,B", header=header)
    assert "--where w_scale_block=1x32" in refusal(*command(table))
    assert imported(table, "kernel", "--where", "w_scale_block=1x32")[1] == [["A"]]


def test_a_condition_may_be_declared_a_setting(imported):
    stored = imported(PLAIN.format("bpreshuffle", 0, 1), "kernel", "--config", "bpreshuffle")[1]
    assert stored == [["a,bpreshuffle=0"], ["a,bpreshuffle=1"]]


def test_preshuffled_tables_share_a_folder_though_their_tile_kernels_are_not_named_so(imported):
    tile = "a8w8_blockscale_cktile_192x256x128_4x2x1_16x16x128_intrawave_0x1x0_4"
    classic = BLOCKSCALE.replace("blockscale", "blockscale_bpreshuffle")
    for n in (8, 16):
        report, _ = imported(aiters(f"1,{n},8,ck,1,0,5,{classic}", f"2,{n},8,cktile,1,0,5,{tile}"), "n")
        assert report["added"] == 2


BENCH = "transA,transB,m,n,k,a_type,b_type,us"


def test_hipblaslts_winner_under_a_header_without_a_number(imported):
    def block(mark, n, us, solution):
        return f"{mark}{BENCH}\n  T,N,64,{n},32,f16_r,f16_r,{us}\n  --Solution index: {solution}\n"

    text = block("[0]:", 8, 2, 70) + block("[1]:", 8, 3, 71) + "Winner:\n" + block("", 8, 2, 70)
    assert imported(text + block("[0]:", 16, 4, 72), "kernel m time_us")[1] == [
        ["solution_70", 8, 2],
        ["solution_71", 8, 3],
        ["solution_72", 16, 4],
    ]


def test_hipblaslts_winner_may_be_the_only_one_named(imported):
    row = "T,N,64,8,32,f16_r,f16_r,2"
    text = f"[0]{BENCH}\n{row}\nWinner:\n{BENCH},soulution_index\n{row},70\n"
    assert imported(text, "kernel time_us")[1] == [["solution_70", 2]]


def test_a_result_that_failed_hipblaslts_check_is_wrong(imported):
    rows = [("1e-05", 70), ("failed", 71)]
    text = "".join(
        f"[0]:{BENCH},atol,rtol\nT,N,64,8,32,f16_r,f16_r,2,{tol},{tol}\n--Solution index: {solution}\n"
        for tol, solution in rows
    )
    assert imported(text, "status")[1] == [["ok"], ["wrong"]]


def test_tunable_ops_rows_of_other_types_are_left_out(imported):
    types = ("float", "tf32", "c10::complex<float>")
    report, stored = imported("".join(f"GemmTunableOp_{x}_TN,tn_8_8_8,Default,0.1\n" for x in types), "dtype")
    assert (stored, list(report["skipped"].values())) == ([["fp32"]], [1, 1])


def test_columns_that_only_aiter_knows_keep_their_spelling_and_old_tables_their_time(imported):
    header = "M,N,K,dtype,libtype,solidx,soltimes,blockM,_tag"
    ((original, time_us),) = imported(f"{header}\n1,8,8,torch.half,rocblas,7,4.5,16,x\n", "original time_us")[
        1
    ]
    assert (",".join(json.loads(original)), time_us) == (header, 4.5)
