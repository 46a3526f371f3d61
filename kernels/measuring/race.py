"""Times kernels in rounds on any clock, and spends the samples where they decide the winner."""

import math
import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from tilepick.kernels.runner import Measurement

# Samples each kernel once, in the order given. Each comes with its rough microseconds, or 0 if it has none.
# A clock may report a failure in place of a time, and leaves out the kernels that it has no time left for.
Clock = Callable[[Mapping[str, float]], Iterable[Measurement]]
# Launches each kernel once and checks its result. It may give that launch's time as a sample.
Verify = Callable[[Sequence[str]], Iterable[Measurement]]

# Each round takes one more sample of every kernel within that ratio of the leader.
ROUNDS = (math.inf,) * 5 + (1.1, 1.1, 1.03, 1.03)
# Most of a pool is far behind, and there a percent changes no pick.
THRIFTY_ROUNDS = (math.inf,) * 2 + (1.25,) * 3 + ROUNDS[5:]

# A kernel this far behind, on a launch long enough to trust, keeps its rough time.
_HOPELESS_RATIO, _TRUSTED_US = 2.0, 150
# A busy host's scheduler takes the CPU away for a few milliseconds.
_LONGEST_PAUSE_US = 12_000

# A race inside a kernel spoils only some launches. So after their timing, the fastest few are verified on
# this many launches in a row, or on the second figure where a launch takes a process.
CHECKS, COSTLY_CHECKS = 8, 4
_FINALISTS = 3


def race(
    entrants: Sequence[Measurement],
    clock: Clock,
    rounds: Sequence[float] = ROUNDS,
    *,
    verify: Verify | None = None,
    baselines: Collection[str] = (),
    seed: int = 0,
    checks: int = CHECKS,
) -> list[Measurement]:
    """Gives the entrants back with their samples. One that was neither timed nor refused is left out.

    An entrant is a kernel's verdict so far, and its sample, if it has one, is a rough time. The others are
    compared with `baselines`, so those run in every round, at the leader's pace. Each round is shuffled, so
    that drift favours nobody. With `verify`, the finalists must then be right on `checks` more launches.
    """
    results = {entrant.kernel: entrant for entrant in entrants}
    rough = {name: result.time_us or 0.0 for name, result in results.items() if result.status == "ok"}
    fastest = min(filter(None, rough.values()), default=0.0)
    cutoff = max(_HOPELESS_RATIO * fastest, _TRUSTED_US)
    # A pause of the host lands in the launch's time, and would condemn a good kernel on that one launch.
    doubted = [name for name, time in rough.items() if cutoff < time < cutoff + _LONGEST_PAUSE_US]
    for again in verify(doubted) if verify and doubted else ():
        if again.status != "ok":
            results[again.kernel] = again
            del rough[again.kernel]
        elif again.time_us and again.time_us < rough[again.kernel]:
            results[again.kernel], rough[again.kernel] = again, again.time_us
    paces = {name: time for name, time in rough.items() if time <= cutoff}
    paces |= {name: fastest for name in baselines if name in rough}
    standing, shuffler = {name: rough[name] for name in paces}, random.Random(seed)
    samples: dict[str, tuple[float, ...]] = {}
    for ratio in rounds:
        limit = ratio * min(filter(None, standing.values()), default=math.inf)
        field = [name for name, time in standing.items() if time <= limit or name in baselines]
        shuffler.shuffle(field)
        for sampled in clock({name: paces[name] for name in field}) if field else ():
            name = sampled.kernel
            if sampled.status == "ok":
                samples[name] = samples.get(name, ()) + sampled.samples_us
                standing[name] = min(samples[name])
                if sampled.error is not None:  # the clock verifies as it times
                    results[name] = replace(results[name], error=sampled.error)
            else:
                results[name] = sampled
                del standing[name]
    finished = (_with_samples(result, samples.get(name)) for name, result in results.items())
    results = {result.kernel: result for result in finished if result}
    if verify and checks:
        _check_finalists(results, verify, checks)
    return list(results.values())


def _check_finalists(results: dict[str, Measurement], verify: Verify, checks: int) -> None:
    """Replace the result of each finalist that fails now. The next fastest then becomes a finalist."""
    times = {name: time for name, result in results.items() if (time := result.time_us)}
    waiting, vacant = sorted(times, key=times.__getitem__), _FINALISTS
    while finalists := waiting[:vacant]:
        waiting, launches = waiting[vacant:], [name for name in finalists for _ in range(checks)]
        failures = {result.kernel: result for result in verify(launches) if result.status != "ok"}
        for name, failure in failures.items():
            results[name] = replace(failure, reason=f"it passed at first, and later {failure.reason}")
        vacant = len(failures)


def _with_samples(result: Measurement, samples: tuple[float, ...] | None) -> Measurement | None:
    if result.status != "ok":
        return result
    if not (samples := samples or result.samples_us):
        return None
    if times := tuple(time for time in samples if 0 < time < math.inf):
        return replace(result, samples_us=times)
    return Measurement(result.kernel, "crashed", "the timer reported no time", error=result.error)
