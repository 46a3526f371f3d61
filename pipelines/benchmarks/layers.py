"""Real models' projections through `tp.linear` and `tp.scaled_mm`, beside PyTorch, as a network runs them."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any

from tilepick.devices.discovery import local_device
from tilepick.dtypes import ITEM_BYTES, SCALE_BLOCK, SCALED
from tilepick.errors import DeviceError
from tilepick.formula import cdiv
from tilepick.models.ranker import trained_groups
from tilepick.ops.estimate import roofline_us
from tilepick.ops.gemm import OP
from tilepick.ops.gemm.problem import Gemm
from tilepick.pipelines.benchmarks import Inputs
from tilepick.pipelines.benchmarks._pytorch import place, serving_from
from tilepick.selection.locate import default_model, named_model

# Hidden size, query heads, K/V heads, head size, feed-forward size (an expert's, if any), and ranks.
_MODELS = {
    "Gemma 2 9B": (3584, 16, 8, 256, 14336, 1),
    "Gemma 2 27B": (4608, 32, 16, 128, 36864, 2),
    "gpt-oss 120B": (2880, 64, 8, 64, 2880, 1),
    "Llama 3.1 405B": (16384, 128, 8, 128, 53248, 8),
    "Mistral NeMo": (5120, 32, 8, 128, 14336, 1),
    "Phi-3 mini": (3072, 32, 32, 96, 8192, 1),
    "Qwen2.5 32B": (5120, 40, 8, 128, 27648, 4),
    "Qwen3 4B": (2560, 32, 8, 128, 9728, 1),
    "Qwen3 14B": (5120, 40, 8, 128, 17408, 2),
    "Qwen3 30B-A3B": (2048, 32, 4, 128, 768, 1),
}
_TOKENS = (1, 8, 32, 64, 160, 384, 1024, 2500, 8192)
_BANDS = {"all": (1, 8192), "m <= 64": (1, 64), "m 65 to 1,024": (65, 1024), "m above 1,024": (1025, 8192)}
_VALUES, _TURNS, _GRAPH_US, _MOST_LAUNCHES = 1 << 29, 6, 1500, 128

Launch = Callable[[int], Any]


def run(inputs: Inputs) -> dict[str, Any]:
    """Speed-ups are PyTorch's time over ours. `--problems` takes a sample for each dtype."""
    if not (where := place()).on_gpu:
        raise DeviceError("this suite needs a GPU")
    with serving_from(inputs.model):
        results = {dtype: race(dtype, inputs) for dtype in ("bf16", *SCALED)}
    return {"device": where.facts()["device"], "versions": where.facts()["versions"], **results}


def unseen_layers(dtype: str, inputs: Inputs) -> list[Gemm]:
    folder = named_model(OP, inputs.model) or default_model(OP, local_device(), ("bf16", "rcr", "none"))
    seen = trained_groups(folder) if folder else set()
    # cuBLAS takes only whole blocks, and lines of scales that are multiples of 16 bytes.
    step, rows = (SCALE_BLOCK, 4) if dtype == "fp8_block" else (1, 1)
    layers = sorted({(n, k) for n, k in _projections() if n % step == k % (step * rows) == 0} - seen)
    problems = [Gemm(cdiv(m, rows) * rows, n, k, dtype=dtype) for n, k in layers for m in _TOKENS]
    return random.Random(inputs.seed).sample(problems, min(inputs.problems or len(problems), len(problems)))


def race(dtype: str, inputs: Inputs) -> dict[str, Any]:
    import torch

    from tilepick.integrations import torch as tp

    problems = unseen_layers(dtype, inputs)
    tp.warm_up(torch.nn.Linear(1, 1, device="cuda", dtype=torch.bfloat16), [], products=problems)
    values = torch.randn(_VALUES, device="cuda", dtype=torch.bfloat16)
    values = values.to(torch.float8_e4m3fn) if dtype in SCALED else values
    speedups, refused = {}, []
    tp.stats(reset=True)
    for p in problems:
        ours, theirs, copies = _contenders(p, values)
        try:
            expected = theirs(0).float()
        except (RuntimeError, ValueError):
            refused.append(str(p))
            continue
        if not (ours(0).float() - expected).norm() <= 0.01 * expected.norm():
            raise DeviceError(f"tilepick and PyTorch disagree on {p}")
        launches = min(
            max(copies, cdiv(_GRAPH_US, round(roofline_us(OP, local_device(), p)))), _MOST_LAUNCHES
        )
        ours_us, theirs_us = _network_us([ours, theirs], max(launches, 2))
        speedups[p] = theirs_us / ours_us
    bands = {
        name: [x for p, x in speedups.items() if low <= p.m <= high] for name, (low, high) in _BANDS.items()
    }
    return {
        "problems": len(speedups),
        **{name: geometric_mean(ratios) for name, ratios in bands.items() if ratios},
        "losses over 3%": sum(ratio < 0.97 for ratio in speedups.values()),
        "worst": {str(p): speedups[p] for p in sorted(speedups, key=speedups.__getitem__)[:3]},
        "refused by PyTorch": len(refused),
        "left to PyTorch": tp.stats()["left_to_pytorch"],
    }


def _projections() -> Iterator[tuple[int, int]]:
    for hidden, heads, kv_heads, size, inner, ranks in _MODELS.values():
        yield (heads + 2 * kv_heads) * size // ranks, hidden
        yield hidden, heads * size // ranks
        yield 2 * inner // ranks, hidden
        yield hidden, inner // ranks


def _contenders(p: Gemm, values: Any) -> tuple[Launch, Launch, int]:
    """Ours and PyTorch's, and how many weights they take turns at so that none stays in the cache."""
    import torch

    from tilepick.integrations import torch as tp

    copies = min(cdiv(3 * local_device().cache_bytes, p.n * p.k * ITEM_BYTES[p.dtype]), _MOST_LAUNCHES)
    x, weights = values[-p.m * p.k :].view(p.m, p.k), values[: copies * p.n * p.k].view(copies, p.n, p.k)
    if p.dtype not in SCALED:
        linear = torch.nn.functional.linear
        return lambda i: tp.linear(x, weights[i % copies]), lambda i: linear(x, weights[i % copies]), copies
    depth, across = (p.k // SCALE_BLOCK, p.n // SCALE_BLOCK) if p.dtype == "fp8_block" else (1, p.n)
    scales = [torch.rand(*shape, device="cuda").t() + 0.5 for shape in ((depth, p.m), (across, depth))]
    if p.dtype == "fp8_row":
        scales = [scales[0].flatten().view(p.m, 1), scales[1].flatten().view(1, p.n)]
    return (
        lambda i: tp.scaled_mm(x, weights[i % copies].t(), *scales),
        lambda i: torch._scaled_mm(x, weights[i % copies].t(), *scales, out_dtype=torch.bfloat16),
        copies,
    )


def _network_us(contenders: list[Launch], launches: int) -> list[float]:
    """A small ordinary kernel runs before each launch, as a norm would, and its own time is taken off."""
    import torch

    from tilepick.pipelines.benchmarks._graphs import captured, median_us

    small = torch.zeros(1024, device="cuda")

    def network(launch: Launch) -> None:
        for index in range(launches):
            small.add_(1)
            launch(index)

    alone = [*contenders, lambda index: None]
    replays = {str(place): captured(partial(network, launch)) for place, launch in enumerate(alone)}
    *times, idle = median_us(replays, _TURNS).values()
    return [(time - idle) / launches for time in times]
