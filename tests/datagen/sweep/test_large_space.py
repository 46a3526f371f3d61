"""Guided datagen builds a part of a large space, and finds the good configurations in the rest."""

import math
from statistics import fmean

import pytest
from rich.progress import Progress

import tilepick
from support import cli
from tilepick.datagen.shapes import ShapeRequest, problems_in
from tilepick.datagen.store.load import load_dataset
from tilepick.datagen.sweep.guide import guide_for
from tilepick.datagen.sweep.pools import spread
from tilepick.datagen.sweep.run import SweepOptions, sweep
from tilepick.devices.presets import PRESETS
from tilepick.kernels.runner import Build, Measurement, Runner
from tilepick.ops.lookup import open_op

FILE = """
name = "bowl"
run = "never {A} {B} {C} {D}"
time_us = "(.)"
sizes.n = { from = 16, to = 4096 }
config.A = [1, 2, 4, 8, 16, 32, 64, 128]
config.B = [1, 2, 4, 8, 16, 32, 64, 128]
config.C = [1, 2, 3, 4, 5, 6]
config.D = ["a", "b", "c", "d"]
"""


def made_up_us(n, A, B, C, D):
    away = abs(math.log2(A) - round(math.log2(n) / 2)) + abs(math.log2(B) - 3) + abs(C - 4) + (D != "c")
    return n * (1 + 0.15 * away)


class Bowl(Runner):
    """Made-up timings. Configurations with B = 128 do not build, and those with C = 6 are wrong."""

    device, toolchain, driver_version = PRESETS["a100"], "none", "none"
    timing_method, builds_on_demand = "chain", True

    def __init__(self, op):
        self.op, self.built = op, []

    def pool(self, variant):
        return self.op.pool(self.device, variant)

    def source_version(self, kernel):
        return ""

    def build(self, kernels, jobs, progress=None):
        self.built += kernels
        return [Build(k, "build_failed", "no") if k.traits["B"] == 128 else Build(k) for k in kernels]

    def measure(self, problem, kernels, timing, deadline=None):
        assert set(kernels) <= set(self.built)
        return [
            Measurement(k.name, "wrong", "no")
            if k.traits["C"] == 6
            else Measurement(k.name, samples_us=(made_up_us(problem.n, **k.traits),))
            for k in kernels
        ]


def guided(folder, count):
    runner = Bowl(open_op(str(folder / "bowl.toml")))
    problems = problems_in(f"wide:{count}", [ShapeRequest(runner.op, (), runner.device)])
    options = SweepOptions(guide=guide_for(runner, folder / "data", "cold", 0))
    return runner, sweep(runner, folder / "data", problems, options, Progress(disable=True))


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bowl")
    (folder / "bowl.toml").write_text(FILE)
    runner, _ = guided(folder, 70)
    cli.result("train", "--data", folder / "data", "--out", folder / "model", "--no-score", "--no-default")
    return folder, runner


def test_it_builds_a_fraction_and_beats_a_blind_choice_of_as_many(searched):
    _, runner = searched
    pool = runner.pool(())
    assert len(set(runner.built)) == len(runner.built) < len(pool) / 4

    def reach(kernels):
        return fmean(n / min(made_up_us(n, **k.traits) for k in kernels) for n in (20, 64, 256, 1000, 4000))

    assert reach(runner.built) > 0.97 > reach(spread(pool, len(runner.built)))


def test_the_model_names_only_verified_kernels_but_ranks_the_rest(searched):
    folder, _ = searched
    verified = {row.kernel.name for row in load_dataset(folder / "data").rows() if row.time_us > 0}
    for n in range(1, 9000, 97):
        assert tilepick.select("bowl", model=folder / "model", device="a100", n=n).name in verified
    select = ("select", "--model", folder / "model", "--op", folder / "bowl.toml", "--n", 300, "--top", 1536)
    result = cli.result(*select)
    assert {entry["kernel"] for entry in result["top"]} <= verified
    others = [entry["kernel"] for entry in result["unverified"]]
    assert len(others) > 1100
    times = {k.name: made_up_us(300, **k.traits) for k in open_op(str(folder / "bowl.toml")).pool(None, ())}
    assert fmean(map(times.get, others[:20])) < 0.75 * fmean(map(times.get, others))


def test_a_second_run_goes_on_from_the_first(searched):
    folder, first = searched
    runner, summary = guided(folder, 76)
    assert summary.already_stored > 50 and 0 < summary.problems <= 6
    assert len(set(runner.built) - set(first.built)) < 32
