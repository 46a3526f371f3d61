"""Models trained on CK's kernels: what they may name, and their use in Inductor."""

import sys
from collections import namedtuple
from types import SimpleNamespace

import pandas as pd
import pytest

import tilepick
from support.ck import Instance, name, simulated_us
from support.cli import result
from tilepick import Gemm
from tilepick.integrations.inductor import install_ck_ranking, top_ck_instances

# 80 KB of LDS, which gfx950 has and gfx942 does not; and 320 KB, which neither has.
LARGE, IMPOSSIBLE = name("256x64x128"), name("256x64x512")
SMALL, PADDED = name("16x64x64"), name("16x64x64", pads="TTT")
SHORT, TALL = Instance((16, 64, 64), "MPadding"), Instance((256, 64, 64), "MPadding")
EXACT = Instance((256, 64, 64))
MISFITS = [
    Instance((256, 96, 64), "MPadding"),
    Instance(layout="RRR"),
    Instance(a_element_dtype="BF16"),
    Instance(c_element_dtype="F32"),
    Instance(specialization="MNKPadding", vector=3),
]
INSTANCES = [*MISFITS, SHORT, TALL, EXACT]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ck-model")
    # Each kernel's tile_m, and a factor on its time.
    kernels = {LARGE: (256, 1), IMPOSSIBLE: (256, 0.1), SMALL: (16, 1), PADDED: (16, 1.2)}
    kernels |= {SHORT.name(): (16, 1.3), TALL.name(): (256, 1.3)}
    rows = [
        {"kernel": kernel, "m": m, "n": n, "k": 512, "time_us": simulated_us(tile_m, m) * factor}
        for kernel, (tile_m, factor) in kernels.items()
        for m in (1, 2, 4, 8, 16, 512, 1024, 2048, 4096)
        for n in (128, 256, 512, 1024)
    ]
    pd.DataFrame(rows).to_csv(folder / "times.csv", index=False)
    result("import", folder / "times.csv", "--data", folder / "data", "--device", "mi350x")
    result("train", "--data", folder / "data", "--out", folder / "model", "--no-score")
    return folder / "model"


def test_a_pick_is_one_that_ck_accepts(model):
    def pick(*sizes, device="mi350x"):
        return tilepick.select_kernel(*sizes, model=model, device=device).name

    assert pick(4096, 512, 512) == LARGE
    assert pick(4096, 520, 512) == PADDED
    with pytest.raises(tilepick.NoKernelError, match="k % "):
        pick(4096, 512, 513)
    with pytest.warns(tilepick.TilepickWarning, match="mi300x"):
        assert pick(4096, 512, 512, device="mi300x") == TALL.name()


def test_top_instances_fit_and_are_ranked(model):
    assert top_ck_instances(INSTANCES, Gemm(4, 256, 512), model) == [SHORT, TALL]
    assert top_ck_instances(INSTANCES, Gemm(4096, 256, 512), model)[2:] == [SHORT]
    names = [instance.name() for instance in INSTANCES]
    assert top_ck_instances(names, Gemm(4001, 256, 512), model, top=1) == [TALL.name()]
    assert top_ck_instances(INSTANCES, Gemm(4, 256, 513), model) == []
    assert top_ck_instances(INSTANCES, Gemm(128, 128, 192), model, out_dtype="fp32") == [MISFITS[3]]


def test_a_symbolic_size_passes_every_check(model):
    assert set(top_ck_instances(INSTANCES, Gemm(4, 256, 512), model, symbolic=["m"])) == {SHORT, TALL, EXACT}


def test_a_split_must_divide_k(model):
    pairs = [namedtuple("Pair", "op kBatch")(TALL, split) for split in (1, 3, 4)]
    assert {pair.kBatch for pair in top_ck_instances(pairs, Gemm(4, 256, 1024), model)} == {1, 4}


def test_bad_arguments_are_named(model):
    with pytest.raises(tilepick.InputError, match="not a CK GEMM instance"):
        top_ck_instances([SMALL], Gemm(4, 256, 512), model)
    with pytest.raises(tilepick.InputError, match="top must be"):
        top_ck_instances(INSTANCES, Gemm(4, 256, 512), model, top=0)


