"""One self-contained HTML page about a model and its measurements: inline SVG, and no script."""

from pathlib import Path
from typing import Any

from tilepick.models.dataset import Dataset
from tilepick.pipelines.report._agreement import agreement
from tilepick.pipelines.report._efficiency import efficiency, headline
from tilepick.pipelines.report._failures import failures
from tilepick.pipelines.report._html import note, tag
from tilepick.pipelines.report._importance import importance
from tilepick.pipelines.report._page import write_page
from tilepick.pipelines.report._roofline import roofline
from tilepick.pipelines.report._vendor import against_vendor
from tilepick.pipelines.report._winners import winners
from tilepick.pipelines.report._worst import worst_picks
from tilepick.selection.model_folder import ModelFolder

_UNSCORED = (
    "Not scored: the model has seen every problem here and holds no held-out scores. "
    "Train it without --no-score, or report on new measurements."
)


def write_report(
    out: Path,
    model: ModelFolder,
    data: Dataset,
    scores: dict[str, Any] | None,
    data_folder: Path | None = None,
) -> None:
    """Write the report.

    `scores` is `Comparison.to_json()`. `data_folder`, where `data` is from, tells the failures apart.
    """
    timed = scores if scores and scores["slices"] else None
    sections = {
        **({"Efficiency": efficiency(timed) if timed else [note(_UNSCORED)]} if timed or not scores else {}),
        **({"Agreement": agreement(scores)} if scores and "agreement" in scores else {}),
        "Winners": winners(data),
        **({"Worst picks": worst_picks(model, data, timed["worst"])} if timed else {}),
        "Roofline": roofline(data),
        "Against the vendor": against_vendor(model, data),
        "Features": importance(model),
        "Failures": failures(data, data_folder),
    }
    anchors = {name: name.lower().replace(" ", "-") for name in sections}
    body = [
        note(_summary(model, data)),
        tag("nav", *(tag("a", name, href=f"#{anchor}") for name, anchor in anchors.items())),
        headline(timed) if timed else "",
        *(tag("section", tag("h2", name), *parts, id=anchors[name]) for name, parts in sections.items()),
    ]
    write_page(out, f"{data.op.name} on {data.device.card or data.device.name}", body)


def _summary(model: ModelFolder, data: Dataset) -> str:
    variants = ", ".join(map(data.op.problem.label, data.variants))
    caches = "".join(f", {cache} cache" for cache in data.provenance.get("cache", ()))
    methods = "".join(f", {method} timing" for method in data.provenance.get("timing_method", ()))
    trained = model.manifest.get("provenance", {}).get("trained")
    baseline = model.manifest.get("training", {}).get("baseline")
    return (
        f"{len(data):,} rows: {len(data.kernels):,} kernels on {len(data.problems):,} problems "
        f"({variants}{caches}{methods}). "
        f"The model is for {model.device}{f', trained {trained}' if trained else ''}."
        + (
            f' It lost to the baseline "{baseline}" on held-out problems, and serves that.'
            if baseline
            else ""
        )
    )
