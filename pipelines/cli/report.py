"""The command that writes a page about a model."""

from pathlib import Path
from typing import Annotated

import typer

from tilepick.errors import InputError
from tilepick.pipelines.cli import _options as options
from tilepick.pipelines.cli._output import print_json, say
from tilepick.selection.model_folder import ModelFolder


def report(
    out: Annotated[Path, typer.Option(help="The HTML file to write.")] = Path("report.html"),
    model: Annotated[Path | None, typer.Option(help="The model folder.")] = None,
    data: Annotated[Path | None, typer.Option(help="The data folder.")] = None,
    device: options.StoredDevice = None,
    json: options.Json = False,
) -> None:
    """Write one HTML page: of a model and its data, or else of the winners of each tuned Triton kernel."""
    if not (model or data):
        from tilepick.pipelines.report.tuned import write_tuned_report

        kernels = write_tuned_report(out)
        print_json({"report": str(out), "kernels": kernels}) if json else print(f"Wrote {out}")
        return
    if not (model and data):
        raise InputError("give both --model and --data, or neither for the tuned Triton kernels")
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
