import pytest

from support.ck import Instance, name
from support.cli import result
from tilepick import Gemm
from tilepick.devices.presets import PRESETS
from tilepick.features.names import describe, parse_name


def test_traits_keep_cks_names():
    printed = result(
        "traits",
        "gemm_universal_fp8_rcr_mem_default_interwave_False_True_False_True_64x128x256_2x2x1_32x32x64",
    )
    traits = printed.get("traits", printed)
    expected = {"dtype": "fp8", "layout": "rcr", "pipeline": "mem", "epilogue": "default"}
    expected |= {"scheduler": "interwave", "pad_m": False, "pad_n": True, "pad_k": False, "persistent": True}
    expected |= {"tile_m": 64, "tile_n": 128, "tile_k": 256, "warp_m": 2, "warp_k": 1, "warp_tile_k": 64}
    assert traits.items() >= (expected | {"op": "gemm_universal", "shared_bytes": 192 * 256}).items()


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (name(op="gemm"), {"op": "gemm"}),
        (name(op="gemm_preshuffle", pipeline="preshufflev2"), {"op": "gemm_preshuffle"}),
        (name(op="gemm_multi_d", variant="fp16_rcrr"), {"op": "gemm_multi_d", "layout": "rcr"}),
        (name(op="batched_gemm", pads="TT"), {"pad_n": True, "pad_k": False, "persistent": False}),
        (name(pipeline="comp_tdm_v2", epilogue="tdm"), {"pipeline": "comp_tdm_v2", "epilogue": "tdm"}),
        (name(pipeline="not_yet_v9", variant="fp4_rrr"), {"pipeline": "not_yet_v9", "dtype": "fp4"}),
        (name(suffix="_vec4_2_1"), {"vec_a": 4, "vec_b": 2, "vec_c": 1, "suffix": None}),
        (name(suffix="_vec4_2_1_sparse"), {"vec_a": 4, "suffix": "sparse"}),
        (name(suffix="_sparse_splitk4"), {"split_k": 4, "suffix": "sparse"}),
    ],
)
def test_every_form_of_name(kernel, expected):
    parsed = parse_name(kernel)
    assert parsed.name == kernel
    assert {trait: parsed.traits.get(trait) for trait in expected} == expected


@pytest.mark.parametrize("kernel", [name(tile="0x64x64"), name(suffix="/../x"), name()[:-3], name() + "\n"])
def test_malformed_names_are_not_parsed(kernel):
    assert parse_name(kernel) is None


@pytest.mark.parametrize(
    ("kernel", "sizes", "runs"),
    [
        (name(), (1, 64, 64), True),
        (name(), (64, 72, 64), False),
        (name(), (64, 64, 72), False),
        (name(), (64, 64, 64, 2), False),
        (name(op="batched_gemm"), (64, 64, 64, 2), True),
        (name(pads="FTT"), (3, 72, 72), True),
        (name(pads="TTT"), (3, 72, 68), False),
        (name(pads="TTT"), (3, 68, 72), False),
        (name(pads="TTT", epilogue="default"), (3, 67, 72), True),
        (name(pads="TTT", suffix="_vec4_4_2"), (3, 66, 68), True),
        (name(pads="TTT", variant="fp8_rcr"), (3, 72, 72), False),
        (name(pads="TTT", variant="fp8_rcr"), (3, 72, 80), True),
        (name(variant="fp16_crr"), (1, 64, 64), False),
        (name(variant="fp16_crr"), (64, 64, 3), True),
        (name(variant="fp16_rrr", epilogue="default", pads="TTT"), (1, 67, 64), False),
        (name(suffix="_splitk4"), (1, 64, 128), False),
        (name(suffix="_splitk4"), (1, 64, 256), True),
        (name(pads="TTT", suffix="_splitk4"), (1, 64, 48), False),
        (name(pads="TTT", suffix="_splitk4"), (1, 64, 56), True),
        (name(), (32767, 64, 32768), True),
        (name(), (32768, 64, 32768), False),
        (Instance().name(), (128, 128, 192), True),
        (Instance().name(), (64, 128, 192), False),
        (Instance(specialization="MKPadding").name(), (3, 128, 136), True),
        (Instance(specialization="MKPadding").name(), (3, 136, 136), False),
        (Instance(specialization="MNKPadding").name(), (3, 8, 132), False),
        (Instance(specialization="MNKPadding", layout="CRR").name(), (3, 8, 136), False),
        (Instance(specialization="MNKPadding", layout="CRR").name(), (8, 8, 131), True),
        (Instance().name(), (32768, 128, 32768), True),
        (Instance().name(), (32896, 128, 32768), False),
        (Instance(specialization="KPadding", version=1).name() + "_splitk4", (128, 128, 56), True),
        (Instance(specialization="KPadding", version=1).name() + "_splitk4", (128, 128, 48), False),
    ],
)
def test_validity(kernel, sizes, runs):
    parsed = parse_name(kernel)
    problem = Gemm(*sizes, dtype=parsed.traits["dtype"], layout=parsed.traits["layout"])
    assert parsed.supports(problem) is runs


@pytest.mark.parametrize(
    ("pipeline", "tile", "devices"),
    [
        ("compv3", "256x256x64", ["mi300x", "mi350x"]),
        ("compv4", "256x256x64", ["mi350x"]),
        ("comp_async", "256x256x128", []),
    ],
)
def test_lds_limit_depends_on_the_device(pipeline, tile, devices):
    kernel, problem = name(tile, pipeline=pipeline), Gemm(256, 256, 256)
    fits = [d for d in ("mi300x", "mi350x") if describe(kernel, device=PRESETS[d]).supports(problem)]
    assert fits == devices


def test_classic_instance_traits():
    traits = parse_name(Instance((256, 128, 32), "MNPadding", c_element_dtype="BF16").name()).traits
    expected = {"tile_m": 256, "tile_n": 128, "tile_k": 32, "pad_m": True, "pad_k": False, "num_warps": 4}
    expected |= {"dtype": "fp16", "out_dtype": "bf16", "pipeline": "v3", "scheduler": "intrawave", "ak1": 8}
    assert traits.items() >= expected.items()
    assert parse_name(Instance().name()[:200]) is None


@pytest.mark.parametrize(
    ("instance", "suffix", "refused", "taken"),
    [
        (Instance(), "", (64, 128), 192),
        (Instance(), "_splitk4", (256, 512), 768),
        (Instance(version=1), "", (), 64),
        (Instance(version=4), "", (192,), 256),
        (Instance(version=5), "", (192,), 256),
        (Instance(version=2), "", (128,), 192),
        (Instance((32, 32, 64), version=2), "", (256,), 320),
        (Instance((32, 32, 64), version=2, block_size=128), "", (128,), 192),
        (Instance((32, 32, 64), version=2, a_compute_dtype="F8"), "", (512,), 576),
        (Instance((16, 16, 32), version=2), "", (256,), 288),
    ],
)
def test_k_must_outlast_a_classic_pipelines_prefetch(instance, suffix, refused, taken):
    kernel = parse_name(instance.name() + suffix)
    assert [k for k in (*refused, taken) if kernel.supports(Gemm(128, 128, k))] == [taken]
