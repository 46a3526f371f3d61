"""The distilled tree, from its examples to the function that serves picks."""

import json
from dataclasses import replace

import numpy as np
import pytest

from support.gemm import GEMM
from tilepick.devices.presets import PRESETS
from tilepick.formula import cdiv
from tilepick.integrations.export.python_tree import python_source
from tilepick.kernel import Kernel, multiple_of
from tilepick.models.distill.costs import KernelWork, rounded
from tilepick.models.distill.distill import contenders
from tilepick.models.distill.split_formulas import gates
from tilepick.models.distill.student import Examples, Student, overall_weights
from tilepick.models.validity import evaluate_formula
from tilepick.selection.costs import Costs
from tilepick.selection.tree import Tree

NAMES, H100, VARIANT = GEMM.problem.size_fields, PRESETS["h100"], GEMM.default_variant
TILES = [(64, 64), (128, 128), (128, 192), (128, 256)]
TILED = [Kernel(str(t), {"tile_m": t[0], "tile_n": t[1], "shared_bytes": 200_000}) for t in TILES]


def random_sizes(count, seed, most=4000):
    sizes = np.random.default_rng(seed).integers(1, most, (count, 4))
    sizes[:, 3] = 1
    return sizes


def taught(formulas, sizes, times, kernels=None, gate_count=0, least=3, reach="1", nudged=()):
    kernels = kernels or [Kernel(str(index)) for index in range(times.shape[1])]
    work = KernelWork(GEMM, H100, VARIANT, kernels, sizes)
    inputs = np.array([evaluate_formula(GEMM, text, sizes) for text in formulas], np.float32).T
    examples = Examples(sizes, inputs, work.counts(sizes), np.log(times).astype(np.float32))
    student = Student(work, overall_weights(work, examples), examples, gate_count, least, nudged)
    return json.loads(json.dumps(student.to_json(formulas, reach, 0.85)))


def served(stored, device=H100):
    return Tree(NAMES, stored["formulas"], stored["parts"], Costs(stored["costs"], H100, device, "fp16"))


def wave_times(sizes, units):
    """Larger tiles do more in a step, so the best is the largest that fills its last wave."""
    m, n, k, _ = sizes.T
    steps = [cdiv(cdiv(m, a) * cdiv(n, b), units) * cdiv(k, 64) * (a * b + 1500) / 5e4 for a, b in TILES]
    return 2 + np.column_stack(steps)


def efficiency(tree, sizes, times):
    return times.min(axis=1) / times[np.arange(len(sizes)), [tree.best(*row) for row in sizes.tolist()]]


@pytest.fixture(scope="module")
def waves():
    sizes = random_sizes(3000, seed=0)
    return taught(["m * n"], sizes, wave_times(sizes, 132), TILED, least=200, reach="m <= 8000")


def test_costs_find_the_edges_of_waves_that_no_split_was_told_of(waves):
    others = random_sizes(2000, seed=1)
    assert efficiency(served(waves), others, wave_times(others, 132)).min() > 0.97


def test_costs_carry_over_to_a_card_with_fewer_units(waves):
    others, rates = random_sizes(2000, seed=1), {"fp16": H100.peak("fp16") * 114 / 132}
    times, card = wave_times(others, 114), replace(H100, compute_units=114, peak_tflops=rates)
    assert efficiency(served(waves, card), others, times).mean() > 0.995
    assert efficiency(served(waves), others, times).mean() < 0.97


def test_the_quick_pick_the_full_ranking_and_the_exported_source_agree(waves):
    tree, exported = served(waves), {}
    exec(python_source(tree), exported)
    for sizes in random_sizes(500, seed=2, most=12_000).tolist():
        ranking = list(tree.ranking(*sizes))
        assert list(exported["ranking"](*sizes)) == ranking
        assert set(ranking) == set(range(len(TILES)))
        assert ranking[0] == tree.best(*sizes) or sizes[0] > 8000


@pytest.mark.parametrize(("m", "expected"), [(8000, 0), (8001, 3)])
def test_far_from_its_lessons_a_leaf_gives_way_to_a_much_cheaper_kernel(waves, m, expected):
    tree = served(
        waves | {"parts": ["[[0]]"], "costs": waves["costs"] | {"weights": [[0, 0, 1, 0, 0, 0]] * 4}}
    )
    assert next(tree.ranking(m, 8192, 4096, 1)) == expected


