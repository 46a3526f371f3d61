"""The picked GEMM beside `torch.mm`, or `torch._scaled_mm` for fp8, verified and timed by one harness."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any

from benchmarks._options import CORES, Jobs, Model, Seed, count_of
from benchmarks._unseen_gemms import unseen_gemms
from tilepick.datagen.shapes import ShapeRequest
from tilepick.errors import DeviceError, NoKernelError
from tilepick.formula import cdiv
from tilepick.kernel import Kernel
from tilepick.kernels.backends.torch import open_runner
from tilepick.kernels.ops.gemm.torch import size_steps, torch_version
from tilepick.kernels.runner import Runner, Timing
from tilepick.models.ranker import trained_groups
from tilepick.ops.gemm.problem import Gemm
from tilepick.ops.lookup import get_op
from tilepick.ops.problem import Variant
from tilepick.pipelines.bands import M_BANDS
from tilepick.selection.locate import default_model, named_model
from tilepick.selection.select import selector_for
from tilepick.selection.selector import Selector

_VARIANTS = [
    ("bf16", "rcr", "none"),
    ("fp8_row", "rcr", "none"),
    ("fp8_block", "rcr", "none"),
    ("fp16", "rcr", "none"),
    ("fp8", "rcr", "none"),
    ("fp16", "rrr", "none"),
    ("fp16", "crr", "none"),
    ("fp16", "ccr", "none"),
]
_CPU_VARIANTS = [("fp32", "rcr", "none")]
_WORST = 10


def run(
    *,
    problems: Annotated[
        int, count_of("problems of the first variant. Each other gets a fifth as many")
    ] = 400,
    model: Model = None,
    jobs: Jobs = CORES,
    seed: Seed = 0,
) -> dict[str, Any]:
    op = get_op("gemm")
    with closing(open_runner(op)) as runner:
        device = runner.device
        variants, named = (
            _CPU_VARIANTS if device.vendor == "cpu" else _VARIANTS,
            named_model(op, model),
        )
        contests: dict[str, _Contest] = {}
        for variant in [v for v in variants if runner.pool(v) and (not named or v in named.variants)]:
            folder = named or default_model(op, device, variant)
            # Far from the seeds that people pass to datagen.
            request = ShapeRequest(op, variant, device, seed + (1 << 34))
            wanted, seen = (
                math.ceil(problems / 5) if contests else problems,
                trained_groups(folder) if folder else (),
            )
            steps = size_steps(variant[0])
            drawn = unseen_gemms(request, wanted, seen, step=steps["k"])
            gemms = [replace(p, m=cdiv(p.m, steps["m"]) * steps["m"]) for p in drawn]
            contests[Gemm.label(variant)] = _Contest(runner, variant, model, gemms)
        if not contests:
            raise NoKernelError(f"the model has none of {', '.join(map(Gemm.label, variants))}; pass another")
        needed = {kernel.name: kernel for contest in contests.values() for kernel in contest.kernels()}
        for build in runner.build(list(needed.values()), jobs):
            if build.status != "ok":
                raise DeviceError(f"the pick {build.kernel.name} cannot run here: {build.reason}")
        rows = {name: contest.rows() for name, contest in contests.items()}
    return {
        "device": device.card,
        "versions": f"{runner.toolchain}, {torch_version()}",
        "timing_method": runner.timing_method,
        "picks": ", ".join(sorted({contest.selector.source for contest in contests.values()})),
        "problems": {problem: row for each in rows.values() for problem, row in each.items()},
        **{name: summary(each) for name, each in rows.items()},
    }


class _Contest:
    def __init__(
        self, runner: Runner, variant: Variant, model: Path | None, problems: Sequence[Gemm]
    ) -> None:
        self._runner, self._pool = runner, {kernel.name: kernel for kernel in runner.pool(variant)}
        self.selector: Selector = selector_for("gemm", variant, runner.device, model)
        self._vendor = next(filter(self.selector.op.is_vendors, self._pool.values()))
        self._own = {problem: self._best_own(problem) for problem in problems}

    def _best_own(self, problem: Gemm) -> Kernel:
        """The pick, or what would be the pick without the vendor's library."""
        others = map(self.selector.kernel, self.selector.candidates(problem.sizes))
        for kernel in chain([self.selector.pick(problem.sizes)], others):
            if kernel.name in self._pool and not self.selector.op.is_vendors(kernel):
                return self._pool[kernel.name]
        raise NoKernelError(
            f"none of the model's kernels for {problem} is in this device's pool; pass another"
        )

    def kernels(self) -> list[Kernel]:
        return [*self._own.values(), self._vendor]

    def rows(self) -> dict[str, dict[str, Any]]:
        return {str(problem): self._row(problem, kernel) for problem, kernel in self._own.items()}

    def _row(self, p: Gemm, kernel: Kernel) -> dict[str, Any]:
        row = {"m": p.m, "aligned": p.n % 8 == p.k % 8 == 0, "kernel": kernel.name}
        row["vendor_picked"] = self.selector.op.is_vendors(self.selector.pick(p.sizes))
        timing = Timing(seed=hash(p.sizes) % 2**32)
        results = {r.kernel: r for r in self._runner.measure(p, [kernel, self._vendor], timing)}
        if failures := [f"{r.kernel}: {r.reason}" for r in results.values() if not r.time_us]:
            return row | {"failure": "; ".join(failures)}
        return row | {
            "time_us": results[kernel.name].time_us,
            "vendor_us": results[self._vendor.name].time_us,
        }


def summary(rows: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Speed-ups are the vendor's time over ours. A problem on which either failed is listed, not averaged."""
    timed = {problem: row for problem, row in rows.items() if "failure" not in row}
    speedups = {problem: row["vendor_us"] / row["time_us"] for problem, row in timed.items()}

    def by_band(ratios: dict[str, float]) -> dict[str, Any]:
        groups = {
            name: [ratio for p, ratio in ratios.items() if low <= timed[p]["m"] <= high]
            for name, (low, high) in M_BANDS.items()
        }
        return {
            name: {
                "problems": len(group),
                "geomean": geometric_mean(group),
                "lost": sum(x < 1 for x in group),
            }
            for name, group in groups.items()
            if group
        }

    result = {
        "failed": {problem: row["failure"] for problem, row in rows.items() if problem not in timed},
        # Real layers are aligned. The vendor's library is slow on the rest, which flatters a mean of all.
        "n and k multiples of 8": by_band({p: speedups[p] for p in timed if timed[p]["aligned"]}),
        "unaligned n or k": by_band({p: speedups[p] for p in timed if not timed[p]["aligned"]}),
        "own kernels": by_band(speedups),
        "worst": {
            f"{p} {timed[p]['kernel']}": speedups[p] for p in sorted(timed, key=speedups.__getitem__)[:_WORST]
        },
    }
    if picked := [problem for problem, row in timed.items() if row["vendor_picked"]]:
        result["with the vendor as a candidate"] = by_band(speedups | dict.fromkeys(picked, 1.0))
    return result
