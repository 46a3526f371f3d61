import pytest

from support.cli import refusal, run
from support.workloads import listed

ROCBLAS = (
    "./rocblas-bench -f gemm_ex -r bf16_r --transposeA T --transposeB N -m 4096 -n 72 -k 512 --alpha -1.0"
)
AITER = "(Worker pid=7) [aiter] shape is M:72, N:512, K:7168"
FORMATS = {
    "plain": ("B,M,N,K\n16, 1, 1280, 8192\n16, 1, 1280, 8192\n", ["1,1280,8192,16,fp16,rcr"]),
    "aiter list": ("M,N,K,dtype,q_dtype_w\n1,2,3,torch.bfloat16,torch.int8\n", ["1,2,3,1,int8,rcr"]),
    "deepbench": (
        "set,m,n,k,a_t,b_t\nx,1,2,3,false,false\nx,1,2,3,true,false\nx,1,2,3,0,1\nx,1,2,3,T,T\n",
        [f"2,1,3,1,fp16,{layout}" for layout in ("rrr", "rcr", "crr", "ccr")],
    ),
    "vllm": (
        "INFO loading\n" * 200
        + f"\x1b[1;36m{AITER}, not found tuned config\x1b[0m\n" * 2
        + f"{AITER} dtype='torch.bfloat16' otype='torch.float32'{AITER}, q_dtype_w:torch.float8_e4m3fn, not\n"
        + "[aiter] shape is B:4, M:1, N:2, K:3, not found",
        [*(f"72,512,7168,1,{dtype},rcr" for dtype in ("fp16", "bf16", "fp8")), "1,2,3,4,fp16,rcr"],
    ),
    "rocblas": (
        f"{ROCBLAS} --batch_count 9\n# {ROCBLAS} --a_type f16_r --b_type f16_r\n"
        "rocblas-bench -f gemm_strided_batched -r s \\\n --transposeB T -m 1 -n 2 -k 3 --batch 5\n",
        ["72,4096,512,1,bf16,rcr", "2,1,3,5,fp32,crr"],
    ),
    "hipblaslt": (
        "hipblaslt-bench --api_method c -m 1024  -n 512 -k 64 --bias_vector  --transA T --transB=T "
        "--batch_count 3 --scaleA --a_type f8_r --b_type f8_r --c_type f16_r --activation_type none\n",
        ["512,1024,64,3,fp8,ccr"],
    ),
    "tunableop": (
        "Validator,PT_VERSION,2.4.0\nGemmTunableOp_Half_TN,tn_4096_72_11008,Gemm_Hipblaslt_TN_1,0.04\n"
        "GemmStridedBatchedTunableOp_BFloat16_NT,nt_1_2_3_B_12_ld_1_2_1\n"
        "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_BFloat16_TN,tn_4_5_6_ld_6_6_4_rw_0_bias_None\n",
        ["72,4096,11008,1,fp16,rcr", "2,1,3,12,bf16,crr", "5,4,6,1,fp8,rcr"],
    ),
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_a_format_is_told_from_its_content(written, name, encoding, newline):
    text, rows = FORMATS[name]
    assert listed(written(text.replace("\n", newline), encoding))[0] == rows


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("rocblas-bench -f gemv -r f32_r -m 4 -n 4", "'gemv' is not a GEMM"),
        ("rocblas-bench -f gemm -r f32_c -m 4 -n 4 -k 4", "unknown dtype 'f32_c'"),
        ("rocblas-bench -f gemm -m 4 -n 4 -k", "-k is missing"),
        ("rocblas-bench -f gemm -m 0 -n 4 -k 4", "at least 1"),
        ("rocblas-bench -f gemm -m 4 -n 4 -k 4 -m 8", "given twice"),
        ("hipblaslt-bench -m 4 -n 4 -k 4 --transA X", "not N or T"),
        ("hipblaslt-bench -m 4 -n 4 -k 4 --a_type f8_r --b_type f16_r", "A is f8_r but B is f16_r"),
        ("hipblaslt-bench -m 4 -n 4 -k 4 --grouped_gemm", "grouped"),
        ("GemmTunableOp_Half_TN,tn_4096_72", "no GEMM signature"),
        ("[aiter] shape is M:72, N:512, K:7,168, not found", "'7,168'"),
        ("[aiter] shape is M:72, N:512", "does not give M, N and K"),
        ("tilepick-problem gemm m=1 n=2 k=3", "batch is missing"),
    ],
)
def test_a_line_that_is_not_understood_is_named(written, line, reason):
    rows, err = listed(written(f"{ROCBLAS}\n{line}\n{line}\n"))
    assert rows == ["72,4096,512,1,bf16,rcr"]
    assert "left out line 2 and 1 more" in err
    assert reason in err
    assert reason in refusal("shapes", written(line))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("transA,m,n,k\nT,1,2,3\n", "no column trans_b"),
        ("INFO nothing happened\n", "neither a log"),
        ("m,n,k,a_t,b_t\n1,2,3,true,perhaps\n", "line 2: b_t is 'perhaps'"),
        ("m,n,k,a_t\n1,2,3,true\n", "no column b_t"),
        ("m,n,k,a_t,b_t,layout\n1,2,3,true,true,rcr\n", "both a layout column"),
    ],
)
def test_a_bad_file_is_refused(written, text, cause):
    assert cause in refusal("shapes", written(text))


