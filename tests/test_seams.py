"""What every Op, Runner and Reader must do. A new implementation is found by itself."""

import json
import math
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.properties import seeded, spoilt
from tilepick import Attention, Gemm, InputError, Op
from tilepick.datagen.readers import read_results
from tilepick.datagen.shapes import ShapeRequest, problems_in
from tilepick.devices.discovery import host_cpu
from tilepick.devices.presets import PRESETS
from tilepick.features.names import parse_name
from tilepick.formula import function
from tilepick.kernels.backends import open_runner
from tilepick.kernels.runner import FAILURES, Timing
from tilepick.kernels.workers.local import open_host
from tilepick.kernels.workers.supervised import Limits
from tilepick.ops.amd_tuning import configured
from tilepick.ops.estimate import working_traits
from tilepick.ops.lookup import get_op, op_names
from tilepick.plugins import module_names, modules
from tilepick.selection.select import select_for

READERS = [module.READER for module in modules("tilepick.datagen.readers")]
SIZES = {"m": 64, "n": 32, "k": 16}
TFLOPS = 2 * 64 * 32 * 16 / 2.5e6
RUN = {"kernel_name": "mine", **SIZES}
PROBLEMS = {"gemm": Gemm(**SIZES), "fmha": Attention(1, 8, 16, 32, 64, mask="none", layout="bhsd")}
# For each reader, a file in which one kernel takes 2.5 µs on one of those problems.
READER_SAMPLES = {
    "plain table": b"kernel,m,n,k,time_us\nmine,64,32,16,2.5\n",
    "aiter table": b"M,N,K,dtype,kernelId,splitK,us,kernelName\n64,32,16,fp16,3,0,2.5,mine\n",
    "hipblaslt-bench output": b"[0]:transA,transB,m,n,k,us\n T,N,32,64,16,2.5\n --Solution index: 7\n",
    "TunableOp results": b"GemmTunableOp_Half_TN,tn_32_64_16,Gemm_Rocblas_7,0.0025\n",
    "CUTLASS profiler CSV": b"Provider,Operation,Disposition,m,n,k,Runtime\n"
    b"CUTLASS,mine,passed,64,32,16,0.0025\n",
    "Kernel Tuner cache": b'{"problem_size": [64, 32, 16], "tune_params_keys": ["x"], "cache": {\n'
    b'"1": {"x": 1, "time": 0.0025},',
    "CK driver CSV": b"kernel,problem_idx,M,N,K,latency_ms,non_zero\nmine,0,64,32,16,0.0025,2048\n",
    "CK attention CSV": b"kernel,batch,nhead_q,seqlen_q,seqlen_k,hdim_q,latency_ms\nx,1,8,16,32,64,0.0025\n",
    "CK generator JSON": json.dumps({"results": [{"benchmarks": [RUN | {"avg_time_ms": 0.0025}]}]}).encode(),
    "CK benchmark log": json.dumps(
        {"name": "mine", "problem": SIZES, "perf_result": {"latency(ms)": 0.0025, "tflops(TFlops)": TFLOPS}},
        indent=1,
    ).encode(),
    "CK heuristics parquet": pd.DataFrame(
        [RUN | {"op_type": "gemm", "measured_tflops": TFLOPS}]
    ).to_parquet(),
}


def default_problems(op, device):
    defaults = dict(zip(op.problem.variant_fields, op.default_variant, strict=True))
    variant = tuple((defaults | ({"dtype": "fp32"} if device.vendor == "cpu" else {})).values())
    return problems_in(None, [ShapeRequest(op, variant, device)])


@pytest.mark.parametrize("name", op_names())
def test_op(name):
    op, device = get_op(name), PRESETS["h100"]
    fields, problems = op.problem.size_fields, default_problems(op, device)[::40]
    assert op.name == op.problem.op == name
    assert {*op.group_fields, *op.slice_fields, *op.export_fields, *op.free_fields} <= set(fields)
    problems = [problem for problem in problems if problem.variant == problems[0].variant]
    variant = problems[0].variant
    pool = op.pool(device, variant)
    assert [parse_name(kernel.name) for kernel in pool] == pool
    traits = working_traits(op, pool[0])

    def figures(p):
        features = [*op.shape_features(p).values(), *op.tile_features(p, traits).values()]
        return [op.flops(p), op.bytes_moved(p), *op.work(p, traits), *features]

    arrays = figures(op.view(np.array([problem.sizes for problem in problems], float).T, variant))
    formulas = [function(str(figure), fields) for figure in figures(op.symbolic(variant))]
    for index, problem in enumerate(problems):
        assert op.make(problem.sizes, variant) == problem == op.problem(**problem.as_dict())
        assert any(kernel.supports(problem) for kernel in pool)
        numbers = figures(problem)
        assert all(map(math.isfinite, numbers)) and min(numbers[:7]) > 0
        # Training reads arrays and serving reads formulas: both must give what plain numbers give.
        assert [np.broadcast_to(array, len(problems))[index] for array in arrays] == pytest.approx(numbers)
        assert [formula(*problem.sizes) for formula in formulas] == pytest.approx(numbers)
    with pytest.raises(InputError):
        op.make([0] * len(fields), variant)


