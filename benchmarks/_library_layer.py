"""A user's program: forward and backward steps of one layer of flash-linear-attention or Mamba-2.

It takes its orders as JSON, and prints its results as JSON. Whether tilepick tunes it is up to its
environment.
"""

import fcntl
import gc
import json
import os
import random
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

import torch
import triton
from torch.nn import functional
from triton.runtime.autotuner import Autotuner

_HEADS, _HEAD_SIZE, _PROFILED_STEPS = 16, 128, 10


def _layer(name: str) -> Callable[..., Any]:
    if name == "mamba2":
        # The package's __init__ imports its CUDA extension, which the Triton ops do not need.
        sys.modules["mamba_ssm"] = module_from_spec(find_spec("mamba_ssm"))  # type: ignore[arg-type]
        from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

        return partial(mamba_chunk_scan_combined, chunk_size=256)
    from fla import ops

    function = getattr(ops, f"chunk_{name}")
    return lambda *inputs: function(*inputs)[0]


def _inputs(name: str, batch: int, length: int) -> list[Any]:
    def normal(*shape: int) -> Any:
        return torch.randn(batch, length, *shape, device="cuda")

    if name == "mamba2":
        decay = -0.5 - torch.rand(2 * _HEADS, device="cuda")
        x, step = normal(2 * _HEADS, _HEAD_SIZE // 2).bfloat16(), functional.softplus(normal(2 * _HEADS) - 4)
        inputs = [x, step, decay, *(normal(1, _HEAD_SIZE).bfloat16() for _ in "BC")]
    else:
        inputs = [functional.normalize(normal(_HEADS, _HEAD_SIZE), dim=-1).bfloat16() for _ in "qkv"]
        gate = normal(_HEADS) if name == "gated_delta_rule" else normal(_HEADS, _HEAD_SIZE)
        inputs += [
            functional.logsigmoid(gate) / 16,
            *([] if name == "gla" else [normal(_HEADS).sigmoid().bfloat16()]),
        ]
    return [tensor.requires_grad_() for tensor in inputs]


def _stepper(name: str, layer: Callable[..., Any], size: Sequence[int]) -> Callable[[], Any]:
    inputs = _inputs(name, *size)
    gradient = torch.randn_like(inputs[0])
    return lambda: torch.autograd.grad(layer(*inputs), inputs, gradient)


def _seconds(steps: Sequence[Callable[[], Any]]) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    for step in steps:
        step()
    torch.cuda.synchronize()
    return time.perf_counter() - started


def _kernel_us(step: Callable[[], Any]) -> float:
    """Returns the time of all of a step's kernels, tuned or not."""
    _seconds([step] * 2)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        _seconds([step] * _PROFILED_STEPS)
    return sum(event.self_device_time_total for event in profile.key_averages()) / _PROFILED_STEPS


def _autotuners() -> list[Any]:
    return [each for each in gc.get_objects() if issubclass(type(each), Autotuner)]


def _best_kernel_us(autotuners: Sequence[Any], step: Callable[[], Any], home: Path) -> float:
    """Starts afresh, so that every configuration is timed at this size, by Triton's timer in 6 ms."""
    os.environ["TILEPICK_HOME"] = str(home)
    for autotuner in autotuners:
        vars(autotuner).pop("_tilepick_tuner", None)
        autotuner.cache.clear()
        autotuner.do_bench = partial(triton.testing.do_bench, warmup=1, rep=5)
    step()
    return _frozen(partial(_kernel_us, step))


def _frozen(work: Callable[[], Any]) -> Any:
    """No race may fall into a profile."""
    os.environ["TILEPICK_FROZEN"] = "1"
    try:
        return work()
    finally:
        del os.environ["TILEPICK_FROZEN"]


def _picks(autotuner: Any) -> dict[str, Any]:
    timings = getattr(autotuner, "configs_timings", {})
    return {
        "pick": str(autotuner.best_config),
        "config": {name: x for name, x in vars(autotuner.best_config).items() if name != "pre_hook"},
        "timings_us": {str(config): 1e3 * timing[0] for config, timing in timings.items() if timing[0] < 1e9},
    }


def main(
    layer: str, lock: str, shared: bool, first: list[int], sizes: list[list[int]], steps: int, best: bool
) -> Any:
    function = _layer(layer)
    steppers = [_stepper(layer, function, size) for size in [first, *sizes]]
    # Programs start side by side, and then take turns on the machine.
    print("ready", flush=True)
    sys.stdin.readline()
    with Path(lock).open("a") as turn:
        fcntl.flock(turn, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        if best:
            autotuners, home = _autotuners(), Path(os.environ["TILEPICK_HOME"])
            return {
                "kernel_us": [
                    _best_kernel_us(autotuners, x, home / str(n)) for n, x in enumerate(steppers[1:])
                ]
            }
        result: dict[str, Any] = {"first_step_s": _seconds(steppers[:1])}
        tuned = [each for each in _autotuners() if len(each.configs) > 1 and hasattr(each, "best_config")]
        result["kernels"] = {f"{x.base_fn.__module__}.{x.base_fn.__name__}": _picks(x) for x in tuned}
        if sizes:
            fcntl.flock(turn, fcntl.LOCK_UN)
            fcntl.flock(turn, fcntl.LOCK_EX)
            if steps:
                result["steps_s"] = _seconds(random.Random(0).choices(steppers[1:], k=steps))
            result["kernel_us"] = _frozen(lambda: [_kernel_us(step) for step in steppers[1:]])
        return result


if __name__ == "__main__":
    print(json.dumps(main(**json.loads(sys.argv[1]))))
