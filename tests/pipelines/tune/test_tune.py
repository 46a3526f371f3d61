"""`tilepick tune`: on the CPU for real, and on a scripted card that is like the H100."""

from dataclasses import replace

import numpy as np
import pytest
from rich.progress import Progress

import tilepick
from support import cli, timings
from support.gemm import GEMM
from support.scripted import ScriptedRunner
from tilepick.datagen.sweep.run import SweepOptions
from tilepick.devices.presets import PRESETS
from tilepick.features.names import describe
from tilepick.kernel import Kernel
from tilepick.kernels.runner import Measurement
from tilepick.models.dataset import Dataset, Row
from tilepick.models.network import fit_network
from tilepick.models.ranker import load_pool, load_predictor
from tilepick.models.training.fit import Settings, fit
from tilepick.pipelines.tune.check import Speedups, time_picks
from tilepick.pipelines.tune.run import GATE
from tilepick.pipelines.tune.start import least_sure_first, nearest_shipped
from tilepick.selection.locate import SHIPPED
from tilepick.selection.model_folder import ModelFolder

pytestmark = pytest.mark.filterwarnings("ignore::tilepick.TilepickWarning")
VARIANT, H100_GEMM = GEMM.default_variant, SHIPPED / "h100-gemm"


def test_a_model_is_installed_only_if_it_wins_the_race(tmp_path, own_home):
    (tmp_path / "layers.csv").write_text("m,n,k,calls\n1,256,256,90\n3,48,2000,10\n96,96,96,5\n")
    tuned = cli.result("tune", "--backend", "cpu", "--budget", "5s", "--shapes", tmp_path / "layers.csv")
    assert tuned["problems"] >= 3 and tuned["race"]["failed"] == 0 and tuned["race"]["workload_problems"]
    # Which way a race on a busy CPU goes is not for a test to say.
    won = GATE.judge(Speedups(**tuned["race"]).evidence).passed
    assert (tuned["model"] is not None) == won
    assert tilepick.select_kernel(1, 256, 256, device="cpu").source == ("measured" if won else "analytical")


@pytest.mark.parametrize(
    ("speedup", "workload", "failed", "won"),
    [
        (1.02, None, 0, True),
        (1.0, None, 0, False),
        (None, None, 0, False),
        (1.3, None, 1, False),
        (0.995, 1.04, 0, True),
        (0.95, 1.04, 0, False),
        (1.1, 0.98, 0, False),
        (1.1, 1.0, 0, True),
        (0.995, 1.0, 0, False),
    ],
)
def test_what_counts_as_better(speedup, workload, failed, won):
    assert GATE.judge(Speedups(50, speedup, 5, workload, failed).evidence).passed == won


class Card(ScriptedRunner):
    """An A100, whose current picks are estimates, on which the picks of a model take `theirs_us`."""

    def __init__(self, model, theirs_us):
        super().__init__("a100")
        self.model, self.theirs_us = model, theirs_us

    def pool(self, variant):
        return GEMM.pool(self.device, variant) + load_pool(ModelFolder(self.model), variant)

    def measure(self, problem, kernels, timing, deadline=None):
        theirs = tilepick.select_kernel(*problem.sizes[:3], model=self.model).name
        return [
            Measurement(k.name, samples_us=(self.theirs_us if k.name == theirs else 100.0,))
            if self.theirs_us or k.name != theirs
            else Measurement(k.name, "wrong", "scripted")
            for k in kernels
        ]


@pytest.mark.parametrize(("theirs_us", "speedup", "failed"), [(50.0, 2, 0), (125.0, 0.8, 0), (None, None, 3)])
def test_the_race_times_both_picks(trained, own_home, theirs_us, speedup, failed):
    unseen, called = [tilepick.Gemm(m, 512, 64) for m in (5, 70)], tilepick.Gemm(900, 512, 64)
    options = SweepOptions(calls={called: 3})
    result = time_picks(
        Card(trained.model, theirs_us), trained.model, unseen, options, Progress(disable=True)
    )
    assert (result.speedup, result.workload_speedup, result.failed) == pytest.approx(
        (speedup, speedup, failed)
    )


@pytest.mark.parametrize(
    ("device", "start"), [("h100-pcie", H100_GEMM), ("a100", H100_GEMM), ("mi300x", None)]
)
def test_it_starts_from_a_shipped_model_that_knows_such_kernels(device, start):
    assert nearest_shipped(GEMM, PRESETS[device], {VARIANT: GEMM.pool(PRESETS[device], VARIANT)}) == start


def test_a_problem_that_only_one_kernel_runs_leaves_no_doubt():
    sure, others = tilepick.Gemm(2**31 + 5, 1, 1), [tilepick.Gemm(m, 2560, 5120) for m in range(100, 900, 40)]
    ranker, pool = load_predictor(ModelFolder(H100_GEMM)), GEMM.pool(PRESETS["h100"], VARIANT)
    assert least_sure_first(ranker, [sure, *others], pool)[0] != sure


def test_going_on_from_a_model_learns_a_trait_that_it_never_saw(trained):
    start = load_predictor(ModelFolder(trained.model))
    plain = describe(timings.MEDIUM)
    kernels = [Kernel(f"k{flag}", {**plain.traits, "novel": flag}, plain.rules) for flag in (0, 1)]
    rows = [
        Row(
            p,
            kernel,
            timings.time_us(timings.MEDIUM, p) * (1.5 if kernel.traits["novel"] == (p.m > 64) else 1),
        )
        for p in timings.problems(40, seed=5)
        for kernel in kernels
    ]
    further = fit({VARIANT: Dataset.from_rows(GEMM, PRESETS["a100"], rows)}, Settings(), start)
    sizes = np.array([[4, 1024, 1024, 1], [2000, 1024, 1024, 1]])
    for share in (0, 1):
        assert replace(further, network_share=share).scores(VARIANT, sizes, kernels).argmax(
            axis=1
        ).tolist() == [1, 0]


def test_a_network_given_further_columns_predicts_as_before_until_it_is_trained():
    rng = np.random.default_rng(0)
    features = rng.uniform(1, 9, (400, 5)).astype(np.float32)
    features[::3, 1], features[::2, 4] = np.nan, np.nan
    old = features[:, :3] * np.float32([1, 1, 0])
    network = fit_network(old, np.log(old[:, 0]), np.arange(400) // 4, np.ones(400), 50, 0, None)
    assert network.suited_to(features).predict(features) == pytest.approx(network.predict(old), abs=1e-4)


def test_bad_options_are_refused_before_anything_is_measured(own_home):
    assert "positive duration" in cli.refusal("tune", "--budget", "soon")
    assert "--tp does not apply" in cli.refusal("tune", "--backend", "cpu", "--tp", 2)
