"""The suite that scores a borrowed model, on a scripted card whose times follow its own waves."""

from dataclasses import replace

import pytest

from benchmarks import other_units
from support import suites
from support.gemm import GEMM
from support.scripted import ScriptedRunner
from tilepick.kernels.runner import Measurement
from tilepick.ops.estimate import estimated_us
from tilepick.selection.locate import SHIPPED
from tilepick.selection.model_folder import ModelFolder

MODEL = SHIPPED / "h100-gemm"


class Card(ScriptedRunner):
    def __init__(self, units):
        super().__init__()
        self.device = replace(self.device, name=f"h100-{units}cu", compute_units=units)

    def pool(self, variant):
        return GEMM.pool(self.device, variant)

    def measure(self, problem, kernels, timing, deadline=None):
        return [
            Measurement(k.name, samples_us=(estimated_us(GEMM, self.device, problem, k),)) for k in kernels
        ]


@pytest.fixture
def suite(tmp_path, own_home):
    def measured(units, count):
        other_units.measure(Card(units), ModelFolder(MODEL), tmp_path / "data", count, 20, 1, 0)
        return "other_units", "--data", tmp_path / "data"

    return measured


def test_kept_timings_are_scored_with_the_waves_of_their_card(suite):
    result = suites.result(*suite(72, 40))
    assert (result["borrowed"]["problems"], result["borrowed"]["unmeasured"]) == (40, 0)
    assert result["borrowed"]["mean"] > result["unadapted"]["mean"]


def test_timings_from_the_models_own_card_are_refused(suite):
    assert "with other units" in suites.refusal(*suite(132, 2))
