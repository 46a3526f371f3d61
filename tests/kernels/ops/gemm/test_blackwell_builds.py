"""Real sm_100 and sm_120 binaries, compiled with no GPU."""

import pytest

from support.attention import FMHA
from support.gemm import GEMM
from tilepick.devices.presets import PRESETS
from tilepick.kernels.harness.driver_runner import build_kernels
from tilepick.kernels.harness.launcher_lookup import launcher_for
from tilepick.kernels.toolchains.cubin import cuobjdump


@pytest.mark.parametrize(("device", "instruction"), [("b200", "UTCHMMA"), ("rtx5090", " HMMA")])
@pytest.mark.parametrize(
    ("op", "traits"), [(GEMM, {"persistent": True}), (FMHA, {"tile_d": 64})], ids=["gemm", "fmha"]
)
def test_the_largest_tma_tile_fits_and_uses_the_chips_matrix_instructions(device, instruction, op, traits):
    device, wanted = PRESETS[device], traits | {"pipeline": "tma", "tile_m": 128}
    pool = [k for k in op.pool(device, op.default_variant) if wanted.items() <= k.traits.items()]
    kernel = max(pool, key=lambda k: (k.traits["tile_n"], k.traits["num_stages"]))
    ((build, binary),) = build_kernels(launcher_for(op, "triton"), device, [kernel], jobs=1)
    assert (build.status, build.reason) == ("ok", None)
    sass = cuobjdump(binary.image, "--dump-sass")
    assert instruction in sass and "HGMMA" not in sass


@pytest.mark.parametrize("device", ["b200", "rtx5090"])
def test_hoppers_own_kernels_are_left_out(device):
    assert {kernel.traits["family"] for kernel in GEMM.pool(PRESETS[device], ("bf16", "rcr"))} == {"triton"}
