"""What aiter's source asks of a problem before a kernel may run it.

A launcher's rules must hold at every M that a row serves. A tuner's only say where it would have tried the
kernel. Where aiter pads a size and leaves the rest to Composable Kernel, the kernel's wins set the limit.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from tilepick.features.matrix import Array
from tilepick.formula import Formula, Number, cdiv, larger, smaller
from tilepick.kernel import Kernel, Rule

LAUNCHER, TUNER, UNSEEN = "aiter's launcher", "aiter's tuner", "it was seen to run only such problems"
_M, _N, _K = map(Formula, "mnk")
# Solutions that are called by a number, which says nothing of the problems that they take.
SOLUTION_LIBRARIES = ("hipblaslt", "rocblas")
_MOST_LAYERS = 100
_FOUR_GIB = 2**32 - 1
_VECTOR, _SCALE_BLOCK, _FP4_BLOCK = 16, 128, 256
# Composable Kernel refuses a loop with no more steps than its pipeline prefetches.
_PREFETCHED = {"v1": 0, "v2": 8, "v3": 2}
_USUAL_PREFETCH = 3


class _Facts(NamedTuple):
    name: str
    tile_m: int
    tile_n: int
    tile_k: int
    splits: int
    units: int
    won: Array  # the m, n and k of its wins, a row each

    @property
    def tiles(self) -> Number:
        return cdiv(_M, self.tile_m) * cdiv(_N, self.tile_n)


Tests = Iterator[tuple[Number, str]]


def stated_rules(kernel: Kernel, won: Array, units: int, is_bf16: bool) -> list[Rule] | None:
    """Return a kernel's rules on a card with so many CUs, or None if its kind is not known here."""
    traits = kernel.traits
    tile_m, tile_n, tile_k = (traits.get(f"tile_{size}", 0) for size in "mnk")
    name = kernel.name.partition(",")[0]
    facts = _Facts(name, tile_m, tile_n, tile_k, traits.get("split_k", 1), units, won)
    library, tests = traits.get("libtype"), None
    if library in SOLUTION_LIBRARIES:
        tests = _on_its_layers(facts)
    elif library in ("torch", "triton"):
        tests = _any_tiling(is_bf16)
    elif library == "skinny":
        tests = _skinny(facts)
    elif facts.tile_m and library in ("ck", "cktile"):
        tests = _composable(facts, _PREFETCHED.get(traits.get("pipeline", ""), _USUAL_PREFETCH))
    elif facts.tile_m:
        tests = next((kind(facts) for mark, kind in _KINDS.items() if re.match(mark, facts.name)), None)
    return None if tests is None else [Rule(str(test), why) for test, why in tests]


def _divides(size: Number, step: Number) -> Number:
    return size % step < 1


def _aligned_as_seen(facts: _Facts, size: str, coarsest: int) -> tuple[Number, str]:
    return _divides(Formula(size), math.gcd(coarsest, *facts.won[:, "mnk".index(size)].tolist())), UNSEEN


def _on_its_layers(facts: _Facts) -> Tests:
    layers = sorted({(n, k) for _, n, k in facts.won.tolist()})[:_MOST_LAYERS]
    yield sum((n <= _N) * (n >= _N) * (k <= _K) * (k >= _K) for n, k in layers) > 0, UNSEEN


def _any_tiling(is_bf16: bool) -> Tests:
    if not is_bf16:
        yield _divides(_N, _VECTOR), LAUNCHER
        yield _divides(_K, _SCALE_BLOCK), UNSEEN


def _skinny(facts: _Facts) -> Tests:
    yield _divides(_K, 8), LAUNCHER
    yield _M <= 16, LAUNCHER
    yield facts.units * (1 + (_M < 2)) >= _N, LAUNCHER
    yield 256 + (_M <= 8) * 4864 + (_M <= 4) * 4096 >= _K, LAUNCHER