@pytest.mark.parametrize("name", op_names())
@pytest.mark.parametrize("device", [PRESETS["h100"], PRESETS["mi300x"], host_cpu()], ids=lambda d: d.name)
def test_op_makes_a_kernel_from_its_traits(name, device):
    op = get_op(name)
    pool = op.pool(device, default_problems(op, device)[0].variant)
    assert pool and [configured(op, kernel.traits) for kernel in pool] == pool


@pytest.mark.filterwarnings("ignore::tilepick.TilepickWarning")
@pytest.mark.parametrize("name", op_names())
def test_op_selects_a_kernel_that_can_run(name):
    op = get_op(name)
    problem = default_problems(op, host_cpu())[0]
    assert select_for(op, problem, host_cpu(), None).supports(problem)


def backends_and_ops():
    """CK's backend needs a build tree, so tests/kernels/ck covers it. PyTorch's has only GEMM."""
    for backend in sorted({*module_names("tilepick.kernels.backends")} - {"ck"}):
        for name in ["gemm"] if backend == "torch" else op_names():
            yield pytest.param(backend, name, marks=() if backend == "cpu" else pytest.mark.gpu)


@pytest.mark.parametrize(("backend", "name"), list(backends_and_ops()))
def test_runner(backend, name):
    op = get_op(name)
    if backend == "torch" and not pytest.importorskip("torch").version.cuda:
        pytest.skip("the torch backend needs a CUDA build of PyTorch")
    with closing(open_runner(op, backend)) as runner:
        check_runner(runner, min(default_problems(op, runner.device), key=op.flops))


def test_a_fleet_of_watched_and_supervised_runners():
    op = get_op("gemm")
    with closing(open_host(op, "cpu", Limits())) as fleet:
        check_runner(fleet, min(default_problems(op, fleet.device), key=op.flops))


def check_runner(runner, problem):
    assert runner.toolchain and runner.driver_version
    kernels = [kernel for kernel in runner.pool(problem.variant) if kernel.supports(problem)][:2]
    steps = []
    builds = runner.build(kernels, 1, lambda: steps.append(1))
    assert [(build.kernel, build.status) for build in builds] == [(kernel, "ok") for kernel in kernels]
    assert len(steps) == len(kernels) > 0
    results = runner.measure(problem, kernels, Timing())
    assert sorted(result.kernel for result in results) == sorted(kernel.name for kernel in kernels)
    assert all(result.status == "ok" and 0 < result.time_us < math.inf for result in results)
    assert runner.measure(problem, kernels, Timing(), deadline=0.0) == []
    assert runner.measure(problem, [], Timing()) == []


def op_for(reader):
    return Op("own", list(SIZES)) if reader.name == "Kernel Tuner cache" else get_op("gemm")


@pytest.mark.parametrize("reader", READERS, ids=lambda reader: reader.name)
def test_reader(reader, tmp_path):
    op, content, path = op_for(reader), READER_SAMPLES[reader.name], tmp_path / "results"
    path.write_bytes(content)
    results = read_results(path, op, op.default_variant)
    assert results.format == reader.name
    (row,) = results.rows.to_dict("records")
    assert (SIZES if op.is_declared else PROBLEMS[results.op.name].as_dict()).items() <= row.items()
    assert row["kernel"] and row["status"] in ("ok", *FAILURES) and "reason" in row
    assert row["time_us"] == pytest.approx(2.5, rel=0.01)
    for damaged in (b"", b"\xff\x00\x01" * 9, content[:12]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=path.name):
            read_results(path, op, op.default_variant)


@pytest.mark.parametrize("reader", READERS, ids=lambda reader: reader.name)
@seeded(30)
@given(st.data())
def test_a_reader_makes_sense_of_a_damaged_file_or_names_it(reader, tmp_path_factory, data):
    insertions = [b"0", b"-", b".", b",", b'"', b"[", b"\n", b"\xff", b"e999", b"NaN", b"null", b"9" * 5000]
    path = tmp_path_factory.getbasetemp() / "damaged-results"
    path.write_bytes(data.draw(spoilt(READER_SAMPLES[reader.name], insertions)))
    try:
        results = read_results(path, op_for(reader), op_for(reader).default_variant)
    except InputError as error:
        assert str(path) in str(error)
    else:
        rows = results.rows
        assert (rows[list(results.op.problem.size_fields)] >= 1).all(axis=None)
        assert (rows["time_us"].between(0, math.inf, "neither") == (rows["status"] == "ok")).all()
