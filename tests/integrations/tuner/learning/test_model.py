import numpy as np
import pytest

from tilepick.integrations.tuner.learning.gaussian import whitener
from tilepick.integrations.tuner.learning.history import Point, Record
from tilepick.integrations.tuner.learning.model import Model
from tilepick.integrations.tuner.learning.settings import Settings
from tilepick.integrations.tuner.learning.sizes import Sizes
from tilepick.integrations.tuner.learning.tiling import Cut, Role, named_tiling

SETTINGS = {f"{x}/{w}": {"BT": x, "num_warps": w} for x in (16, 32, 64) for w in (2, 4, 8)}


def test_the_quick_mean_is_that_of_the_full_belief():
    rng = np.random.default_rng(0)
    records = [
        Record(Point("ab"[x % 2], {"T": 100 * x}), {n: rng.uniform(1, 2) for n in SETTINGS}, x == 3, x)
        for x in range(1, 7)
    ]
    model = Model(records[:4], Settings(SETTINGS), Sizes(records[:4]), 8)
    point, names = Point("a", {"T": 550}), list(SETTINGS)[::-1]
    before = model.belief(point, names)[1].trace()
    model.add(records[4:])
    mean, covariance = model.belief(point, names)
    assert model.losses(point, names) == pytest.approx(mean, abs=1e-4) and covariance.trace() < before


def test_a_whitener_made_in_halves_whitens():
    root = np.random.default_rng(0).normal(size=(201, 300))
    whitening = whitener(root @ root.T)
    assert whitening @ root @ root.T @ whitening.T == pytest.approx(np.eye(201), abs=1e-9)


@pytest.mark.parametrize(
    ("setting", "sizes", "cut"),
    [
        ("BLOCK_SIZE_M", ["N", "M", "stride_m"], Cut(Role.GRID, {"M": 1})),
        ("BK", ["K", "k.numel"], Cut(Role.LOOP, {"K": 1})),
        ("BK", ["k.numel"], Cut(Role.LOOP, {})),
        ("blockRows", ["n_rows"], Cut(Role.GRID, {"n_rows": 1})),
        ("BLOCK", ["n"], Cut(Role.GRID, {})),
        ("unroll", ["n"], Cut(Role.NONE, {})),
        ("GROUP_SIZE_M", ["M"], None),
    ],
)
def test_names_give_the_first_tiling(setting, sizes, cut):
    settings = Settings({"a": {setting: 16}, "b": {setting: 64}, "without it": {}})
    assert named_tiling(settings, sizes).get(setting) == cut


def test_a_seed_has_no_weight_and_a_length_shares_its_own_with_its_strides():
    rng = np.random.default_rng(0)
    points = [
        Point("", {"m": m, "n": n, "row": 2 * n, "c.numel": m * n, "seed": seed})
        for m, n, seed in (2 ** rng.uniform(4, 14, (24, 3))).astype(int).tolist()
    ]
    sizes = Sizes([Record(p, {"a": p.sizes["c.numel"] / 100}) for p in points])
    weights = dict(zip(sizes.names, sizes.weights, strict=True))
    assert weights["seed"] == 0 < weights["n"] == weights["row"] <= 0.5 < weights["m"]
    assert sizes.basis == ["m", "n"]