def _composable(facts: _Facts, prefetched: int) -> Tests:
    # An fp4 kernel's name gives its tile in bytes, and it has no padded form.
    tile_k = facts.tile_k * (2 if facts.name.startswith("a4w4") else 1)
    step, ks = tile_k * facts.splits, facts.won[:, 2]
    is_padded_n, is_padded_k = (facts.won[:, 1] % facts.tile_n).any(), (ks % step).any()
    yield _aligned_as_seen(facts, "n", _VECTOR if is_padded_n else facts.tile_n)
    if facts.splits > 1 or not is_padded_k:
        yield _divides(_K, step), UNSEEN
    else:
        yield _aligned_as_seen(facts, "k", _SCALE_BLOCK if "blockscale" in facts.name else _VECTOR)
    yield cdiv(_K, step) >= min(prefetched + 1, int(cdiv(ks, step).min())), LAUNCHER


def _assembly_8_bit(facts: _Facts) -> Tests:
    yield _divides(_N, facts.tile_n), LAUNCHER
    yield _divides(_K, _SCALE_BLOCK), LAUNCHER
    # Each split takes whole blocks of 128, and none may be left empty.
    each = cdiv(cdiv(_K, facts.splits), _SCALE_BLOCK) * _SCALE_BLOCK
    yield each * (facts.splits - 1) < _K, LAUNCHER
    yield each >= min(4 * _SCALE_BLOCK, int(cdiv(facts.won[:, 2], facts.splits).min())), UNSEEN


def _assembly_fp4(facts: _Facts) -> Tests:
    yield _aligned_as_seen(facts, "k", _FP4_BLOCK)
    yield _divides(_K, facts.splits), LAUNCHER
    yield min(2 * _FP4_BLOCK, int(facts.won[:, 2].min())) <= _K, UNSEEN
    if (facts.tile_m, facts.tile_n) == (128, 512):
        yield _divides(_N, facts.tile_n), LAUNCHER
    yield _aligned_as_seen(facts, "n", _VECTOR)


def _assembly_bf16(facts: _Facts) -> Tests:
    yield _divides(_N, facts.tile_n), LAUNCHER
    yield _divides(_K, 64), LAUNCHER
    yield 64 * facts.splits <= _K, LAUNCHER
    if facts.splits > 1:
        yield facts.tiles <= 1024, LAUNCHER


def _flydsl_bf16(facts: _Facts) -> Tests:
    stages = int(found[1]) if (found := re.match(r"flydsl_gemm(\d+)", facts.name)) else 2
    step = facts.tile_k * facts.splits
    yield _divides(_N, facts.tile_n), LAUNCHER
    yield _divides(_K, step), LAUNCHER
    yield stages * step <= _K, LAUNCHER
    if not re.search(
        r"gemm2_\w+_t256x256x64_split_k1_block_m_warp2_block_n_warp4_block_k_warp1_", facts.name
    ):
        yield smaller(_M, smaller(_N, _K)) < 4096, LAUNCHER
    if facts.splits > 1:
        yield facts.tiles <= 256, LAUNCHER
        yield facts.tiles <= 128, TUNER
    yield larger(_M, 16) >= min(facts.tile_m, max(16, int(facts.won[:, 0].min()))), TUNER


