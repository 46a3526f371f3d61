"""How long the first step of flash-linear-attention's layers takes from empty caches, under each tuner."""

import os
from collections.abc import Mapping
from statistics import geometric_mean
from typing import Annotated, Any

import typer

from benchmarks._library_runs import FLA_LAYERS, Folder, Run, results_of, tilepick, working_in
from benchmarks._pytorch import place

_SIZE = [4, 4096]


def run(
    *,
    layer: Annotated[list[str] | None, typer.Option(help="Only this layer. May be repeated.")] = None,
    triton: Annotated[bool, typer.Option(help="Run Triton's own tuner too, which takes minutes.")] = True,
    folder: Folder = None,
) -> dict[str, Any]:
    """tilepick's layers have the machine in turn. The others use a core each, so they run side by side."""
    layers = layer or list(FLA_LAYERS)
    with working_in(folder) as root:

        def arm(name: str, options: Any, cache: str = "", shared: bool = True) -> dict[str, Any]:
            def one(x: str) -> Run:
                given = options and [option.format(root / f"{x}.bundle") for option in options]
                return Run(
                    x,
                    root / (cache or name) / x / "triton",
                    root / (cache or name) / x / "home",
                    given,
                    shared,
                )

            return results_of([one(x) for x in layers], root, f"first-step-{name}", first=_SIZE)

        arms = {"tilepick": arm("tilepick", [], shared=False)}
        for name in layers:
            tilepick(root / "tilepick" / name / "home", "bundle", "--out", str(root / f"{name}.bundle"))
        arms["second run"] = arm("second", [], cache="tilepick")
        arms["with a bundle"] = arm("bundle", ["--bundle", "{}"])
        # The same binaries as with the bundle, and nothing else.
        arms["floor"] = arm("floor", ["--frozen", "--bundle", "{}"])
        if triton:
            arms["triton"] = arm("triton", None)
            arms["triton, second run"] = arm("triton-second", None, cache="triton")
    seconds = {name: {x: results[x]["first_step_s"] for x in layers} for name, results in arms.items()}
    summary: dict[str, Any] = {"cores": len(os.sched_getaffinity(0)), "first_step_s": seconds}
    if triton:
        sooner = {x: seconds["triton"][x] / seconds["tilepick"][x] for x in layers}
        summary["times_sooner"] = sooner | {"geometric mean": geometric_mean(sooner.values())}
        summary["efficiency"] = {x: _efficiency(arms["tilepick"][x], arms["triton"][x]) for x in layers}
    return place().facts() | {"dtype": "bf16"} | summary


def _efficiency(ours: Mapping[str, Any], tritons: Mapping[str, Any]) -> dict[str, float]:
    """Scores our picks on Triton's own times of every configuration, by which its picks are the best."""
    pairs = [
        (min(times.values()), times[ours["kernels"][name]["pick"]])
        for name, kernel in tritons["kernels"].items()
        if (times := kernel["timings_us"])
    ]
    shares = [best / picked for best, picked in pairs]
    whole = sum(best for best, _ in pairs) / sum(picked for _, picked in pairs)
    return {
        "kernels": len(pairs),
        "of their sum": whole,
        "mean": sum(shares) / len(shares),
        "worst": min(shares),
    }
