"""Real binaries of the CUDA decode kernel, compiled with no GPU."""

import re

import pytest

from support.attention import FMHA, of_family
from support.marks import slow
from support.packing import BUFFERS, as_the_kernel_sees, declared_sizes, packed_sizes
from tilepick import Attention
from tilepick.devices.presets import PRESETS
from tilepick.features.names import parse_name
from tilepick.kernels.harness.driver_runner import build_kernels
from tilepick.kernels.harness.launcher import SCRATCH_BYTES
from tilepick.kernels.ops.fmha.cuda_sm90.decode_launcher import LAUNCHER
from tilepick.kernels.ops.fmha.operands import dense_strides
from tilepick.kernels.toolchains.cache import build_one
from tilepick.kernels.toolchains.cubin import cuobjdump

H100 = PRESETS["h100"]
POOL = of_family("decode", FMHA.pool(H100, ("bf16", "none", "bshd")))
USUAL = parse_name("decode_fmha_bf16_16x64_d128x128_w4_s3_sb132")


@pytest.mark.parametrize("ranges", [False, True])
def test_it_waits_for_the_previous_kernel_before_it_touches_memory(ranges):
    binary = build_one(LAUNCHER.recipe(USUAL, H100, ranges), H100)
    start, rest = cuobjdump(binary.image, "--dump-sass").split("ACQBULK")
    assert binary.overlaps and binary.resources["spills"] == 0
    assert not re.search(r"\b(LDG|STG|ATOMG)", start) and "LDGSTS" in rest


@pytest.mark.parametrize(
    ("kernel", "ranges"),
    [
        (kernel, ranges) if (kernel.traits["tile_d"], ranges) == (256, False) else slow(kernel, ranges)
        for kernel in POOL
        if not kernel.traits["split_blocks"]
        for ranges in (False, True)
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_no_copy_has_a_uniform_register_in_its_destination(kernel, ranges):
    """With a cache policy too, some releases of ptxas make an illegal instruction of that."""
    sass = cuobjdump(build_one(LAUNCHER.recipe(kernel, H100, ranges), H100).image, "--dump-sass")
    destinations = re.findall(r"LDGSTS\S* \[(.*?)\]", sass)
    assert destinations and not any("UR" in destination for destination in destinations)


def test_arguments_are_packed_as_the_cubin_declares_them():
    """3 queries of 7 heads make two tiles, for each of 6 K/V heads, and the keys have 8 steps to split."""
    binary = build_one(LAUNCHER.recipe(USUAL, H100), H100)
    problem = Attention(3, 14, 3, 500, 128, 2, 104, "bf16", "causal")
    sizes = declared_sizes(binary)
    assert packed_sizes(binary) == sizes
    seen = as_the_kernel_sees(LAUNCHER, USUAL, problem, binary, H100, sizes)
    assert [divisor % 2**32 for divisor in seen[:5]] == [12, 2, 2, 7, 8]
    assert seen[5:14] == [3, 500, 128, 104, 497, *BUFFERS.of(*"qkvo")]
    assert LAUNCHER.workspace(USUAL, problem) == (12 * 8 * 16 * (128 + 8) * 4, 12 * 4)


@pytest.mark.parametrize("head_dim", range(8, 257, 8))
def test_every_aligned_head_size_has_kernels_that_fit_and_split(head_dim):
    problem = Attention(1, 8, 1, 100_000, head_dim, 1, dtype="bf16")
    kernels = [kernel for kernel in POOL if kernel.supports(problem)]
    assert {bool(kernel.traits["split_blocks"]) for kernel in kernels} == {False, True}
    for kernel in kernels:
        assert parse_name(kernel.name) == kernel
        assert LAUNCHER.recipe(kernel, H100).defines["SHARED_BYTES"] <= H100.shared_bytes
        assert LAUNCHER.workspace(kernel, problem).scratch_bytes <= SCRATCH_BYTES


@pytest.mark.parametrize("row", [0, 1028, 2**22])
def test_strides_that_it_cannot_take_are_declined(row):
    problem = Attention(2, 8, 1, 512, 128, dtype="bf16")
    q, k, v, o = dense_strides(problem)
    assert LAUNCHER.accepts(USUAL, problem, [q, k._replace(row=1032), v, o])
    assert not LAUNCHER.accepts(USUAL, problem, [q, k._replace(row=row), v, o])


@pytest.mark.parametrize(
    ("ending", "why"),
    [
        ("16x64_d128x128_w4_s1_sb0", "two stages or more"),
        ("16x64_d72x72_w4_s3_sb0", "does not suit mma.sync"),
        ("32x64_d128x128_w4_s3_sb0", "16 rows"),
        ("16x72_d128x128_w4_s3_sb0", "16, 32 or 64"),
    ],
)
def test_a_configuration_that_could_go_wrong_does_not_build(ending, why):
    [(build, _)] = build_kernels(LAUNCHER, H100, [parse_name(f"decode_fmha_bf16_{ending}")], jobs=1)
    assert build.status == "build_failed" and why in build.reason