def test_options_apply_only_where_the_file_is_silent(written):
    rows, err = listed(written("m,n,k,dtype,bias\n1,2,3,bf16,1\n4,5,6,,1\n"), "--dtype", "fp8,fp16")
    assert rows == ["4,5,6,1,fp8,rcr", "4,5,6,1,fp16,rcr", "1,2,3,1,bf16,rcr"]
    assert err.count("ignored the columns bias") == 1
    assert "--dtype does not change the problems that state bf16" in err


def test_files_and_sets_combine_and_the_output_reads_back(written):
    source = f"classic:2,{written(ROCBLAS)}"
    rows, _ = listed(source)
    assert len(rows) == 3
    assert listed(written(run("shapes", source).out, name="again")) == (rows, "")


def test_datagen_leaves_out_the_variants_that_the_backend_lacks(written, tmp_path):
    command = "datagen", "--data", tmp_path / "data", "--backend", "cpu", "--max-kernels", 1, "--jobs", 1
    assert "has only bf16 rcr problems" in refusal(*command, "--shapes", written(ROCBLAS))
    outcome = run(
        *command, "--shapes", written(f"{ROCBLAS}\nrocblas-bench -r s --transposeA T -m 8 -n 8 -k 8")
    )
    assert "left out the bf16 rcr problems (1)" in outcome.err
    assert "Measured 1 problems" in outcome.out


def test_export_leaves_out_the_variants_that_the_model_lacks(written, tmp_path, trained):
    command = (
        "export",
        "--format",
        "csv",
        "--model",
        trained.model,
        "--dtype",
        "fp16",
        "--out",
        tmp_path / "picks",
    )
    assert "has only bf16 rcr problems" in refusal(*command, "--shapes", written(ROCBLAS))
    outcome = run(*command, "--shapes", written(f"{ROCBLAS}\n{AITER}\n"))
    assert "left out the bf16 rcr problems (1)" in outcome.err
    (row,) = (tmp_path / "picks").read_text().splitlines()[1:]
    assert row.startswith("72,512,7168,")


@pytest.mark.parametrize(("options", "dtype"), [([], "int8"), (["--dtype", "fp8"], "fp8")])
def test_aiters_list_of_8_bit_problems_is_not_read_as_fp16(written, options, dtype):
    rows, err = listed(written("B,M,N,K\n16,1,1280,8192\n", name="a8w8_untuned_batched_gemm.csv"), *options)
    assert rows == [f"1,1280,8192,16,{dtype},rcr"] and "int8 or fp8" in err
