"""Tables that list each problem's few fastest kernels, on made-up timings."""

import random

import numpy as np
import pytest

from support.cli import result, run
from tilepick.datagen.store.load import load_dataset
from tilepick.models import load_ranker
from tilepick.models.distill.recombined import RecombiningSampler
from tilepick.models.scoring.scores import outcomes, score
from tilepick.models.winners.lines import running_size
from tilepick.ops.op import Op
from tilepick.selection.select import select_for

DECLARED = "--op", "conv", "--sizes", "c,h,oh,f", "--config", "solver", "--device", "mi300x"


def times(c, h, oh, f):
    """`pointwise` wins wherever it runs, so a model of the listed rows alone would pick it everywhere."""
    every = {"deep": 10 + 1000 / c, "shallow": 8 + c / 16, "slow": 30 + h / 4, "slower": 60 + c / 8}
    return every | ({"pointwise": 5} if f == 1 else {})


def table(path, listed=3, count=150):
    rng, lines = random.Random(0), ["c,h,oh,f,solver,time_us"]
    for _ in range(count):
        h, f = rng.randrange(8, 200), rng.choice([1, 3, 5])
        sizes = 8 * rng.randrange(1, 64), h, h - f + 1, f
        for solver, us in sorted(times(*sizes).items(), key=lambda item: item[1])[:listed]:
            lines.append(",".join(map(str, (*sizes, solver, us))))
    path.write_text("\n".join(lines))
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shortlists")
    result("import", table(folder / "table.csv"), "--data", folder / "data", *DECLARED, "--top-k")
    return folder / "data"


def test_a_table_that_looks_so_is_named_and_can_be_imported_again(tmp_path):
    command = "import", table(tmp_path / "table.csv"), "--data", tmp_path / "data", *DECLARED
    assert "at most 3 of 5 kernels; if those are its fastest, import again with --top-k" in run(*command).out
    assert not load_dataset(tmp_path / "data").shortlisted
    assert "--top-k" not in run(*command, "--top-k").out
    marked = load_dataset(tmp_path / "data")
    assert marked.is_shortlisted.all() and len(marked) == 3 * len(marked.problems)
    assert [result(*command, *flag)[0]["added"] for flag in ((), ("--top-k",))] == [0, 0]


@pytest.mark.parametrize("listed", [1, 5])
def test_winners_and_whole_tables_are_not(tmp_path, listed):
    path = table(tmp_path / "table.csv", listed)
    path.write_text("\n".join(line for line in path.read_text().split("\n") if "pointwise" not in line))
    outcome = run("import", path, "--data", tmp_path / "data", *DECLARED)
    assert outcome.code == 0 and "--top-k" not in outcome.out


def test_an_unlisted_pick_scores_nothing(data):
    dataset = load_dataset(data)
    scored = score(outcomes(lambda problems: [["solver=pointwise", "solver=deep"]] * len(problems), dataset))
    share = np.mean([problem.f == 1 for problem in dataset.problems])
    assert scored.mean == scored.mean_among_measured == pytest.approx(share)
    assert (scored.failed, scored.unmeasured) == (round(scored.problems * (1 - share)), 0)


def test_picks_avoid_the_absent_kernels(data, tmp_path):
    assert run("train", "--data", data, "--out", tmp_path, "--no-score").code == 0
    op, ranker, efficiencies = load_dataset(data).op, load_ranker(tmp_path), []
    for sizes in ((c, h, h - f + 1, f) for c in (12, 60, 300, 500) for h in (9, 150) for f in (1, 2, 3, 7)):
        problem, true = op.make(sizes, ()), times(*sizes)
        pick = select_for(op, problem, "mi300x", tmp_path)
        for kernel in pick, ranker.rank(problem)[0].kernel:
            efficiencies.append(min(true.values()) / true[kernel.traits["solver"]])
    assert np.mean(efficiencies) > 0.97


def test_made_up_problems_keep_related_sizes_together(data):
    dataset = load_dataset(data)
    sizes = RecombiningSampler(dataset, dataset.sizes, np.random.default_rng(0)).anywhere(2000)
    measured = set(map(tuple, dataset.sizes.tolist()))
    new = np.array([row for row in sizes.tolist() if tuple(row) not in measured])
    assert len(new) > 800 and np.isin(new[:, 1] - new[:, 2], [0, 2, 4]).mean() > 0.7


def test_lines_run_along_the_size_that_the_table_repeats_a_layer_at():
    layers = [(batch, 8 * layer, 300 - layer) for layer in range(1, 40) for batch in (16, 32, 64)]
    assert running_size(Op("conv", ["n", "c", "h"]), np.array(layers)) == 0
