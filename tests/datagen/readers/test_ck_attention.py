import pandas as pd
import pytest

from support.cli import refusal, result
from tilepick.features.names import parse_name
from tilepick.ops.fmha.problem import Attention

GENERATED = (
    "fmha_fwd_d128_bf16_batch_b128x64x64x128x64x128_r8x1x1_r8x1x1_w16x16x16_w16x16x16_o4"
    "_qr_vr_pssk_nlogits_nbias_nmask_nlse_ndropout_nskip_nqscale_ntrload_nsink"
)
DISPATCHED = (
    "fmha_fwd_bf16_batch_h128_qr_async_t128x128x32x128x32x128_w32x32x16_pad1111_mask=no_bias=no_bpc=-1"
)
CAUSAL = DISPATCHED.replace("mask=no", "mask=top_left")
HEADER = "problem_name,batch,seqlen_q,seqlen_k,nhead_q,nhead_k,hdim_q,hdim_v,dtype,kernel"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (GENERATED, {"tile_m": 128, "tile_n": 64, "num_warps": 8, "occupancy": 4, "pipeline": "qr"}),
        (GENERATED, {"pad_s": True, "pad_sk": True, "pad_d": False, "mask": "none", "lse": False}),
        (
            GENERATED.replace("pssk", "pskdv"),
            {"pad_s": False, "pad_sk": True, "pad_d": False, "pad_dv": True},
        ),
        (GENERATED.replace("o4_qr", "qr_async_trload"), {"occupancy": None, "pipeline": "qr_async_trload"}),
        (GENERATED.replace("nmask", "mc") + "_new", {"mask": None, "masked": "mc", "suffix": "new"}),
        (DISPATCHED, {"pipeline": "qr_async", "warp_tile_k0": 16, "pad_dv": True, "occupancy": None}),
        (CAUSAL.replace("-1", "2"), {"mask": "top_left", "bias": False, "occupancy": 2}),
        (DISPATCHED.replace("h128", "h192x128"), {"tile_d": 192, "tile_v": 128}),
    ],
)
def test_traits(name, expected):
    traits = parse_name(name).traits
    assert {trait: traits.get(trait) for trait in expected} == expected


@pytest.mark.parametrize(
    ("name", "changed", "runs"),
    [
        (GENERATED, {"seqlen_q": 100, "seqlen_k": 100}, True),
        (GENERATED, {"head_dim": 64}, False),
        (GENERATED, {"mask": "top_left"}, False),
        (GENERATED.replace("pssk", "npad"), {}, True),
        (GENERATED.replace("pssk", "npad"), {"seqlen_q": 64}, False),
        (GENERATED.replace("pssk", "npad"), {"seqlen_k": 100}, False),
        (GENERATED.replace("nbias", "alibi"), {}, False),
        (GENERATED.replace("batch", "group"), {}, False),
        (DISPATCHED, {"head_dim": 72}, True),
        (DISPATCHED, {"head_dim": 70}, False),
        (DISPATCHED, {"v_dim": 256}, False),
        (DISPATCHED.replace("_bpc", "_drop=1_bpc"), {}, False),
        (CAUSAL, {"mask": "top_left"}, True),
        (CAUSAL, {}, False),
    ],
)
def test_validity(name, changed, runs):
    sizes = {"batch": 2, "heads": 8, "seqlen_q": 256, "seqlen_k": 256, "head_dim": 128, "dtype": "bf16"}
    assert parse_name(name).supports(Attention(**sizes | changed)) is runs


def test_csv(tmp_path):
    kernels = [
        GENERATED,
        CAUSAL,
        DISPATCHED.replace("bias=no", "bias=alibi"),
        GENERATED.replace("nmask", "mask"),
    ]
    lines = [f"{HEADER},latency_ms,tflops,bandwidth_gb_s"]
    lines += [f"gqa,2,256,512,32,8,128,128,bf16,{kernel},0.0123,349.18,1022.9" for kernel in kernels]
    (tmp_path / "fmha.csv").write_text("\n".join(lines))
    arguments = ["import", tmp_path / "fmha.csv", "--data", tmp_path / "data", "--device", "mi300x"]
    (report,) = result(*arguments)
    assert (report["format"], report["added"]) == ("CK attention CSV", 2)
    extra, unstated = report["skipped"]
    assert extra == "not plain forward attention: bias"
    assert "no stated mask" in unstated
    rows = pd.read_parquet(tmp_path / "data")
    assert rows[["op", "heads", "kv_heads", "seqlen_k", "mask"]].to_numpy().tolist() == [
        ["fmha", 32, 8, 512, "none"],
        ["fmha", 32, 8, 512, "top_left"],
    ]
    assert rows["time_us"].tolist() == pytest.approx([12.3, 12.3])
    assert result(*arguments)[0]["added"] == 0
    (tmp_path / "fmha.csv").write_text("\n".join([lines[0], lines[3]]))
    assert "not plain forward attention: bias" in refusal(*arguments)


@pytest.mark.parametrize(
    ("columns", "verdicts"),
    [
        ("max_err,status", ("0.0002,PASS", "0.4,FAIL")),
        ("max_err", ("0.0002", "0.4")),
        ("max_err", ("0.0002", "nan")),
        ("status", ("OK", "FAIL")),
    ],
)
def test_the_csv_is_bhsd_and_its_failures_are_wrong(tmp_path, columns, verdicts):
    kernels = [DISPATCHED.replace("_w32x32x16", ""), GENERATED]
    lines = [f"p,2,256,512,32,8,128,128,bf16,{k},0.0123,{v}" for k, v in zip(kernels, verdicts, strict=True)]
    (tmp_path / "fmha.csv").write_text("\n".join([f"{HEADER},latency_ms,{columns}", *lines]))
    result("import", tmp_path / "fmha.csv", "--data", tmp_path / "data", "--device", "mi300x")
    rows = pd.read_parquet(tmp_path / "data")
    assert rows[["status", "layout", "cache"]].to_numpy().tolist() == [
        ["ok", "bhsd", "warm"],
        ["wrong", "bhsd", "warm"],
    ]
    assert rows["traits"].isna().all()
    assert parse_name(kernels[0]).traits["pipeline"] == "qr_async"