@pytest.fixture
def gen_ops(monkeypatch):
    """Calls Inductor's own template. Only CK's package, which lists the instances, is replaced."""
    torch = pytest.importorskip("torch")
    from torch._inductor import ir
    from torch._inductor.codegen.rocm.ck_tile_universal_gemm_template import CKTileGemmTemplate
    from torch._inductor.codegen.rocm.ck_universal_gemm_template import CKGemmTemplate
    from torch._inductor.graph import GraphLowering
    from torch._inductor.virtualized import V

    bf16 = dict.fromkeys(("a_element_dtype", "b_element_dtype", "c_element_dtype"), "BF16")
    listed = [*INSTANCES, Instance(specialization="MPadding", **bf16)]
    library = SimpleNamespace(gen_ops_library=lambda: listed, gen_ops_preselected=list)
    for module in ("universal_gemm", "batched_universal_gemm"):
        monkeypatch.setitem(sys.modules, f"ck4inductor.{module}.gen_instances", library)
    for kind in (CKGemmTemplate, CKTileGemmTemplate):
        monkeypatch.setattr(kind, "gen_ops", kind.gen_ops)
    graph = GraphLowering(torch.fx.symbolic_trace(lambda x: x))

    def call(m, n, k, dtype=torch.float16, dynamic=False, template=None):
        def layout(size, stride):
            return ir.FixedLayout(torch.device("cpu"), dtype, size, stride)

        if dynamic:
            source = torch._dynamo.source.ConstantSource(f"m{m}")
            m = graph.sizevars.shape_env.create_symbol(m, source)
        with V.set_graph_handler(graph):
            a = ir.Buffer(name="a", layout=layout([m, k], [k, 1]))
            b = ir.Buffer(name="b", layout=layout([k, n], [1, k]))
            if template:
                return template([a, b], layout([m, n], [n, 1])).gen_ops()
            return [pair.op for pair in CKGemmTemplate([a, b], layout([m, n], [n, 1]), 1, 0).gen_ops()]

    return call


@pytest.mark.parametrize("sizes", [(4, 256, 512), (256, 192, 192), (256, 384, 200), (3, 129, 198)])
def test_the_filter_agrees_with_inductors(model, gen_ops, sizes):
    assert set(top_ck_instances(INSTANCES, Gemm(*sizes), model)) == set(gen_ops(*sizes))


def test_the_adapter_replaces_the_sample(model, gen_ops):
    from torch._inductor import config

    install_ck_ranking(model, top=2)
    uninstall = install_ck_ranking(model)
    with config.patch({"rocm.ck_max_profiling_configs": 1}):
        assert gen_ops(4, 256, 512) == [SHORT]
        assert gen_ops(4001, 256, 512) == [TALL]
        assert gen_ops(4, 256, 512, dynamic=True) == [SHORT]
        assert gen_ops(4001, 256, 512, dynamic=True) in ([TALL], [EXACT])
    uninstall()
    assert gen_ops(4001, 256, 512) == [SHORT, TALL]


def test_the_adapter_drops_what_inductor_offers_and_ck_refuses(model, gen_ops):
    assert gen_ops(4, 256, 128) == [SHORT, TALL]
    install_ck_ranking(model)
    assert gen_ops(4, 256, 128) == []


def test_the_adapter_ranks_the_tile_templates_instances(tmp_path, own_home, gen_ops):
    import torch
    from torch._inductor import config
    from torch._inductor.codegen.rocm.ck_tile_universal_gemm_template import CKTileGemmTemplate

    pipelines, padded = {"mem": 1.5, "compv3": 1, "compv4": 2}, {"FFF": 1, "TTT": 1.2}
    rows = [
        {
            "kernel": name("256x256x32", pads, "bf16_rcr", pipeline),
            "m": m,
            "n": n,
            "k": 512,
            "time_us": m * a * b,
        }
        for pipeline, a in pipelines.items()
        for pads, b in padded.items()
        for m in (64, 256, 1024, 4096)
        for n in (256, 512, 1024)
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "times.csv", index=False)
    result("import", tmp_path / "times.csv", "--data", tmp_path / "data", "--device", "mi300x")
    result("train", "--data", tmp_path / "data", "--out", tmp_path / "model", "--no-score")

    def offered(n):
        return gen_ops(512, n, 512, torch.bfloat16, template=CKTileGemmTemplate)

    everything = offered(512)
    assert any(op.n_is_padded == "false" for op in offered(520))
    uninstall = install_ck_ranking(tmp_path / "model")
    with config.patch({"rocm.ck_tile_max_profiling_configs": 3}):
        assert [op.pipeline for op in offered(512)] == ["CompV3"] * 3
        assert [op.n_is_padded for op in offered(520)] == ["true"] * 3
    assert offered(512) == top_ck_instances(everything, Gemm(512, 512, 512, dtype="bf16"), tmp_path / "model")
    uninstall()
    assert offered(512) == everything


def test_the_adapter_steps_aside_for_an_unknown_dtype(model, gen_ops):
    import torch

    install_ck_ranking(model)
    with pytest.warns(tilepick.TilepickWarning, match="no bf16 rcr kernels"):
        assert len(gen_ops(4, 256, 512, torch.bfloat16)) == 1
