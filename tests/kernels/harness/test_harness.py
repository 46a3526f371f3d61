"""Verifying and timing, on really faulty kernels."""

import math
from contextlib import closing

import pytest

from support.faulty import FAULTS, FaultyRunner
from tilepick import DeviceError, Gemm
from tilepick.datagen.sweep.rows import row
from tilepick.kernels.drivers.host import HostDriver
from tilepick.kernels.harness.race import race
from tilepick.kernels.harness.trial import Verification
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


class ScriptedTrial:
    """Each kernel's bind is the time that it takes."""

    def __init__(self):
        self.orders = []

    def verify(self, binds, deadline):
        self.orders.append(list(binds))
        return [Verification("c", 0.0, 1e-3, time) for time in binds]

    def sample(self, entries):
        return [time for _, time, *_ in entries]


def test_slow_kernels_are_cut_short_and_contenders_repeated():
    times = {"best": 200.0, "close": 202.0, "behind": 260.0, "slow": 5000.0}
    results = race(ScriptedTrial(), times, Timing(), None)
    assert {result.kernel: result.time_us for result in results} == times
    best, close, behind, slow = (len(result.samples_us) for result in results)
    assert best == close > behind > slow == 1


def test_a_pause_of_the_host_condemns_no_kernel():
    class Pausing(ScriptedTrial):
        def verify(self, binds, deadline):
            pause = 0 if self.orders else 4000
            return [
                v._replace(rough_us=v.rough_us + pause * (v.rough_us != 6)) for v in super().verify(binds, 0)
            ]

    times = {"best": 5.0, "second": 6.0, "slow": 400.0}
    assert {result.kernel: result.time_us for result in race(Pausing(), times, Timing(), None)} == times


def test_a_thrifty_race_spares_only_kernels_that_are_well_behind():
    times = {"best": 20.0, "behind": 24.0, "far behind": 26.0}
    results = race(ScriptedTrial(), times, Timing(), None, thrifty=True)
    assert [len(result.samples_us) for result in results] == [9, 5, 2]


def test_a_baseline_runs_in_every_round_at_the_leaders_pace_and_has_its_own_tolerance():
    class Recording(ScriptedTrial):
        def verify(self, binds, deadline):
            return [Verification("c", 4e-3 * (time > 1000), 1e-3, time) for time in binds]

        def sample(self, entries):
            self.orders.append({name: launches for name, _, launches, _ in entries})
            return super().sample(entries)

    trial = Recording()
    best, vendor, wrong = race(
        trial, {"best": 20.0, "vendor": 5e3, "wrong": 5e3}, Timing(), None, {"vendor": 8}
    )
    assert (vendor.status, wrong.status) == ("ok", "wrong")
    assert trial.orders == [{"best": 5, "vendor": 5}] * len(best.samples_us)


def test_the_seed_shuffles_the_order():
    trial, times = ScriptedTrial(), {str(time): float(time) for time in range(1, 9)}
    for seed in (0, 0, 1):
        race(trial, times, Timing(seed=seed), None)
    first, again, other = trial.orders
    assert first == again != other


def test_a_time_that_is_not_finite_is_no_measurement():
    results = race(ScriptedTrial(), {"fine": 1.0, "endless": math.inf, "unread": math.nan}, Timing(), None)
    assert [result.time_us for result in results] == [1.0, None, None]
