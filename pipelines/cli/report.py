"""The command that writes a page about a model."""

from pathlib import Path
from typing import Annotated

import typer

from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._output import print_json, say
from tilepick.selection.model_folder import ModelFolder


def report(
    model: options.Model,
    data: options.Data,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")],
    device: options.StoredDevice = None,
    json: options.Json = False,
) -> None:
    """Write one HTML page: efficiency, winners, worst picks, roofline, the vendor, features and failures."""
    folder = ModelFolder(model)
    from tilepick.datagen.store.load import load_dataset
    from tilepick.pipelines.evaluate import trained_cache, unseen_scores
    from tilepick.pipelines.report import write_report

    measured = load_dataset(data, device, trained_cache(folder))
    scores = unseen_scores(folder, measured, say)
    write_report(out, folder, measured, scores, data)
    if not scores:
        say("warning: no scores, as the model has seen all of this data; train it without --no-score")
    print_json({"report": str(out), "scores": scores}) if json else print(f"Wrote {out}")


COMMANDS = {"report": report}
