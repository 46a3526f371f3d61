"""Real AMD code objects, compiled with no GPU."""

import json

import pytest

from support.attention import FMHA
from support.gemm import GEMM
from support.hsaco import declared_sizes, metadata
from support.packing import BUFFERS, as_the_kernel_sees, gemm_arguments_after_the_tensors, packed_sizes
from support.rocm import command
from tilepick import Attention, Gemm
from tilepick.devices.presets import preset_for_arch
from tilepick.features.names import parse_name
from tilepick.kernels.harness.launcher_lookup import launcher_for
from tilepick.kernels.toolchains.cache import build_one
from tilepick.kernels.toolchains.inspect import instruction_mix
from tilepick.kernels.toolchains.opcodes import count_kinds

LAUNCHER = launcher_for(GEMM, "triton")


def first(device, dtype="fp16", **traits):
    return next(k for k in GEMM.pool(device, (dtype, "rcr")) if traits.items() <= k.traits.items())


@pytest.mark.parametrize(
    ("arch", "traits"),
    [
        ("gfx90a", {}),
        ("gfx942", {"split_k": 2}),
        ("gfx950", {}),
        ("gfx1151", {}),
        ("gfx1201", {"split_k": 2}),
        ("gfx942", {"index_bits": 64}),
    ],
    ids=str,
)
def test_a_code_object_has_matrix_instructions_and_takes_our_arguments(arch, traits):
    device, problem = preset_for_arch(arch), Gemm(24, 40, 520, 3)
    kernel = first(device, **traits)
    binary = build_one(LAUNCHER.recipe(kernel, device), device)
    facts, mix, sizes = metadata(binary), instruction_mix(binary, device), declared_sizes(binary)
    assert facts["target"].endswith(arch) and facts[".name"] == binary.entry
    assert (facts[".wavefront_size"], facts[".max_flat_workgroup_size"]) == (device.warp_size, binary.threads)
    for ours, theirs in [("registers", "vgpr"), ("scalar_registers", "sgpr"), ("spills", "vgpr_spill")]:
        assert binary.resources[ours] == facts[f".{theirs}_count"]
    assert 0 < binary.shared_bytes <= device.shared_bytes
    assert min(mix["matrix"], mix["shared_loads"], mix["shared_stores"]) > 0
    assert mix["global_loads"] + mix["buffer_loads"] > 0
    assert packed_sizes(binary) == sizes
    seen = as_the_kernel_sees(LAUNCHER, kernel, problem, binary, device, sizes)
    assert seen == [*BUFFERS.of(*"abc"), *gemm_arguments_after_the_tensors(problem)]


@pytest.mark.parametrize("arch", ["gfx942", "gfx1201"])
def test_attention_has_matrix_instructions_and_takes_our_arguments(arch):
    device, launcher = preset_for_arch(arch), launcher_for(FMHA, "triton")
    problem = Attention(2, 4, 3, 500, 32, kv_heads=2)
    pool = FMHA.pool(device, problem.variant)
    kernel = next(k for k in pool if k.traits["split_blocks"] and k.supports(problem))
    recipe = launcher.recipe(kernel, device)
    binary = build_one(recipe, device)
    sizes = declared_sizes(binary)
    assert instruction_mix(binary, device)["matrix"] > 0 and "waves_per_eu" in recipe.options
    assert packed_sizes(binary) == sizes
    seen = as_the_kernel_sees(launcher, kernel, problem, binary, device, sizes)
    by_name = dict(zip([*recipe.signature, "scratch", "profile"], seen, strict=True))
    assert [by_name[name] for name in "qkvo"] == BUFFERS.of(*"qkvo")
    assert [by_name[name] for name in ("batch", "heads", "seqlen_q", "seqlen_k", "group")] == [
        2,
        4,
        3,
        500,
        2,
    ]


def assembly(kernel, device):
    return LAUNCHER.recipe(kernel, device).compile_with_triton(device).asm["amdgcn"]


@pytest.mark.parametrize(
    ("arch", "dtype", "opcode"),
    [
        ("gfx942", "fp8", "v_mfma_f32_16x16x32_fp8_fp8"),
        ("gfx942", "bf8", "v_mfma_f32_16x16x32_bf8_bf8"),
        ("gfx950", "fp8", "v_mfma_f32_16x16x128_f8f6f4"),
        ("gfx1201", "fp8", "v_wmma_f32_16x16x16_fp8_fp8"),
    ],
)
def test_eight_bit_floats_reach_the_matrix_units_unconverted(arch, dtype, opcode):
    """In the format that a chip lacks, Triton would quietly multiply in fp16."""
    device = preset_for_arch(arch)
    assert opcode in assembly(first(device, dtype), device)


def test_each_option_reaches_the_compiler():
    """Triton ignores an option that it does not know."""
    stem = "triton_gemm_fp16_rcr_ptr_32x32x32_w1_s2_sk1_al1x8x8"
    plain, wide, packed, capped = (
        assembly(parse_name(f"{stem}_{suffix}"), preset_for_arch("gfx942"))
        for suffix in ("mi16_kp1_we0", "mi32_kp1_we0", "mi16_kp2_we0", "mi16_kp1_we2")
    )
    assert "v_mfma_f32_16x16" in plain and "v_mfma_f32_32x32" in wide
    assert "ds_read_b128" in packed and packed != plain
    assert "; Occupancy: 2" in capped and "; Occupancy: 2" not in plain


def test_opcodes_of_both_families_are_sorted_and_padding_is_left_out():
    opcodes = (
        "v_mfma_f32_32x32x8_f16 v_wmma_f32_16x16x16_f16 global_load_dwordx4 global_store_b64 "
        "buffer_load_b128 buffer_store_short buffer_wbl2 ds_read2_b64 ds_load_b128 ds_write_b16 "
        "ds_store_b32 v_perm_b32 ds_bpermute_b32 s_load_dword s_endpgm s_code_end s_code_end"
    )
    assert list(count_kinds(opcodes.split()).values()) == [2, 1, 1, 1, 1, 2, 2, 2, 15]


@pytest.mark.parametrize(("arch", "heading"), [("gfx942", "VGPRs  SGPRs  spills"), ("sm_90", "registers")])
def test_build_reports_resources_and_instructions(arch, heading):
    arguments = ["build", "--arch", arch, "--max-kernels", 1, "--jobs", 1]
    status, out, _ = command([*arguments, "--json"])
    (entry,) = json.loads(out)
    assert (status, entry["status"]) == (0, "ok")
    assert min(entry["registers"], entry["shared_bytes"], entry["instructions"]["matrix"]) > 0
    header, row = command(arguments)[1].splitlines()
    assert heading in header and row.split()[:2] == [entry["kernel"], str(entry["registers"])]


def test_build_shows_the_compilers_message_and_exits_1(monkeypatch):
    broken = parse_name("triton_gemm_fp16_rcr_ptr_24x16x64_w2_s2_sk1_al1x8x8_mi16_kp1_we0")
    monkeypatch.setattr(type(GEMM), "pool", lambda *_: [broken])
    status, out, err = command(["build", "--arch", "gfx942", "--jobs", 1])
    assert status == 1 and "Built 0 of 1" in err
    assert out.split()[:2] == [broken.name, "build_failed"] and "power of 2" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--arch gfx9000", "choose from gfx1151"),
        ("--arch gfx90a --dtype fp8", "there are some in fp16, bf16)"),
        ("--arch gfx942 --device h100", "not both"),
        ("--device cpu", "--arch gfx942"),
    ],
)
def test_build_refuses_in_one_line(arguments, message):
    status, out, err = command(["build", *arguments.split()])
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err
