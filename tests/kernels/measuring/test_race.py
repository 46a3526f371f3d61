"""The race, on a clock that is told each kernel's time."""

import math
import subprocess
import sys

from tilepick.kernels.measuring.race import THRIFTY_ROUNDS, race
from tilepick.kernels.runner import Measurement


class ScriptedClock:
    def __init__(self, times):
        self.times, self.rounds = times, []

    def __call__(self, paces):
        self.rounds.append(dict(paces))
        return self.verify(paces)

    def verify(self, names):
        return [Measurement(name, samples_us=(self.times[name],)) for name in names]


def raced(times, rough=None, **options):
    clock = ScriptedClock(times)
    return race(ScriptedClock(rough or times).verify(times), clock, verify=clock.verify, **options), clock


def test_slow_kernels_are_cut_short_and_contenders_repeated():
    times = {"best": 200.0, "close": 202.0, "behind": 260.0, "slow": 5000.0}
    results, _ = raced(times)
    assert {result.kernel: result.time_us for result in results} == times
    best, close, behind, slow = (len(result.samples_us) for result in results)
    assert best == close > behind > slow == 1


def test_a_pause_of_the_host_condemns_no_kernel():
    times = {"best": 5.0, "second": 6.0, "slow": 400.0}
    results, _ = raced(times, rough={"best": 4005.0, "second": 6.0, "slow": 4400.0})
    assert {result.kernel: result.time_us for result in results} == times


def test_a_thrifty_race_spares_only_kernels_that_are_well_behind():
    results, _ = raced({"best": 20.0, "behind": 24.0, "far behind": 26.0}, rounds=THRIFTY_ROUNDS)
    assert [len(result.samples_us) for result in results] == [9, 5, 2]


def test_a_baseline_runs_in_every_round_at_the_leaders_pace():
    (best, _), clock = raced({"best": 20.0, "vendor": 5e3}, baselines={"vendor"})
    assert clock.rounds == [{"best": 20.0, "vendor": 20.0}] * len(best.samples_us)


def test_the_seed_shuffles_the_order():
    times = {str(time): float(time) for time in range(1, 9)}
    first, again, other = (list(raced(times, seed=seed)[1].rounds[0]) for seed in (0, 0, 1))
    assert first == again != other


def test_a_time_that_is_not_finite_is_no_measurement():
    results, _ = raced({"fine": 1.0, "endless": math.inf, "unread": math.nan})
    assert [result.time_us for result in results] == [1.0, None, None]


def test_a_kernel_that_fails_while_it_is_timed_leads_no_further_round():
    runs = []

    def clock(names):
        runs.extend(names)
        for name in names:
            if name == "flaky" and runs.count(name) > 1:
                yield Measurement(name, "crashed", "it died")
            elif name != "late":
                yield Measurement(name, samples_us=({"flaky": 1.0, "steady": 9.0}[name],))

    entrants = [*map(Measurement, ("flaky", "steady", "late")), Measurement("refused", "unsupported")]
    flaky, steady, refused = race(entrants, clock)
    assert (flaky.status, flaky.time_us, refused.status) == ("crashed", None, "unsupported")
    assert steady.samples_us == (9.0,) * 9 and "refused" not in runs


def test_it_loads_none_of_the_libraries_that_train():
    job = "import sys, tilepick.kernels.measuring.race; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", job], text=True).split()
    assert not {"pandas", "pyarrow", "lightgbm", "sklearn"} & set(loaded)


def test_finalists_are_verified_again_until_three_have_passed():
    times, launches = {name: 10.0 + place for place, name in enumerate("abcdefg")}, []

    def verify(names):
        for name in names:
            launches.append(name)
            is_wrong = name in "ad" and launches.count(name) % 8 == 0
            yield Measurement(name, "wrong", "it differed") if is_wrong else Measurement(name)

    results = race(list(map(Measurement, times)), ScriptedClock(times), verify=verify)
    assert [result.kernel for result in results if result.status == "wrong"] == ["a", "d"]
    assert set(launches) == set("abcde")
