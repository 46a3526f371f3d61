"""PyTorch's product as one more candidate."""

import subprocess
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import tilepick
from support import cli
from tilepick import Gemm
from tilepick.devices.discovery import host_gpu
from tilepick.kernels.backends import open_runner
from tilepick.kernels.harness.operands import Buffers
from tilepick.kernels.ops.gemm import torch as vendor
from tilepick.kernels.ops.gemm.oracle import ORACLE
from tilepick.kernels.runner import Timing
from tilepick.ops.lookup import get_op

torch = pytest.importorskip("torch")
DTYPE = "fp16" if host_gpu() else "fp32"


@pytest.fixture(scope="module")
def runner():
    with closing(open_runner(get_op("gemm"), "torch")) as opened:
        yield opened


def measured(runner, problem):
    (kernel,) = filter(runner.op.is_vendors, runner.pool(problem.variant))
    runner.build([kernel], jobs=1)
    return runner.measure(problem, [kernel], Timing())[0]


@pytest.mark.parametrize(
    "problem",
    [
        *(Gemm(17, 40, 72, 1, DTYPE, layout) for layout in ("rcr", "rrr", "crr", "ccr")),
        Gemm(5, 7, 9, 3, DTYPE),
        *(Gemm(17, 40, 72, 1, DTYPE, "rcr", x) for x in ("bias", "gelu", "gelu_tanh", "swiglu")),
        *(Gemm(5, 6, 9, 3, DTYPE, "rcr", x) for x in ("gelu", "swiglu")),
        pytest.param(Gemm(300, 4096, 4096, dtype="bf16", epilogue="swiglu"), marks=pytest.mark.gpu),
        pytest.param(Gemm(3, 512, 4096, dtype="fp8", epilogue="bias"), marks=pytest.mark.gpu),
        pytest.param(Gemm(1, 512, 16384, dtype="bf16"), marks=pytest.mark.gpu),
        pytest.param(Gemm(3, 512, 4096, dtype="fp8"), marks=pytest.mark.gpu),
        pytest.param(Gemm(3, 512, 4096, dtype="fp8_row", epilogue="bias"), marks=pytest.mark.gpu),
        pytest.param(Gemm(4, 256, 1024, dtype="fp8_block"), marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_it_is_verified_and_timed(runner, problem):
    if not runner.pool(problem.variant):
        pytest.skip(f"the device has no {problem.dtype}")
    result = measured(runner, problem)
    assert (result.status, result.reason) == ("ok", None) and len(result.samples_us) >= 5
    # An empty graph, as when PyTorch's launch escapes the capture, would take no time.
    assert result.time_us > 1


def test_a_wrong_or_failing_product_gets_no_time(runner, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("no algorithm\nand more")

    monkeypatch.setattr(torch, "mm", lambda a, b, out: out.fill_(1))
    assert measured(runner, Gemm(8, 8, 64, dtype=DTYPE)).status == "wrong"
    monkeypatch.setattr(torch, "mm", fail)
    result = measured(runner, Gemm(8, 8, 32, dtype=DTYPE))
    assert (result.status, result.reason) == ("crashed", "PyTorch failed: no algorithm")


def test_8_bit_floats_go_through_scaled_mm():
    a, b = (torch.randn(rows, 32).to(torch.float8_e4m3fn) for rows in (3, 16))
    c = torch.empty(3, 16, dtype=torch.half)
    buffers = Buffers({"a": a.data_ptr(), "b": b.data_ptr(), "c": c.data_ptr()}, 0, 0)
    vendor.product(Gemm(3, 16, 32, dtype="fp8"), buffers, on_gpu=False)()
    torch.testing.assert_close(c, (a.float() @ b.float().T).half())


@pytest.mark.parametrize(
    "problem",
    [Gemm(3, 16, 32, dtype="fp8_row", epilogue="bias"), Gemm(4, 256, 512, dtype="fp8_block")],
    ids=str,
)
def test_scales_reach_scaled_mm_as_the_oracle_means_them(problem, monkeypatch):
    from tilepick.integrations._torch.scaled import by_pytorch

    # PyTorch has no blocks on a CPU.
    monkeypatch.setattr(
        torch, "_scaled_mm", lambda *given, out_dtype, out: out.copy_(by_pytorch(*given, out_dtype))
    )
    dtypes = {"fp8": torch.float8_e4m3fn, "fp32": torch.float32, "bf16": torch.bfloat16}
    operands = ORACLE.inputs(problem) | ORACLE.outputs(problem)
    tensors = {name: (torch.rand(x.elements) + 0.5).to(dtypes[x.dtype]) for name, x in operands.items()}
    vendor.product(problem, Buffers({name: x.data_ptr() for name, x in tensors.items()}, 0, 0), False)()
    values = {name: x.double().numpy() for name, x in tensors.items()}
    expected = ORACLE.expected(problem, lambda name, at: values[name][at], "c", np.arange(len(values["c"])))
    assert values["c"] == pytest.approx(expected, rel=2**-7)


@pytest.mark.skipif(host_gpu() is not None, reason="datagen would find this process on its GPU")
def test_it_joins_a_folder_and_is_served_by_pytorch(runner, tmp_path, own_home, monkeypatch):
    from support.torch_cases import assert_right, launches
    from tilepick.integrations.torch import linear

    name, shapes, data = f"torch_gemm_{DTYPE}_rcr", tmp_path / "shapes.csv", tmp_path / "data"
    shapes.write_text("m,n,k\n" + "".join(f"{m},{n},64\n" for m in (1, 64) for n in (32, 64)))
    # The last kernel of a pool is the vendor's, and this spread leaves little else.
    monkeypatch.setattr("tilepick.datagen.sweep.pools.spread", lambda kernels, _: [kernels[0], kernels[-1]])
    cli.result("datagen", "--backend", "torch", "--data", data, "--shapes", shapes, "--jobs", 1)
    rows = pd.read_parquet(data)
    assert rows[rows.kernel == name].status.tolist() == ["ok"] * 4
    (kernel,) = filter(runner.op.is_vendors, runner.pool((DTYPE, "rcr")))
    assert set(rows[rows.kernel == name].source) == {runner.source_version(kernel)}
    with monkeypatch.context() as upgraded:
        upgraded.setattr(vendor, "torch_version", lambda: "torch 99.0")
        assert runner.source_version(kernel) not in set(rows.source)

    cli.result("train", "--data", data, "--out", tmp_path / "model", "--no-score")
    shapes.write_text("m,n,k\n8,48,64\n")
    live = "--live", "--shapes", shapes, "--keep", tmp_path / "live", "--jobs", 1
    cli.result("evaluate", "--model", tmp_path / "model", *live)
    assert name in set(pd.read_parquet(tmp_path / "live").kernel)

    a, b = torch.randn(2, 64, 64)
    for kernel in set(rows.kernel):
        tilepick.pin(Gemm(64, 64, 64, dtype=DTYPE), kernel)
        with launches() as seen:
            assert_right(linear(a, b), "linear", [a, b])
        assert len(seen) == (kernel != name)


def test_importing_pytorch_does_not_count_against_a_kernels_time_limit():
    program = (
        "import sys; from tilepick.kernels.backends import open_runner; from tilepick.ops.gemm import OP;"
        "open_runner(OP, 'torch').close(); assert 'torch' in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_bench_runs_it_by_name():
    name = f"torch_gemm_{DTYPE}_rcr"
    (problem,) = cli.result("bench", 64, 64, 64, "--backend", "torch", "--kernel", name)["problems"]
    assert [(row["kernel"], row["verdict"]) for row in problem["kernels"]] == [(name, "pass")]


def test_what_it_cannot_do_is_refused(tmp_path):
    datagen = ("datagen", "--backend", "torch", "--data", tmp_path)
    assert "is for GEMM" in cli.refusal(*datagen, "--op", "fmha")
    assert "leave out --scheduler" in cli.refusal(*datagen, "--scheduler", "unused")
