"""Models of an op that gives no hints: what training finds out about its grid, and about its limits."""

import itertools
import random

import numpy as np
import pytest

import tilepick
from tilepick import InputError, NoKernelError, Op
from tilepick.devices.presets import PRESETS
from tilepick.models import load_ranker
from tilepick.models.dataset import Dataset, Row
from tilepick.models.training.derive import derive
from tilepick.models.training.fit import Settings
from tilepick.models.training.save import save_model
from tilepick.models.training.subset import best_subset
from tilepick.models.training.train import train
from tilepick.models.validity import screened
from tilepick.pipelines.train import TrainingOptions, train_model

DEVICE = PRESETS["h100"]
WRONG, REFUSED, ABSENT = "wrong", "refused", "absent"
POWERS = [2**power for power in range(6, 13)]


def table(op, problems, choices, outcome):
    kernels = [op.kernel(dict(zip(choices, x, strict=True))) for x in itertools.product(*choices.values())]
    rows = []
    for sizes, kernel in itertools.product(problems, kernels):
        if (time := outcome(*sizes, *kernel.traits.values())) != ABSENT:
            rows.append(Row(op.make(sizes, ()), kernel, np.nan if type(time) is str else time, time == WRONG))
    return Dataset.from_rows(op, DEVICE, rows)


