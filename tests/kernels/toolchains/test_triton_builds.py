"""Real sm_90 binaries, compiled with no GPU, and the cache that keeps them."""

from dataclasses import replace

import pytest

from support.gemm import GEMM
from support.packing import (
    BUFFERS,
    as_the_kernel_sees,
    declared_sizes,
    gemm_arguments_after_the_tensors,
    packed_sizes,
)
from tilepick import Gemm
from tilepick.devices.presets import PRESETS
from tilepick.features.names import parse_name
from tilepick.home import home
from tilepick.kernels.harness.driver_runner import build_kernels
from tilepick.kernels.harness.launcher_lookup import launcher_for
from tilepick.kernels.toolchains import triton as toolchain
from tilepick.kernels.toolchains.cache import build_all, build_one
from tilepick.kernels.toolchains.inspect import instruction_mix
from tilepick.kernels.toolchains.triton import TritonRecipe

H100 = PRESETS["h100"]
LAUNCHER = launcher_for(GEMM, "triton")
SMALL = "ptr_16x16x64_w2_s3_sk1_al1x8x8"
KINDS = [
    SMALL,
    "ptr_16x32x128_w2_s6_sk2_al1x8x8",
    "ptr_16x16x32_w4_s2_sk1_al1x1x1_persistent_i64",
    "tma_16x64x128_w4_s5_sk1_al1x8x8_swap",
    "tma_64x64x64_w4_s4_sk1_al1x8x8_persistent",
]


def named(ending):
    return parse_name(f"triton_gemm_fp16_rcr_{ending}")


@pytest.mark.parametrize("ending", KINDS)
def test_arguments_are_packed_as_the_cubin_declares_them(ending):
    kernel, problem = named(ending), Gemm(24, 40, 520, 3)
    binary = build_one(LAUNCHER.recipe(kernel, H100), H100)
    sizes = declared_sizes(binary)
    assert packed_sizes(binary) == sizes
    a, b, c = ([address] for address in BUFFERS.of(*"abc"))
    if kernel.traits["pipeline"] == "tma":
        a += [3, 24, 520, 24 * 520, 520, 1]
        b += [3, 40, 520, 40 * 520, 520, 1]
        c += [3, 24, 40, 24 * 40, 40, 1] if kernel.traits["persistent"] else []
    seen = as_the_kernel_sees(LAUNCHER, kernel, problem, binary, H100, sizes)
    assert seen == [*a, *b, *c, *gemm_arguments_after_the_tensors(problem)]


@pytest.mark.parametrize(
    ("device", "ending"),
    [
        ("h100", "tma_64x64x64_w4_s4_sk1_al1x8x8_persistent_swiglu"),
        ("h100", f"{SMALL}_gelu_tanh"),
        ("mi300x", "ptr_16x32x128_w2_s2_sk2_al1x8x8_swiglu_mi16_kp2_we0"),
        ("mi300x", f"{SMALL}_gelu_mi16_kp2_we0"),
    ],
)
def test_activations_build_without_spills(device, ending):
    binary = build_one(LAUNCHER.recipe(named(ending), PRESETS[device]), PRESETS[device])
    assert binary.resources["spills"] == 0


def test_instructions_are_counted_on_demand_and_not_stored():
    binary = build_one(LAUNCHER.recipe(named(SMALL), H100), H100)
    mix = instruction_mix(binary, H100)
    assert set(binary.resources) == {"registers", "spills", "shared_bytes"}
    assert min(mix[kind] for kind in ("matrix", "global_loads", "global_stores", "shared_loads")) > 0
    assert mix.pop("total") > sum(mix.values())


def test_failures_are_recorded_with_their_reason_and_spare_the_others():
    kernels = [
        named("ptr_24x16x64_w2_s3_sk1_al1x8x8"),
        named("ptr_16x16x512_w4_s9_sk1_al1x8x8"),
        named(SMALL),
    ]
    (broken, _), (large, binary), (good, _) = build_kernels(LAUNCHER, H100, kernels, jobs=1)
    assert broken.status == "build_failed" and "power of 2" in broken.reason
    assert large.status == "unsupported" and binary is None
    assert f"{large.resources['shared_bytes']} bytes of shared memory, of {H100.shared_bytes}" in large.reason
    assert (good.status, good.reason) == ("ok", None)


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """In an empty cache, counts the compilations that a build takes."""
    recipe, calls = LAUNCHER.recipe(named(SMALL), H100), []
    binary = build_one(recipe, H100)
    monkeypatch.setenv("TILEPICK_HOME", str(tmp_path))
    monkeypatch.setattr(TritonRecipe, "compile", lambda *given: calls.append(given) or binary)

    def count(device=H100, **changes):
        calls.clear()
        assert build_all([replace(recipe, **changes)], device, jobs=1) == [binary]
        return len(calls)

    assert count() == 1
    return count


def test_the_cache_serves_every_card_of_an_architecture(compiles):
    assert [compiles(), compiles(PRESETS["h200"])] == [0, 0]


def test_the_cache_is_keyed_on_all_that_changes_a_binary(compiles, monkeypatch):
    assert [compiles(PRESETS["a100"]), compiles(PRESETS["mi300x"])] == [1, 1]
    for field in ("signature", "constants", "multiples", "options"):
        assert compiles(**{field: {}}) == 1, field
    monkeypatch.setattr(toolchain, "installed_triton", lambda: "triton 99")
    assert compiles() == 1
    monkeypatch.setattr(toolchain, "module_version", lambda _: "edited")
    assert [compiles(), compiles()] == [1, 0]


def test_a_damaged_entry_is_built_again(compiles):
    (entry,) = (home() / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert [compiles(), compiles()] == [1, 0]


def test_a_source_version_follows_the_code_and_not_its_comments(tmp_path, monkeypatch):
    sources = {"first": "x = 1", "commented": '"""Why."""\nx  =  1  # how', "edited": "x = 2"}
    for name, text in sources.items():
        (tmp_path / f"kernel_{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    first, commented, edited = (TritonRecipe(f"kernel_{name}", "f", {}).source_version() for name in sources)
    assert first == commented != edited