@pytest.mark.parametrize(("gate_count", "listed"), [(0, {0, 1}), (1, {0})])
def test_a_leaf_lists_the_winners_of_its_visitors_unless_they_crossed_a_gate(gate_count, listed):
    sizes = random_sizes(2000, seed=0)
    m, _, k, _ = sizes.T
    sizes[:, 2] = k = np.where(m > 2000, 64 * k, 64)
    times = np.column_stack([2 + k / 64, 4 + k / 640])

    def short_ones_list(nudged):
        stored = taught(["m > 2000"], sizes, times, gate_count=gate_count, nudged=nudged)
        return set(served(stored).part(0)[2][0])

    assert short_ones_list(()) == {0}
    assert short_ones_list([(m[:, None] > 2400).astype(np.float32)]) == listed


@pytest.mark.parametrize(
    ("behind", "asked"),
    [
        ([0, 0.9, 1.0, 1.1, 1.5, np.inf], [0, 1, 2, 3]),
        ([0, 3.0, np.inf, np.inf], [0, 1]),
        ([0], [0]),
    ],
)
def test_a_cost_that_is_far_too_low_does_not_shut_out_the_other_kernels(behind, asked):
    assert np.flatnonzero(contenders(np.array([behind]), margin=0.2)).tolist() == asked


def test_stored_weights_are_near_the_fitted_ones_at_any_scale():
    weights = np.geomspace(1e-15, 1e6, 999, dtype=np.float32)
    assert rounded(np.append(weights, 0)[None])[0] == pytest.approx([*weights, 0], rel=0.017, abs=0)


def test_a_sharp_edge_is_placed_exactly():
    sizes = random_sizes(20_000, seed=0, most=1000)
    short = sizes[:, 0] <= 132
    tree = served(taught(["n", "m / n", "m"], sizes, np.column_stack([1.4 - 0.4 * short, 1 + 0.2 * short])))
    assert [tree.best(m, 500, 500, 1) for m in (1, 132, 133, 999)] == [0, 0, 1, 1]


def test_a_tree_of_many_parts_gives_back_what_it_was_taught():
    def winner(sizes):
        return (sizes[:, 0] // 250 + 3 * (sizes[:, 1] // 250)) % 8

    sizes, others = random_sizes(30_000, seed=0), random_sizes(2000, seed=1)
    tree = served(taught(["m // 250", "n // 250"], sizes, 2 - np.eye(8)[winner(sizes)]))
    assert tree.part(1)
    assert [tree.best(*row) for row in others.tolist()] == winner(others).tolist()


@pytest.mark.parametrize(("general", "expected"), [(0.5, ["k % 8 == 0"]), (0.97, [])])
def test_only_a_rule_that_opens_much_faster_kernels_is_a_gate(general, expected):
    sizes = random_sizes(500, seed=0)
    aligned = sizes[:, 2] % 8 == 0
    kernels = [Kernel("general"), Kernel("aligned", rules=tuple(multiple_of("k", 8, "wide loads")))]
    assert gates(GEMM, kernels, sizes, np.column_stack([np.where(aligned, general, 1), aligned])) == expected
    times = np.column_stack([np.full(len(sizes), 1 / general), np.where(aligned, 1, np.inf)])
    tree = served(taught(["k % 8 == 0", "m"], sizes, times, gate_count=1))
    assert (tree.best(2000, 2000, 1600, 1), tree.best(2000, 2000, 1601, 1)) == (1, 0)


def test_an_alignment_counts_the_same_on_arrays_as_when_served():
    text = str(GEMM.shape_features(GEMM.symbolic(VARIANT))["k_alignment"])
    assert evaluate_formula(GEMM, text, np.array([[1, 1, k, 1] for k in (3, 8, 64)])).tolist() == [0, 3, 6]


@pytest.mark.parametrize("text", ["print(m)", "m(n, k)", "min(m, n, key=print)", "min", "min(*m, n)"])
def test_a_formula_in_a_tree_is_never_run_as_code(text):
    with pytest.raises(ValueError, match="is not arithmetic"):
        Tree(NAMES, [text], ["[0,1,[[0]],[[1]]]"]).best(1, 1, 1, 1)
