"""What a bundle of another card or Triton release saves, and how good the picks of its short races are."""

from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks._library_runs import TYPICAL_SIZE, Folder, Run, efficiency, results_of, working_in
from benchmarks._pytorch import place
from tilepick.integrations.tuner.bundles import read_bundle


def run(
    *,
    bundle: Annotated[Path, typer.Option(help="One that `first_step --folder` left on the other machine.")],
    layer: Annotated[str, typer.Option(help="The layer that it is of.")] = "gated_delta_rule",
    folder: Folder = None,
) -> dict[str, Any]:
    """The run with the bundle starts from empty caches. A second run then times every configuration."""
    import triton

    with working_in(folder) as root:
        raced, exhaustive = (
            results_of([Run(layer, root / "triton", root / name, options)], root, name, first=TYPICAL_SIZE)[
                layer
            ]
            for name, options in (("foreign-raced", ["--bundle", str(bundle)]), ("foreign-exhaustive", []))
        )
    timed, listed = (
        sum(len(x["timings_us"]) for x in run["kernels"].values()) for run in (raced, exhaustive)
    )
    return place().facts() | {
        "dtype": "bf16",
        "triton": triton.__version__,
        "learned on": sorted({f"{x.identity.card}, {x.identity.compiler}" for x in read_bundle(bundle)}),
        "first_step_s": raced["first_step_s"],
        "configurations timed": f"{timed} of {listed}",
        "efficiency": efficiency(raced, exhaustive),
    }