def _flydsl_preshuffled(facts: _Facts) -> Tests:
    yield _divides(_N, facts.tile_n), LAUNCHER
    yield _divides(_K, facts.tile_k), LAUNCHER
    step = 16 + (_M > 256) * 16 + (_M > 1024) * 32 + (_M > 4096) * 64
    yield _divides(cdiv(_M, step) * step, facts.tile_m), TUNER
    yield facts.tiles >= larger(4, smaller(16, _N // 64)), TUNER
    if facts.tile_m < 64:
        yield (8192 if facts.tile_m >= 32 else 4096 if facts.tile_n > 128 else 2048) > _M, TUNER


def _flydsl_8_wave(facts: _Facts) -> Tests:
    yield _divides(_N, _VECTOR), LAUNCHER
    yield _divides(_K, _SCALE_BLOCK), LAUNCHER
    yield _K >= 2 * _SCALE_BLOCK, LAUNCHER
    yield larger(2 * _M * _N, larger(_M, _N) * _K) < 2**31, LAUNCHER


def _opus_blockscale(facts: _Facts) -> Tests:
    yield _divides(_N, facts.tile_n), LAUNCHER
    yield _divides(_K, facts.tile_k), LAUNCHER
    if "nooob" in facts.name:
        yield _divides(_M, facts.tile_m), LAUNCHER


def _opus_bf16(facts: _Facts) -> Tests:
    name, loops = facts.name, cdiv(_K, facts.tile_k)
    yield _divides(_K, facts.tile_k), UNSEEN
    yield _divides(_N, _VECTOR), LAUNCHER
    yield loops >= 2, LAUNCHER
    if "4g_safe" not in name or "persistent" in name:
        yield larger(4 * _M * _N, 2 * larger(_M, _N) * _K) <= _FOUR_GIB, LAUNCHER
    if "nooob" in name or "mono_tile" in name:
        yield _divides(_M, facts.tile_m), LAUNCHER
    if "nooob" in name or "mono_tile" in name or "bf16ws" in name:
        yield _divides(_N, facts.tile_n), LAUNCHER
    if "bf16ws" in name:
        yield (_N >= 64) * _divides(2048, _N), LAUNCHER
    if found := re.search(r"wkc(?:_accum)?_(\d+)x[\dx]+_(\d+)x(\d+)_", name):
        threads, waves_m, waves_n = map(int, found.groups())
        yield _divides(_K, facts.tile_k * max(1, threads // 64 // (waves_m * waves_n))), LAUNCHER
    elif "splitk" in name or "flatmm" in name:
        yield from _opus_splits(facts, loops)
    elif "mono_tile" not in name:
        yield _divides(loops, 2), LAUNCHER
    if "persistent" in name:
        # The rows of tiles must be enough to give each of 256 CUs a run of its own.
        yield cdiv(_M, facts.tile_m) >= cdiv(256, cdiv(_N, facts.tile_n)), LAUNCHER


def _opus_splits(facts: _Facts, loops: Number) -> Tests:
    padded_outputs = facts.tiles * facts.tile_m * facts.tile_n
    yield 4 * facts.splits * padded_outputs <= _FOUR_GIB, LAUNCHER
    # Each split must fill a pipeline as deep as 160 KB of LDS allows.
    blocks_a_unit = 2 if "wgpcu2" in facts.name else 1
    depth = 160 * 1024 // blocks_a_unit // (2 * (facts.tile_m + facts.tile_n) * facts.tile_k)
    fewest_seen = int(cdiv(facts.won[:, 2], facts.tile_k).min())
    yield loops >= min(max(2, depth) * facts.splits, fewest_seen), LAUNCHER
    if re.search("splitk_(p1|quad)", facts.name):
        each = cdiv(loops, facts.splits)
        last = loops - (facts.splits - 1) * each
        yield (last >= 2) * _divides(each, 2) * _divides(larger(last, 0), 2), LAUNCHER


_KINDS = {
    r"_ZN5aiter\d+(fp8|I8)gemm_\w+_\d+x\d+E$": _assembly_8_bit,
    r"_ZN5aiter\d+f4gemm_\w+_\d+x\d+E$": _assembly_fp4,
    r"_ZN5aiter\d+bf16gemm_(?!\w*_m\d+_n\d+)": _assembly_bf16,
    r"flydsl_gemm\d+_abf16_wbf16_(?!\w*small_m)": _flydsl_bf16,
    "flydsl_bpreshuflle_": _flydsl_preshuffled,
    "flydsl_bpreshuffle_8w_": _flydsl_8_wave,
    "opus_gemm_gfx942_a8w8_bs_": _opus_blockscale,
    r"opus_gemm_(gfx942_)?(\d|flatmm|persistent|mono_tile|p1|quad|wkc|splitk_)": _opus_bf16,
}
