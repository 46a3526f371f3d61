"""What a call costs under tilepick's `autotune` and under Triton's: on a new size, and on one seen before."""

import random
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from statistics import fmean, median
from typing import Annotated, Any

from benchmarks._child import timed
from benchmarks._environment import variable_set
from benchmarks._options import Seed, count_of
from benchmarks._pytorch import Place, place
from tilepick.errors import DeviceError

_KEY = ["rows", "width"]
_RECORDED, _NEW = 18, 200
_MOST_ROWS, _WIDEST = 4096, 16384
# Far fewer than fill the launch queue, so the host never waits for the device.
_QUEUED, _PASSES = 64, 50


def run(
    *, problems: Annotated[int, count_of("new sizes Triton tunes as well, twice")] = 20, seed: Seed = 0
) -> dict[str, Any]:
    where = place()
    if not where.on_gpu:
        raise DeviceError("this suite launches a Triton kernel; run it on a machine with a GPU")
    with tempfile.TemporaryDirectory() as home, variable_set("TILEPICK_HOME", home):
        return where.facts() | {"dtype": "bf16"} | _compare(where, problems, random.Random(seed))


def _compare(where: Place, tuned: int, rng: random.Random) -> dict[str, Any]:
    import torch
    import triton

    from benchmarks._rmsnorm import CONFIGS, rmsnorm
    from tilepick.integrations.triton import autotune

    x, y = torch.randn(2, _MOST_ROWS * _WIDEST, device=where.device, dtype=torch.bfloat16)

    def call(kernel: Any, rows: int, width: int) -> Callable[[], Any]:
        return partial(kernel[(rows,)], x[: rows * width], x[:width], y[: rows * width], rows, width)

    def until_done(launch: Callable[[], Any]) -> float:
        where.synchronize()
        start = time.perf_counter()
        launch()
        where.synchronize()
        return 1e6 * (time.perf_counter() - start)

    drawn = (
        (round(_MOST_ROWS ** rng.random()), 128 * round((_WIDEST / 128) ** rng.random())) for _ in range(999)
    )
    sizes = list(dict.fromkeys(drawn))
    # This also builds every configuration, for both.
    recording = autotune(CONFIGS, _KEY)(rmsnorm)
    for problem in sizes[:_RECORDED]:
        call(recording, *problem)()
    timed(["train", "--no-score"])
    kernels = {
        "tilepick": autotune(CONFIGS, _KEY)(rmsnorm),
        "triton": triton.autotune(CONFIGS, _KEY)(rmsnorm),
    }
    ours, theirs = kernels.values()
    loading = until_done(call(ours, *sizes[0]))
    new, predicted, searched, efficiency, ceiling = sizes[_RECORDED : _RECORDED + _NEW], [], [], [], []
    judge = triton.autotune(CONFIGS, _KEY)(rmsnorm)
    for number, problem in enumerate(new):
        predicted.append(until_done(call(ours, *problem)))
        if number < tuned:
            searched.append(until_done(call(theirs, *problem)))
            # A second search scores both picks, so that the timer's noise shows as Triton's own loss.
            call(judge, *problem)()
            times = judge.configs_timings
            efficiency.append(times[judge.best_config][0] / times[ours.best_config][0])
            ceiling.append(times[judge.best_config][0] / times[theirs.best_config][0])
    again = _host_times({name: call(kernel, *min(new[:tuned])) for name, kernel in kernels.items()}, where)
    return {
        "kernel": f"RMSNorm, {len(CONFIGS)} configurations",
        "first call of all, which loads the model": {"tilepick_us": loading},
        "first call on a new size": {
            "tilepick_median_us": median(predicted),
            "tilepick_mean_us": fmean(predicted),
            "tilepick_worst_us": max(predicted),
            "triton_median_us": median(searched),
            "times_faster": fmean(searched) / fmean(predicted),
            "times_faster_on_the_same_sizes": sum(searched) / sum(predicted[:tuned]),
            "tilepick_efficiency": fmean(efficiency),
            "triton_efficiency": fmean(ceiling),
        },
        "later call": {f"{name}_median_us": lap for name, lap in again.items()}
        | {"ratio": again["tilepick"] / again["triton"]},
    }


def _host_times(launches: Mapping[str, Callable[[], Any]], where: Place) -> dict[str, float]:
    """Medians. The contenders take turns, so that both meet the same host."""
    laps: dict[str, list[float]] = {name: [] for name in launches}
    for _ in range(_PASSES):
        for name, launch in launches.items():
            where.synchronize()
            for _ in range(_QUEUED):
                start = time.perf_counter_ns()
                launch()
                laps[name].append((time.perf_counter_ns() - start) / 1e3)
    return {name: median(times) for name, times in laps.items()}
