"""Properties of every naming grammar, and of the validity rules that names give."""

from hypothesis import given
from hypothesis import strategies as st

from support import ck
from support.properties import SIZES, seeded, spoilt
from tilepick import Attention, Gemm
from tilepick.devices.discovery import host_cpu
from tilepick.devices.presets import PRESETS
from tilepick.features.names import parse_name
from tilepick.ops.lookup import get_op

FMHA = get_op("fmha")
POOLS = {
    variant: FMHA.pool(device, variant)
    for device, dtype in ((PRESETS["h100"], "fp16"), (PRESETS["mi300x"], "bf16"), (host_cpu(), "fp32"))
    for variant in [(dtype, "bottom_right", "bshd")]
}
GEMM_NAMES = [
    "triton_gemm_fp16_rcr_tma_16x64x128_w4_s5_sk4_al1x8x8_swap",
    "cpu_gemm_fp32_rrr_axpy_1x32x32_b8x32_v8",
    "cuda_gemm_bf16_rcr_cooperative_16x64x128_w4_s5_sk4_al1x8x8_swap_gelu_tanh",
    ck.name(suffix="_vec4_2_1_splitk4"),
    ck.Instance().name(),
]
ATTENTION_NAMES = [
    *(pool[0].name for pool in POOLS.values()),
    "fmha_fwd_bf16_batch_h128_qr_async_t128x128x32x128x32x128_w32x32x16_pad1111_mask=no_bias=no_bpc=-1",
    "fmha_fwd_d128_bf16_batch_b128x64x64x128x64x128_r8x1x1_r8x1x1_w16x16x16_w16x16x16_o4"
    "_qr_vr_pssk_nlogits_nbias_nmask_nlse_ndropout_nskip_nqscale_ntrload_nsink",
]
INSERTIONS = [*"019x_=-/ \n٣", "9" * 5000, "True_", "_0"]


@seeded(300)
@given(st.sampled_from(GEMM_NAMES + ATTENTION_NAMES), st.data(), SIZES, SIZES, SIZES)
def test_a_changed_name_is_unknown_or_has_rules_that_can_be_tested(original, data, a, b, c):
    known, name = parse_name(original), data.draw(spoilt(original, INSERTIONS))
    if kernel := parse_name(name):
        assert (kernel.name, kernel.traits["family"]) == (name, known.traits["family"])
        assert kernel.traits["tile_m"] > 0
        problem = Gemm(a, b, c) if original in GEMM_NAMES else Attention(1, 1, a, b, c)
        fields = problem.built_for(known.traits)
        refusal = kernel.refusal(type(problem)(**problem.as_dict() | fields))
        assert refusal is None or refusal.startswith(("it needs", "it is built for"))


TILES = st.sampled_from([16, 32, 64, 128, 192, 256])


@seeded(100)
@given(
    TILES,
    TILES,
    TILES,
    st.text("TF", min_size=3, max_size=3),
    st.sampled_from(["rcr", "rrr", "ccr"]),
    st.data(),
)
def test_a_ck_kernel_runs_whole_tiles_and_padding_takes_nothing_away(m, n, k, pads, layout, data):
    kernel, padded = (parse_name(ck.name(f"{m}x{n}x{k}", p, f"fp16_{layout}")) for p in (pads, "TTT"))
    assert [kernel.traits[f"tile_{size}"] for size in "mnk"] == [m, n, k]
    whole = [tile * data.draw(st.integers(1, 64)) for tile in (m, n, k)]
    assert kernel.supports(Gemm(*whole, layout=layout))
    ragged = Gemm(*(size + data.draw(st.sampled_from([0, 1, 8])) for size in whole), layout=layout)
    assert padded.supports(ragged) or not kernel.supports(ragged)


LENGTHS = st.integers(1, 300) | st.integers(1, 2**17)


@seeded(100)
@given(st.integers(1, 16), st.integers(1, 8), st.integers(1, 8), LENGTHS, LENGTHS, st.integers(1, 256))
def test_every_attention_problem_of_a_usual_size_has_a_valid_kernel(batch, kv_heads, group, q, k, head_dim):
    for variant, pool in POOLS.items():
        problem = FMHA.make((batch, kv_heads * group, q, k, head_dim, kv_heads, head_dim), variant)
        assert any(kernel.supports(problem) for kernel in reversed(pool)), problem