def waves(height, width, depth, p, q, r):
    """P tiles the width and Q the height, and R hardly matters."""
    blocks = -(-width // p) * -(-height // q)
    return 2 + -(-blocks // DEVICE.compute_units) * depth * (p * q + 2000) * (1 + r / 100) / 1e5


def drawn(count, seed):
    rng = random.Random(seed)
    return [(*(int(2 ** rng.uniform(4, 12)) for _ in "hw"), rng.choice([32, 64])) for _ in range(count)]


TILES = {"P": [16, 64, 256], "Q": [8, 32, 128], "R": [1, 2]}
BLUR = Op("blur", ["height", "width", "depth"], config=list(TILES))


def test_the_grid_is_found_from_timings_alone():
    derived = derive({(): table(BLUR, drawn(40, 0), TILES, waves)}, 0)
    assert derived.settings == ["P", "Q", "R"]
    assert derived.blocks == "((height + (_1 - 1)) // _1) * ((width + (_0 - 1)) // _0)"
    assert derived.steps == "depth"


@pytest.mark.parametrize(
    "hints", [{}, {"blocks": "cdiv(width, P) * cdiv(height, Q)", "flops": "width * height"}]
)
def test_picks_on_unseen_problems_are_near_the_best(tmp_path, hints):
    op = Op("blur", BLUR.declaration.sizes, config=list(TILES), **hints)
    save_model(train(table(op, drawn(60, 0), TILES, waves), Settings()), tmp_path / "model", {})
    ranker, served, ranked = load_ranker(tmp_path / "model"), [], []
    for sizes in drawn(50, 1):
        problem = op.make(sizes, ())
        best = min(waves(*sizes, *config) for config in itertools.product(*TILES.values()))
        pick = tilepick.select("blur", **problem.as_dict(), model=tmp_path / "model", device=DEVICE)
        served.append(best / waves(*sizes, *pick.config.values()))
        ranked.append(best / waves(*sizes, *ranker.rank(problem)[0].kernel.traits.values()))
    assert np.mean(served) > 0.97 and np.mean(ranked) > 0.97


@pytest.mark.parametrize(
    ("widths", "works", "otherwise"),
    [
        ([100, 200, 300, 700, 1000], lambda width, block, loop: width <= block, WRONG),
        ([100, 200, 300, 700, 1000], lambda width, block, loop: width <= block, REFUSED),
        ([100, 200, 300, 700, 1000], lambda width, block, loop: width <= block, ABSENT),
        ([100, 200, 300, 700, 1000], lambda width, block, loop: loop or width <= block, WRONG),
        # Among powers of two, a multiple of the block looks like anything no smaller than it.
        (POWERS, lambda width, block, loop: width % block == 0, WRONG),
    ],
)
def test_a_limit_binds_kernels_and_sizes_that_never_showed_it(widths, works, otherwise):
    op = Op("norm", ["rows", "width"], config=["BLOCK", "LOOP"])
    problems, choices = itertools.product([1, 7, 90], widths), {"BLOCK": POWERS, "LOOP": [False, True]}
    data = screened(table(op, problems, choices, lambda rows, *rest: 1.0 if works(*rest) else otherwise))
    assert len(data.kernels) >= 12
    for kernel, width in itertools.product(data.kernels, [64, 127, 129, 1025, 3000, 4096, 5000, 8192]):
        assert kernel.supports(op.problem(rows=5, width=width)) == works(width, *kernel.traits.values())


def test_a_size_beyond_every_block_gets_no_kernel(tmp_path):
    op = Op("norm", ["rows", "width"], config=["BLOCK"])
    problems = itertools.product([1, 7, 90], [100, 300, 1000])
    data = table(
        op, problems, {"BLOCK": POWERS}, lambda rows, width, block: block if width <= block else WRONG
    )
    save_model(train(data, Settings()), tmp_path / "model", {})
    where = {"model": tmp_path / "model", "device": DEVICE, "rows": 3}
    assert tilepick.select("norm", width=3000, **where).config == {"BLOCK": 4096}
    with pytest.raises(NoKernelError, match="only where width <= BLOCK"):
        tilepick.select("norm", width=5000, **where)


def test_a_subset_keeps_the_limits_that_the_other_kernels_showed():
    op = Op("norm", ["rows", "width"], config=["BLOCK"])
    problems = itertools.product([1, 7, 90], [100, 300, 1000])
    data = table(
        op, problems, {"BLOCK": POWERS}, lambda rows, width, block: block if width <= block else WRONG
    )
    (kernel,) = screened(best_subset(data, 1)[0]).kernels
    assert [rule.test for rule in kernel.rules] == ["width <= 1024"]


def test_faults_confine_a_kernel_to_a_range_or_else_rule_it_out():
    def outcome(rows, name):
        return WRONG if (name, True) in (("overflows", rows > 60), ("races", rows % 30 == 3)) else 1.0

    op = Op("scan", ["rows"], config=["NAME"])
    problems = [(rows,) for rows in range(3, 100, 5)]
    data = screened(table(op, problems, {"NAME": ["sound", "overflows", "races"]}, outcome))
    found = {kernel.traits["NAME"]: [rule.test for rule in kernel.rules] for kernel in data.kernels}
    assert found == {"sound": [], "overflows": ["rows <= 58"]}


def test_a_block_too_large_to_build_sets_no_least_size():
    op = Op("norm", ["rows"], config=["BLOCK"])
    problems = [(rows,) for rows in range(301, 401, 5)]
    data = screened(
        table(op, problems, {"BLOCK": POWERS}, lambda rows, block: REFUSED if block > 256 else 1.0)
    )
    assert [kernel.rules for kernel in data.kernels] == [()] * 3


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("count", "scale"), [(7, 2**12), (16, 1), (5, 2**20)])
def test_an_op_that_is_also_keyed_on_strides_trains(tmp_path, count, scale):
    def with_strides(height, width, depth):
        strides = itertools.cycle([scale * height * width, scale * width * depth, scale * height * depth])
        return (height, width, depth, *itertools.islice(strides, count - 3))

    op = Op("blur", [*BLUR.declaration.sizes, *(f"stride{i}" for i in range(count - 3))], config=list(TILES))
    data = table(op, [with_strides(*p) for p in drawn(60, 0)], TILES, lambda *x: waves(*x[:3], *x[-3:]))
    save_model(train(data, Settings()), tmp_path / "model", {})
    served = []
    for sizes in drawn(50, 1):
        fields = op.make(with_strides(*sizes), ()).as_dict()
        pick = tilepick.select("blur", **fields, model=tmp_path / "model", device=DEVICE)
        best = min(waves(*sizes, *config) for config in itertools.product(*TILES.values()))
        served.append(best / waves(*sizes, *pick.config.values()))
    assert np.mean(served) > 0.95


def test_too_many_kernels_are_refused_before_any_training(tmp_path):
    data = table(Op("norm", ["rows"], config=["A"]), [(1,), (2,)], {"A": range(20_001)}, lambda *_: 1.0)
    with pytest.raises(InputError, match="20,001 kernels and 2 problems, and training takes up to 20,000"):
        train_model(data, tmp_path / "model", TrainingOptions(), False, True, pytest.fail)
