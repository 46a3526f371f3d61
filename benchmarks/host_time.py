"""How long the host takes over a call of `matmul`, beside `torch.mm`, with an m that changes every time."""

import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Annotated, Any

from benchmarks._options import Model, count_of
from benchmarks._pytorch import Place, place, serving_from

# Far fewer than fill the launch queue, so the host never waits for the device.
_QUEUED = 64
_PASSES = 5


def run(*, problems: Annotated[int, count_of("values m takes")] = 512, model: Model = None) -> dict[str, Any]:
    """On a CPU the times include the products."""
    where = place()
    import torch

    from tilepick.integrations import torch as ours

    side, counts = 4096 if where.on_gpu else 16, range(1, problems + 2)
    layer = torch.nn.Linear(side, side, bias=False, device=where.device, dtype=where.dtype)
    rows = torch.randn(counts[-1], side, device=where.device, dtype=where.dtype)
    (*operands, first), weight = (rows[:m] for m in counts), layer.weight.detach().T
    functions = {"tilepick": ours.matmul, "torch": torch.mm}
    with serving_from(model), torch.no_grad():
        ours.warm_up(layer, counts)
        for function in functions.values():
            function(first, weight)
        # In the first pass each library meets every m for the first time.
        new, *repeats = (
            {name: _laps(function, operands, weight, where) for name, function in functions.items()}
            for _ in range(1 + _PASSES)
        )
        ours.stats(reset=True)
        for x in operands:
            ours.matmul(x, weight)
        fallbacks = sum(ours.stats()["left_to_pytorch"].get("matmul", {}).values())
    again = {name: [lap for laps in repeats for lap in laps[name]] for name in functions}
    return where.facts() | {
        "problem": f"m=1..{len(operands)} n={side} k={side} rcr",
        "left_to_pytorch": fallbacks,
        "new m": _summary(new),
        "m seen before": _summary(again),
    }


def _laps(
    function: Callable[[Any, Any], Any], operands: Sequence[Any], weight: Any, where: Place
) -> list[float]:
    laps = []
    for index, x in enumerate(operands):
        if index % _QUEUED == 0:
            where.synchronize()
        start = time.perf_counter_ns()
        function(x, weight)
        laps.append((time.perf_counter_ns() - start) / 1e3)
    return laps


def _summary(laps: dict[str, list[float]]) -> dict[str, float]:
    result = {f"{name}_median_us": median(times) for name, times in laps.items()}
    result |= {f"{name}_p90_us": sorted(times)[len(times) * 9 // 10] for name, times in laps.items()}
    return result | {"ratio": result["tilepick_median_us"] / result["torch_median_us"]}
