"""What a later launch costs the host under tilepick's tuner and under Triton's."""

import itertools
import tempfile
import time
from collections.abc import Callable, Mapping
from statistics import fmean, median
from typing import Any

from benchmarks._environment import variable_set
from benchmarks._pytorch import Place, place
from tilepick.errors import DeviceError

_WIDTH, _MOST_ROWS = 1024, 4096
# Far fewer than fill the launch queue, so the host never waits for the device.
_QUEUED, _PASSES = 64, 128


def run() -> dict[str, Any]:
    """An RMSNorm is keyed on its width. The calls are timed while tilepick learns, and then again."""
    where = place()
    if not where.on_gpu:
        raise DeviceError("this suite launches a Triton kernel; run it on a machine with a GPU")
    with tempfile.TemporaryDirectory() as home, variable_set("TILEPICK_HOME", home):
        changing = [1 + 1237 * step % _MOST_ROWS for step in range(_MOST_ROWS)]
        results = {
            "one length": _compare(where, [64]),
            "a new length on every call": _compare(where, changing),
        }
    return where.facts() | {"dtype": "bf16"} | results


def _compare(where: Place, lengths: list[int]) -> dict[str, Any]:
    import torch
    import triton

    from benchmarks._rmsnorm import CONFIGS, rmsnorm
    from tilepick.integrations.triton import autotune

    x, y = torch.randn(2, _MOST_ROWS, _WIDTH, device=where.device, dtype=torch.bfloat16)
    calls = [(x[:rows], x[0], y[:rows], rows, _WIDTH) for rows in lengths]

    def launcher(decorator: Any) -> Callable[[], Any]:
        kernel, turns = decorator(CONFIGS, ["width"])(rmsnorm), itertools.cycle(calls)

        def launch() -> None:
            arguments = next(turns)
            kernel[(arguments[3],)](*arguments)

        launch()
        return launch

    launches = {"tilepick": launcher(autotune), "triton": launcher(triton.autotune)}
    return {name: _host_times(launches, where) for name in ("at first", "afterwards")}


def _host_times(launches: Mapping[str, Callable[[], Any]], where: Place) -> dict[str, Any]:
    """The contenders take turns, so that both meet the same host."""
    samples: dict[str, list[float]] = {name: [] for name in launches}
    for _ in range(_PASSES):
        for name, launch in launches.items():
            where.synchronize()
            for _ in range(_QUEUED):
                start = time.perf_counter_ns()
                launch()
                samples[name].append((time.perf_counter_ns() - start) / 1e3)
    return {name: {"median_us": median(times), "mean_us": fmean(times)} for name, times in samples.items()}
