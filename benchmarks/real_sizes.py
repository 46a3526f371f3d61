"""Kernel time and wall time on mixed batches after a short first call, under each tuner."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any

import typer

from benchmarks._library_runs import FLA_LAYERS, TYPICAL_SIZE, Folder, Run, results_of, tilepick, working_in
from benchmarks._options import count_of
from benchmarks._pytorch import place

_FIRST = [1, 64]
_SIZES = [[1, 512], [1, 2048], [1, 4096], [4, 2048], [4, 4096], [4, 8192]]


def run(
    *,
    layer: Annotated[list[str] | None, typer.Option(help="Only this layer. May be repeated.")] = None,
    steps: Annotated[int, count_of("steps to run, each of a size drawn at random")] = 6000,
    folder: Folder = None,
) -> dict[str, Any]:
    """Every binary is compiled first, so no tuner's time is the compiler's.

    Each tuner starts with no picks.
    """
    layers = layer or [*FLA_LAYERS, "mamba2"]
    with working_in(folder) as root:

        def arm(
            name: str, options: Any, only: Any = layers, sizes: Any = _SIZES, **rest: Any
        ) -> dict[str, Any]:
            runs = [Run(x, root / "binaries", root / name / x, options, **rest) for x in only]
            return results_of(runs, root, f"real-sizes-{name}", first=_FIRST, sizes=sizes, steps=steps)

        arm("compiling", [], sizes=[], shared=True)
        best = arm("best", [], orders={"best": True})
        arms = {"tilepick": arm("tilepick", [])}
        statuses = {x: tilepick(root / "tilepick" / x, "status")["kernels"] for x in layers}
        arms["triton"] = arm("triton", None, shared=True, variables={"TRITON_CACHE_AUTOTUNING": "1"})
        cached = arm("cached", None, sizes=[], variables={"TRITON_CACHE_AUTOTUNING": "1"})
        if fla := [x for x in layers if x in FLA_LAYERS]:
            tuned = arm("typical", [], fla, sizes=[], orders={"first": TYPICAL_SIZE})
            runs = [Run(x, root / "binaries", variables=_fla_cache(root / "fla" / x, tuned[x])) for x in fla]
            arms["FLA's cache"] = results_of(runs, root, "real-sizes-fla", first=_FIRST, sizes=_SIZES)
    summary = {
        x: {
            name: _summary(results[x], arms["triton"][x], best[x])
            for name, results in arms.items()
            if x in results
        }
        | {
            "tilepick's first step, s": arms["tilepick"][x]["first_step_s"],
            "triton's first step with cache_results, s": cached[x]["first_step_s"],
            "tilepick's extra tuning, s": sum(kernel["extra_seconds"] for kernel in statuses[x]),
        }
        for x in layers
    }
    gain = geometric_mean(
        _summary(arms["tilepick"][x], arms["triton"][x], best[x])["times_faster"] for x in layers
    )
    return place().facts() | {"dtype": "bf16", **summary, "times faster than Triton": gain}


def _summary(own: Mapping[str, Any], tritons: Mapping[str, Any], best: Mapping[str, Any]) -> dict[str, Any]:
    faster = [theirs / ours for ours, theirs in zip(own["kernel_us"], tritons["kernel_us"], strict=True)]
    over = [ours / least for ours, least in zip(own["kernel_us"], best["kernel_us"], strict=True)]
    return {
        **({"steps_s": own["steps_s"]} if "steps_s" in own else {}),
        "times_faster": geometric_mean(faster),
        "times_faster_at_worst": min(faster),
        "over_the_best": geometric_mean(over),
        "over_the_best_at_worst": max(over),
    }


def _fla_cache(folder: Path, tuned: Mapping[str, Any]) -> dict[str, str]:
    """FLA ships no files for its cache, so these hold each kernel's best configuration at a typical size."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, kernel in tuned["kernels"].items():
        (folder / f"{name.rpartition('.')[2]}.json").write_text(
            json.dumps({"default_config": kernel["config"]})
        )
    return {"FLA_CACHE_MODE": "default", "FLA_CONFIG_DIR": str(folder)}
