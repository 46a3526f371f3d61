"""Verifying and timing, on really faulty kernels."""

from contextlib import closing

import pytest

from support.faulty import FAULTS, FaultyRunner
from tilepick import DeviceError, Gemm
from tilepick.datagen.sweep.rows import row
from tilepick.kernels.drivers.host import HostDriver
from tilepick.kernels.runner import Build, Timing

PROBLEM = Gemm(12, 20, 33, dtype="fp32")


def measure(runner, *timings):
    with closing(runner):
        kernels = runner.pool(PROBLEM.variant)
        assert all(build.status == "ok" for build in runner.build(kernels, jobs=1))
        return [runner.measure(PROBLEM, kernels, timing) for timing in timings]


@pytest.mark.parametrize("fault", FAULTS[1:-1])
def test_a_faulty_kernel_is_wrong_before_or_after_a_correct_one(fault):
    timings = [Timing(cache, seed=seed) for cache in ("cold", "warm") for seed in range(4)]
    for correct, faulty in measure(FaultyRunner(["correct", fault]), *timings):
        assert (correct.status, faulty.status) == ("ok", "wrong")
        assert correct.time_us > 0
        assert faulty.reason and faulty.time_us is None


@pytest.mark.parametrize("fault", ["half", "last_term_lost"])
def test_a_wrong_reference_is_caught_even_when_a_kernel_agrees_with_it(fault):
    with pytest.raises(DeviceError, match="differs from numpy's"):
        measure(FaultyRunner([fault], reference=fault), Timing())


def test_a_timer_that_reads_zero_gives_no_time_and_no_tflops():
    class StoppedClock(HostDriver):
        def elapsed_us(self, start, end):
            return 0.0

    runner = FaultyRunner(["correct"], driver=StoppedClock())
    [[result]] = measure(runner, Timing())
    stored = row(runner, Timing(), PROBLEM, Build(runner.pool(())[0]), result)
    assert (stored["status"], stored["time_us"], stored["tflops"]) == ("crashed", None, None)


def test_a_baseline_has_its_own_tolerance():
    class Lenient(FaultyRunner):
        def _baselines(self, kernels):
            return {"slightly_wrong": 1e6}

    [[result]] = measure(Lenient(["slightly_wrong"]), Timing())
    assert result.status == "ok" and result.time_us > 0


def test_a_kernel_that_is_wrong_on_every_fourth_launch_is_caught():
    for correct, flaky in measure(FaultyRunner(["correct", "flaky"]), *(Timing(seed=x) for x in range(4))):
        assert (correct.status, flaky.status, flaky.time_us) == ("ok", "wrong", None)
