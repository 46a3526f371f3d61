"""The problem, its arithmetic, the pools, the shape sets and selection."""

import numpy as np
import pytest

from support.attention import FMHA, MASKS, of_family, visible
from tilepick import Attention, InputError, NoKernelError, select_attention_kernel
from tilepick.datagen.shapes import ShapeRequest, problems_in
from tilepick.devices.discovery import host_cpu
from tilepick.devices.presets import PRESETS
from tilepick.features.matrix import wave_fill
from tilepick.features.names import parse_name
from tilepick.formula import function
from tilepick.kernels.harness.launcher import COUNTER_BYTES, SCRATCH_BYTES
from tilepick.ops.amd_tuning import configured
from tilepick.ops.estimate import working_traits
from tilepick.ops.fmha.geometry import split_count, tile_count
from tilepick.ops.fmha.triton import TritonAttention
from tilepick.selection.select import select_for

pytestmark = pytest.mark.filterwarnings("ignore::tilepick.TilepickWarning")
H100 = PRESETS["h100"]


def problems(shapes, mask="none"):
    return problems_in(shapes, [ShapeRequest(FMHA, ("fp16", mask, "bshd"), H100)])


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("lengths", [(1, 1), (5, 5), (3, 8), (8, 3), (1, 9), (9, 1)], ids=str)
def test_flops_count_only_the_unmasked_area(mask, lengths):
    problem = Attention(2, 6, *lengths, 192, 2, 128, mask=mask)
    assert FMHA.flops(problem) == 2 * 2 * 6 * visible(*lengths, mask).sum() * (192 + 128)


@pytest.mark.parametrize("device", ["h100", "a100", "l40s", "mi300x", "mi350x"])
def test_a_pool_covers_every_set_and_stays_small(device):
    pool = FMHA.pool(PRESETS[device], FMHA.default_variant)
    counts = [sum(k.supports(problem) for k in pool) for problem in problems("classic,edge,wide:30")]
    assert min(counts) >= 1
    assert np.mean(counts) < 45
    pipelines = {kernel.traits["pipeline"] for kernel in of_family("triton", pool)}
    assert pipelines == ({"ptr", "tma"} if device == "h100" else {"ptr"})
    assert bool(of_family("cuda", pool)) == (device == "h100")


def test_names_give_back_traits_and_rules():
    pool = FMHA.pool(H100, ("bf16", "none", "bshd")) + FMHA.pool(host_cpu(), ("fp32", "none", "bshd"))
    assert len({kernel.name for kernel in pool}) == len(pool)
    for kernel in pool:
        parsed = parse_name(kernel.name)
        assert parsed == kernel == configured(FMHA, kernel.traits)
        assert list(map(type, parsed.traits.values())) == list(map(type, kernel.traits.values()))


def test_a_split_that_a_kernel_accepts_fits_the_workspace():
    greedy = TritonAttention("fp16", "ptr", 128, 16, 128, 128, 8, 2, split_blocks=30000).kernel()
    pool = [k for k in (*FMHA.pool(H100, FMHA.default_variant), greedy) if k.traits.get("split_blocks")]
    for problem in [*problems("decode:30"), Attention(8, 64, 128, 4096, 128)]:
        for t in (kernel.traits for kernel in pool if kernel.supports(problem)):
            tiles, splits = tile_count(problem, t), split_count(problem, t)
            assert splits >= 2
            assert 4 * tiles * splits * t["tile_m"] * (t["tile_v"] + 2) <= SCRATCH_BYTES
            assert 4 * tiles <= COUNTER_BYTES


@pytest.mark.parametrize("mask", MASKS)
def test_numbers_arrays_and_formulas_agree(mask):
    chosen = problems("wide:10", mask)
    variant, rows = chosen[0].variant, np.array([problem.sizes for problem in chosen], float)
    pool = FMHA.pool(H100, variant)
    for kernel in [*pool[::17], of_family("cuda", pool)[0]]:
        traits = working_traits(FMHA, kernel)
        expected = [wave_fill(FMHA.work(problem, traits).blocks, 132) for problem in chosen]
        arrays = {name: np.full(len(rows), value, float) for name, value in traits.items()}
        assert wave_fill(FMHA.work(FMHA.view(rows.T, variant), arrays).blocks, 132) == pytest.approx(expected)
        formula = function(
            str(wave_fill(FMHA.work(FMHA.symbolic(variant), traits).blocks, 132)), Attention.size_fields
        )
        assert [formula(*problem.sizes) for problem in chosen] == pytest.approx(expected)


def test_shape_sets():
    classic = problems("classic")
    assert len(classic) == 17
    assert {(p.batch, p.seqlen_q) for p in classic if p.batch * p.seqlen_q == 2048} == {
        (1, 2048), (2, 1024), (4, 512), (8, 256),
    }  # fmt: skip
    decode = problems("decode:300")
    assert max(p.seqlen_q for p in decode) == 16
    assert max(p.seqlen_k for p in decode) == 131072
    assert min(p.seqlen_q for p in problems("prefill:100")) >= 64
    rare = {p.head_dim for p in problems("rare:200")}
    assert {8, 72, 160} <= rare
    assert not rare & {32, 64, 80, 96, 128, 256}


@pytest.mark.parametrize("mask", MASKS)
def test_sampled_problems_fit_in_memory_whatever_the_mask_hides(mask):
    sizes = [
        2 * p.batch * p.kv_heads * p.seqlen_k * (p.head_dim + p.v_dim) for p in problems("wide:300", mask)
    ]
    assert max(sizes) < 10 << 30


def test_a_pick_can_run_its_problem_and_is_remembered():
    for problem in problems("wide:8", "bottom_right"):
        pick = select_for(FMHA, problem, H100, None)
        assert pick.supports(problem)
        assert select_for(FMHA, problem, H100, None) is pick
    sizes = np.array([1, 32, 1, 65536, 128])
    assert select_attention_kernel(*sizes, kv_heads=8, causal=True, device="h100").traits["split_blocks"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kv_heads": 3}, r"heads \(8\) must be a multiple of kv_heads \(3\)"),
        ({"kv_heads": 0}, "kv_heads must be a whole number"),
        ({"seqlen_q": 16.0}, "seqlen_q must be a whole number"),
        ({"batch": True}, "batch must be a whole number"),
        ({"causal": "upper"}, "unknown mask"),
        ({"layout": "rcr"}, "choose from bshd, bhsd"),
    ],
)
def test_bad_input_is_refused_even_after_a_like_pick(change, message):
    given = {"batch": 1, "heads": 8, "seqlen_q": 16, "seqlen_k": 64, "head_dim": 64, "device": "h100"}
    select_attention_kernel(**given)
    with pytest.raises(InputError, match=message):
        select_attention_kernel(**given | change)


def test_too_large_a_head_has_no_kernel():
    with pytest.raises(NoKernelError, match="head_dim <= 256"):
        select_attention_kernel(1, 8, 16, 64, 512, device="h100")
