"""PyTorch profiler traces: written by hand in a GPU's form, and recorded here."""

import gzip
import json

import pytest

from support.cli import refusal
from support.workloads import listed
from tilepick.datagen.workloads._trace import _events

BF16 = "c10::BFloat16"


def event(name, *operands, start=0, length=1, dtype=BF16, thread=1):
    """An operand is its sizes and strides, or else a scalar's text."""
    tensors = [operand if isinstance(operand, tuple) else ([], []) for operand in operands]
    arguments = {
        "Input Dims": [sizes for sizes, _ in tensors],
        "Input Strides": [strides for _, strides in tensors],
        "Input type": [dtype if sizes else "Scalar" for sizes, _ in tensors],
        "Concrete Inputs": [operand if isinstance(operand, str) else "" for operand in operands],
    }
    return {"ph": "X", "name": name, "pid": 1, "tid": thread, "ts": start, "dur": length, "args": arguments}


X, W = ([96, 512], [512, 1]), ([512, 2048], [1, 512])
MM = event("aten::mm", X, W)
Q, K = ([2, 8, 1, 64], [512, 64, 64, 1]), ([2, 2, 99, 64], [12672, 64, 128, 1])


def trace(*events):
    return {"schemaVersion": 1, "traceEvents": list(events)}


def counted(*arguments):
    return sorted(row.rpartition(",")[0] for row in listed(*arguments, "--calls")[0])


@pytest.mark.parametrize("packed", [False, True])
def test_a_recorded_trace(tmp_path, packed):
    torch = pytest.importorskip("torch")
    x, w, q, k = (torch.ones(shape) for shape in ((2, 3, 16), (24, 16), (2, 5, 4, 8), (2, 7, 2, 8)))
    with torch.profiler.profile(record_shapes=True) as profiler:
        for _ in range(3):
            torch.nn.functional.linear(x, w, w[:, 0])
        w.T @ w
        torch.bmm(x.mT, x)
        with torch.autocast("cpu", torch.bfloat16):
            torch.mm(x[0], w.T)
        q, k = q.transpose(1, 2), k.transpose(1, 2)
        torch.nn.functional.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True)
    profiler.export_chrome_trace(str(path := tmp_path / ("trace.json.gz" if packed else "trace.json")))
    rows = ["16,16,24,1,fp32,crr,1", "16,16,3,2,fp32,crr,1", "3,24,16,1,bf16,rcr,1", "6,24,16,1,fp32,rcr,3"]
    assert counted(path) == rows
    assert counted(path, "--op", "fmha") == ["2,4,5,7,8,2,8,fp32,top_left,bshd,1"]


def test_attention_is_counted_once_whatever_levels_record_it(written):
    outer = event("aten::scaled_dot_product_attention", Q, K, K, "", "0.", "False", length=9)
    inner = [
        event("aten::_scaled_dot_product_cudnn_attention", Q, K, K, "", "False", "0.", "False", **when)
        for when in ({"start": 1}, {"start": 20}, {"start": 1, "thread": 2})
    ]
    assert counted(written(trace(*inner, outer)), "--op", "fmha") == ["2,8,1,99,64,2,64,bf16,none,bshd,3"]


def test_scaled_products_have_their_operands_dtype(written):
    scaled = event("aten::_scaled_mm", X, W, dtype="c10::Float8_e4m3fn")
    assert listed(written(trace(scaled)))[0] == ["96,2048,512,1,fp8,rcr"]


@pytest.mark.parametrize(
    ("other", "note"),
    [
        ({"name": "aten::mm"}, "left out event 2: aten::mm has no shapes; profile with record_shapes=True"),
        (event("aten::mm", X, X, start=5), "sizes do not agree"),
        (event("aten::mm", ([0, 512], [512, 1]), W, start=5), "m must be"),
        (event("aten::mm", X, W, start=5, dtype="long int"), "unknown dtype 'long int'"),
        (event("_C::cutlass_scaled_mm"), "not understood: _C::cutlass_scaled_mm (1)"),
        (event("cudaGraphLaunch"), "1 graph replays"),
    ],
)
def test_what_is_left_out_is_named(written, other, note):
    rows, err = listed(written(trace(MM, other)))
    assert rows == ["96,2048,512,1,bf16,rcr"] and note in err
    assert note.removeprefix("left out event 2") in refusal("shapes", written(trace(other)))


def test_attention_with_a_mask_tensor_is_not_taken_for_unmasked(written):
    masked = event("aten::scaled_dot_product_attention", Q, K, K, ([1, 99], [99, 1]), "0.", "False")
    assert "mask or bias tensor" in refusal("shapes", written(trace(masked)), "--op", "fmha")


def test_an_old_trace_has_no_strides(written):
    old = MM | {"args": {key: MM["args"][key] for key in ("Input Dims", "Input type")}}
    rows, err = listed(written(json.dumps([old])), "--layout", "rrr")
    assert rows == ["96,2048,512,1,bf16,rrr"] and "no layout is stated" in err


def test_a_long_trace_is_read_in_pieces_as_far_as_it_goes(written, monkeypatch, tmp_path):
    monkeypatch.setattr(_events, "_CHUNK", 100)
    text = json.dumps(trace(*(MM | {"ts": 2 * step} for step in range(50))))
    assert counted(written(text)) == ["96,2048,512,1,bf16,rcr,50"]
    assert "cut short after 49 events" in listed(written(text[:-9]))[1]
    assert "event 2 is not valid JSON" in refusal("shapes", written(text.replace('"ts": 2,', '"ts": ,')))
    (tmp_path / "cut").write_bytes(gzip.compress(text.encode())[:-20])
    assert "Compressed file ended before" in refusal("shapes", tmp_path / "cut")
