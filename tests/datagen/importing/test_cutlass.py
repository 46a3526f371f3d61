"""The CUTLASS profiler's tables, with the columns that its source writes."""

import json

from support.cli import refusal

USUAL = {
    **{"Problem": 1, "Provider": "CUTLASS", "OperationKind": "gemm", "Operation": "steady"},
    **{"Disposition": "passed", "Status": "success", "gemm_kind": "universal", "m": 96, "n": 2048, "k": 512},
    **{"A": "bf16:row", "B": "bf16:row", "C": "void:column", "D": "bf16:row", "alpha": 1, "beta": 0},
    **{"split_k_mode": "serial", "split_k_slices": 1, "batch_count": 3, "raster_order": "heuristic"},
    **{"runtime_input_datatype_a": "invalid", "use_pdl": "false", "swizzle_size": 1, "accum": "f32"},
    **{"cta_m": 128, "cta_n": 64, "cta_k": 32, "cluster_m": 2, "stages": 5},
    **{"warps_m": 4, "warps_n": 2, "warps_k": 1, "Bytes": 9, "Flops": 9, "Flops/Byte": 1},
    **{"Runtime": 0.02, "GB/s": 1.5, "GFLOPs": 2.5},
}


def table(*changes, usual=USUAL):
    rows = [usual, *((usual | change).values() for change in changes)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def test_operands_give_the_dtype_and_layout(imported):
    fp8 = {"Operation": "narrow", "A": "fe4m3:row", "B": "fe4m3:column", "D": "f16:column"}
    report, stored = imported(table({}, fp8), "kernel m n batch dtype layout time_us traits")
    assert [row[:-1] for row in stored] == [
        ["steady", 96, 2048, 3, "bf16", "rrr", 20],
        ["narrow", 96, 2048, 3, "fp8", "rcc", 20],
    ]
    known = {"tile_m": 128, "tile_n": 64, "tile_k": 32, "num_stages": 5, "num_warps": 8, "split_k": 1}
    assert known.items() <= json.loads(stored[0][-1]).items()
    assert (report["format"], report["notes"]) == ("CUTLASS profiler CSV", [])


def test_dispositions_and_statuses(imported):
    outcomes = [
        {"Disposition": "not_verified"},
        {"Disposition": "incorrect"},
        {"Disposition": "failed", "Runtime": 0},
        {"Disposition": "not_run", "Status": "misaligned_operand", "Runtime": 0},
    ]
    text = table(*(change | {"Operation": f"k{index}"} for index, change in enumerate(outcomes)))
    assert imported(text, "status", "--config", "Operation")[1] == [
        ["ok"],
        ["wrong"],
        ["crashed"],
        ["unsupported"],
    ]


def test_arguments_of_the_launch_join_the_name(imported):
    changes = (
        {},
        {"split_k_slices": 4, "raster_order": "along_m"},
        {"Provider": "cuBLAS"},
        {"Operation": "a_0x0x1"},
    )
    assert imported(table(*changes), "kernel")[1] == [
        ["steady"],
        ["steady,split_k_slices=4,raster_order=along_m"],
        ["steady,provider=cuBLAS"],
        ["a_0x0x1,cluster_m=2"],
    ]


def test_what_is_no_plain_gemm_is_left_out(imported):
    others = {"gemm_kind": "planar_complex"}, {"A": "s4:row"}, {"B": "bf16:nk32"}, {"B": "f16:row"}
    report, stored = imported(table({}, *others), "kernel")
    assert (stored, list(report["skipped"].values())) == ([["steady"]], [1] * 4)


def test_results_of_two_types_do_not_compete(command, imported):
    text = table({}, {"Operation": "wide", "D": "f32:row"})
    assert "--where d_type=bf16" in refusal(*command(text))
    assert imported(text, "kernel", "--where", "d_type=bf16")[1] == [["steady"]]


def test_a_convolution_is_declared(command, imported):
    usual = {name: value for name, value in USUAL.items() if name not in ("m", "A", "B", "C", "D")}
    text = table({}, {"Operation": "quick", "Disposition": "incorrect"}, usual=usual | {"h": 7, "c": 3})
    assert "needs --op NAME and --sizes" in refusal(*command(text))
    stored = imported(text, "kernel c status time_us", "--op", "conv", "--sizes", "n,h,c,k")[1]
    assert stored == [["steady", 3, "ok", 20], ["quick", 3, "wrong", None]]
