"""Seeded tables with a hidden limit: no kernel that a model may name is ever allowed beyond it."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

import tilepick
from tilepick import NoKernelError, Op
from tilepick.devices.presets import PRESETS
from tilepick.models.dataset import Dataset, Row
from tilepick.models.training.fit import Settings
from tilepick.models.training.save import save_model
from tilepick.models.training.train import train, trusted_parts
from tilepick.ops.gemm import OP as GEMM

DEVICE = PRESETS["h100"]
CHOICES = {"BLOCK": [32, 64, 128, 256, 512, 1024], "ROWS": [1, 2, 4], "LOOP": [False, True]}
NORM = Op("norm", ["rows", "width"], variants=["dtype"], config=list(CHOICES))
KERNELS = [NORM.kernel(dict(zip(CHOICES, x, strict=True))) for x in itertools.product(*CHOICES.values())]
LIMITS = {
    "at most": lambda rows, width, block, many, loop: width <= block,
    "at least": lambda rows, width, block, many, loop: width >= block,
    "multiple": lambda rows, width, block, many, loop: width % block == 0,
    "other size": lambda rows, width, block, many, loop: rows % many == 0,
    "product of settings": lambda rows, width, block, many, loop: width <= block * many,
    "product of sizes": lambda rows, width, block, many, loop: rows * width <= block,
    "unless it loops": lambda rows, width, block, many, loop: loop or width <= block,
    "over half": lambda rows, width, block, many, loop: 2 * width > block,
}


def next_power_of_two(rows, width, block, many, loop):
    return block // 2 < width <= block


def drawn(rng, count):
    """Half of the widths are round."""
    sizes = [(int(2 ** rng.uniform(0, 5)), int(2 ** rng.uniform(4.1, 10))) for _ in range(count)]
    return [(rows, width if rng.random() < 0.5 else 32 * -(-width // 32)) for rows, width in sizes]


def row(sizes, kernel, dtype="fp16", works=True, faulty=False):
    """Small blocks are quick, so a model is tempted across `width <= BLOCK`."""
    block, many, _ = kernel.traits.values()
    time_us = 2 + block / 100 + -(-sizes[0] // many) / 10 + many / 5
    return Row(NORM.make(sizes, (dtype,)), kernel, time_us if works else np.nan, faulty)


def table(rng, holds, failures):
    """A part of the valid pairs in each dtype, and some failures in the first alone."""
    rows, beyond, share = [], [], rng.choice([0.4, 1])
    for dtype in ("fp16", "bf16"):
        for sizes, kernel in itertools.product(set(drawn(rng, 40)), KERNELS):
            if not holds(*sizes, *kernel.traits.values()):
                beyond += [(sizes, kernel)] * (dtype == "fp16")
            elif rng.random() < share:
                rows.append(row(sizes, kernel, dtype))
    ran = {x.kernel for x in rows if x.problem.dtype == "fp16"}
    beyond, faulty = [pair for pair in beyond if pair[1] in ran], rng.random() < 0.5
    return rows + [
        row(*x, works=False, faulty=faulty) for x in rng.sample(beyond, min(failures, len(beyond)))
    ]


def winners(rows):
    best = {x.problem: x for x in sorted(rows, key=lambda x: -x.time_us)}
    data = Dataset.from_rows(NORM, DEVICE, list(best.values()))
    return replace(data, winners_alone=frozenset(data.problems))


def assert_within(data, holds, rng):
    allowed = 0
    for variant, part in trusted_parts(data).items():
        for sizes in drawn(rng, 60):
            problem = NORM.make(sizes, variant)
            able = [kernel for kernel in part.kernels if kernel.supports(problem)]
            assert [(problem, k.name) for k in able if not holds(*sizes, *k.traits.values())] == []
            allowed += bool(able)
    assert allowed >= 20


@pytest.mark.parametrize("failures", [1, 3, 1000])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("limit", LIMITS)
def test_no_kernel_is_allowed_beyond_a_limit_that_the_data_obeys_and_a_failure_shows(limit, seed, failures):
    rng = random.Random(f"{limit} {seed} {failures}")
    data = Dataset.from_rows(NORM, DEVICE, table(rng, LIMITS[limit], failures))
    assert_within(data, LIMITS[limit], rng)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("holds", [LIMITS["at most"], LIMITS["product of settings"], next_power_of_two])
def test_nor_beyond_one_that_every_winner_obeys(holds, seed):
    rng = random.Random(seed)
    assert_within(winners(table(rng, holds, 0)), holds, rng)


@pytest.mark.parametrize("kind", ["winners", "one failure"])
def test_picks_keep_to_the_limit_and_cover_the_range(tmp_path, kind):
    rng, holds = random.Random(0), LIMITS["at most"]
    rows = table(rng, holds, kind == "one failure")
    data = winners(rows) if kind == "winners" else Dataset.from_rows(NORM, DEVICE, rows)
    save_model(train(data, Settings()), tmp_path / "model", {})
    where = {"model": tmp_path / "model", "device": DEVICE}
    for dtype, width in itertools.product(["fp16", "bf16"], range(20, 1000, 7)):
        assert tilepick.select("norm", rows=8, width=width, dtype=dtype, **where).config["BLOCK"] >= width
    with pytest.raises(NoKernelError):
        tilepick.select("norm", rows=8, width=1025, dtype="bf16", **where)


def test_the_widths_between_two_winning_blocks_go_to_the_larger():
    blocks = {k.traits["BLOCK"]: k for k in KERNELS}
    pairs = itertools.product([1, 2, 3], [(50, 64), (60, 64), (900, 1024), (1001, 1024)])
    (part,) = trusted_parts(winners([row((n, w), blocks[block]) for n, (w, block) in pairs])).values()
    problem = NORM.make((2, 70), ("fp16",))
    assert [k.traits["BLOCK"] for k in part.kernels if k.supports(problem)] == [1024]


@pytest.mark.parametrize("widest", [30, 1000])
@pytest.mark.parametrize("shared", [True, False])
def test_another_dtype_takes_a_limit_unless_its_own_rows_break_it(shared, widest):
    def works(width, kernel):
        return width <= kernel.traits["BLOCK"] if shared else width < 100 or kernel != KERNELS[0]

    pairs = list(itertools.product([1, 5], [20, 30, 130, 300, 1000], KERNELS))
    rows = [row((n, width), kernel, works=works(width, kernel)) for n, width, kernel in pairs]
    rows += [row((n, width), kernel, "bf16") for n, width, kernel in pairs if width <= widest]
    first = trusted_parts(Dataset.from_rows(NORM, DEVICE, rows))["bf16",].kernels[0]
    assert first.supports(NORM.make((1, 500), ("bf16",))) == (widest == 1000)


@pytest.mark.parametrize(
    "holds", [lambda width, block: width * block <= 2**16, lambda width, block: width <= 4 * block]
)
def test_a_limit_with_a_constant_binds_kernels_that_never_failed(holds):
    rng, rows = random.Random(0), []
    for sizes, kernel in itertools.product(set(drawn(rng, 80)), KERNELS):
        works = holds(sizes[1], kernel.traits["BLOCK"])
        if works or not kernel.traits["LOOP"]:
            rows.append(row(sizes, kernel, works=works))
    assert_within(Dataset.from_rows(NORM, DEVICE, rows), lambda n, width, block, *_: holds(width, block), rng)


def test_a_table_of_gemms_shows_limits_too():
    kernels = [tilepick.Kernel(f"mine{tile}_{x}", {"tile_k": tile}) for tile in (32, 48) for x in "ab"]
    rows = [
        Row(tilepick.Gemm(m, 64, k), kernel, np.nan if k % kernel.traits["tile_k"] else 1.0)
        for m, k, kernel in itertools.product([8, 80], [96, 128, 144, 192], kernels)
        if k % 96 == 0 or kernel.name.endswith("a")
    ]
    (part,) = trusted_parts(Dataset.from_rows(GEMM, DEVICE, rows)).values()
    assert [k.name for k in part.kernels if k.supports(tilepick.Gemm(8, 64, 160))] == ["mine32_a", "mine32_b"]


@pytest.mark.parametrize(("names", "is_bound"), [(("same", "same"), True), (("one", "other"), False)])
def test_a_size_on_which_every_kernel_failed_binds_only_the_same_code(names, is_bound):
    rows = [
        row((1, width), replace(kernel, name=f"{name},{kernel.name}"), dtype, works=width != 100)
        for name, dtype, widths in zip(names, ("fp16", "bf16"), ([100, 1024, 2048], [1024]), strict=True)
        for width, kernel in itertools.product(widths, KERNELS)
    ]
    kernels = trusted_parts(Dataset.from_rows(NORM, DEVICE, rows))["bf16",].kernels
    assert any(kernel.supports(NORM.make((1, 100), ("bf16",))) for kernel in kernels) != is_bound
