"""The picks that lost most, each beside the kernel that beat it."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilepick.features.matrix import wave_fill
from tilepick.features.names import describe
from tilepick.kernel import Kernel
from tilepick.models.dataset import Dataset
from tilepick.models.ranker import load_pool
from tilepick.ops.problem import Problem
from tilepick.pipelines.explain import useful_share, work_done
from tilepick.pipelines.report._html import Html, code, note, table, tag
from tilepick.pipelines.report._winners import tile_sides
from tilepick.selection.model_folder import ModelFolder

_STATES = {
    "failed": "The pick failed on this problem.",
    "unlisted": "The pick is not among the few fastest that the table lists, and may be unable to run.",
    "unmeasured": "The data has no row for the pick, so its speed is unknown.",
    "none": "No kernel of the model can run this problem.",
}
# Smaller differences in the estimate explain nothing.
_NOTABLE = 1.15


def worst_picks(model: ModelFolder, data: Dataset, worst: Sequence[Mapping[str, Any]]) -> list[Html]:
    losses = [entry for entry in worst if entry["efficiency"] < 1]
    if not losses:
        return [note("Every pick was the fastest kernel measured.")]
    pools = (kernel for variant in model.variants for kernel in load_pool(model, variant))
    known = {kernel.name: kernel for kernel in (*pools, *data.kernels)}
    fields = data.op.problem.size_fields + data.op.problem.variant_fields
    parts = [note("The reasons are worked out from the kernels' traits: likely causes, not a profile.")]
    for entry in losses:
        problem = data.op.problem(**{name: entry[name] for name in fields})
        kernels = {
            role: known.get(name) or describe(name, device=data.device)
            for role in ("pick", "best")
            if (name := entry[role])
        }
        falls = {role: _fall(data, problem, kernel) for role, kernel in kernels.items()}
        why = _STATES.get(entry["state"]) or " ".join([*_causes(**falls), _differences(**kernels)])
        rows = ([role, code(kernel.name), *_columns(falls[role])] for role, kernel in kernels.items())
        parts.append(
            tag(
                "article",
                tag("h3", tag("span", f"{entry['efficiency']:.1%}", class_="loss"), str(problem)),
                table(["", "kernel", "blocks", "device busy", "useful FLOPs"], rows, text_columns=2),
                tag("p", why),
            )
        )
    return parts


def _fall(data: Dataset, problem: Problem, kernel: Kernel) -> dict[str, float] | None:
    """Return how a kernel's blocks fall on the device; None where its tile would be a guess."""
    op, units = data.op, data.device.compute_units
    if not tile_sides(op) or any(name not in kernel.traits for name in tile_sides(op)):
        return None
    work = work_done(op, problem, kernel)
    return {
        "blocks": work.blocks,
        "busy": wave_fill(work.blocks, units),
        "useful": useful_share(op, problem, work),
        "loaded": work.blocks * work.steps * work.step_bytes,
    }


def _columns(fall: Mapping[str, float] | None) -> list[str]:
    return [f"{fall['blocks']:,.0f}", f"{fall['busy']:.0%}", f"{fall['useful']:.0%}"] if fall else [""] * 3


def _causes(pick: Mapping[str, float] | None, best: Mapping[str, float] | None) -> list[str]:
    if not pick or not best:
        return []
    ratios = {
        "Padding makes the pick do {:.1f}× the arithmetic.": best["useful"] / pick["useful"],
        "The best kernel keeps {:.1f}× as much of the device busy.": best["busy"] / pick["busy"],
        "The pick's tiles load {:.1f}× the bytes.": pick["loaded"] / best["loaded"],
    }
    notable = [text.format(ratio) for text, ratio in ratios.items() if ratio >= _NOTABLE]
    return notable or ["Padding, idle units and bytes loaded do not explain the loss."]


def _differences(pick: Kernel, best: Kernel) -> str:
    if not pick.traits or not best.traits:
        return "One of the two has no traits to compare."
    changes = [
        f"{name} {value} → {best.traits[name]}"
        for name, value in pick.traits.items()
        if best.traits.get(name, value) != value
    ]
    return f"From pick to best: {', '.join(changes)}." if changes else "Their traits do not tell them apart."
