"""Says why a kernel was picked, and which others might have been."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilepick.kernel import Kernel
from tilepick.ops.estimate import estimate, estimated_us, working_traits
from tilepick.ops.op import Op, Work
from tilepick.ops.problem import Problem
from tilepick.selection.selector import Selector, TreeSelector

_LIMITS = {
    "compute_us": "arithmetic",
    "load_us": "cache traffic",
    "latency_us": "latency",
    "memory_us": "memory",
}


def work_done(op: Op, problem: Problem, kernel: Kernel) -> Work:
    traits = working_traits(op, kernel)
    if kernel.traits.get("family") == "cpu" and "tile_k" in traits:
        # There it sizes a cache block, and the last one is cut short rather than padded.
        traits["tile_k"] = 1
    return op.work(problem, traits)


def useful_share(op: Op, problem: Problem, work: Work) -> float:
    """Return the share of the arithmetic that is not padding."""
    return op.flops(problem) / (work.blocks * work.steps * work.step_flops)


def _ranker_times(selector: TreeSelector, problem: Problem, kernels: Sequence[Kernel]) -> dict[str, float]:
    """Return the times that the model predicts on its own card, and for a borrowed variant in its twin."""
    from tilepick.models import load_ranker

    learned = selector.op.make(problem.sizes, selector.learned)
    variant = dict(zip(learned.variant_fields, selector.learned, strict=True))
    if selector.learned != selector.variant:
        kernels = [
            replace(k, traits={n: variant.get(n, value) for n, value in k.traits.items()}) for k in kernels
        ]
    return {
        entry.kernel.name: entry.time_us for entry in load_ranker(selector.folder.path).rank(learned, kernels)
    }


def explain(selector: Selector, problem: Problem, pick: Kernel, count: int) -> list[dict[str, Any]]:
    """Describe the pick and its closest rivals, with its predicted time and how it falls on the device."""
    op, device = selector.op, selector.device
    kernels = [selector.kernel(index) for index in selector.candidates(problem.sizes)]
    if isinstance(selector, TreeSelector):
        times = _ranker_times(selector, problem, kernels)
    else:
        times = {kernel.name: estimated_us(op, device, problem, kernel) for kernel in kernels}
    rows = []
    for kernel in sorted(kernels, key=lambda kernel: (kernel.name != pick.name, times[kernel.name]))[:count]:
        limits = estimate(op, device, problem, working_traits(op, kernel))
        work = work_done(op, problem, kernel)
        row = {"kernel": kernel.name, "time_us": times[kernel.name]}
        if op.counts_flops:
            row["tflops"] = op.flops(problem) / times[kernel.name] / 1e6
        if op.declaration.blocks or not op.is_declared:
            row |= {"blocks": work.blocks, "waves": work.blocks / (device.compute_units * limits.resident)}
        if not op.is_declared:
            row["useful"] = useful_share(op, problem, work)
            row["limit"] = _LIMITS[max(_LIMITS, key=limits._asdict().__getitem__)]
        rows.append(row)
    return rows


def best_unverified(op: Op, selector: TreeSelector, problem: Problem, count: int) -> list[dict[str, Any]]:
    """Return the op's configurations that the model may not name, with predicted times, fastest first."""
    from tilepick.models import load_ranker

    known, pool = set(selector.names), op.pool(selector.device, problem.variant)
    others = [kernel for kernel in pool if kernel.name not in known and kernel.supports(problem)]
    ranked = load_ranker(selector.folder.path).rank(problem, others) if others else []
    return [{"kernel": entry.kernel.name, "time_us": entry.time_us} for entry in ranked[:count]]
