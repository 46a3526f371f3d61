"""Options that several suites take."""

from pathlib import Path
from typing import Annotated, Any

import joblib
import typer

from tilepick.pipelines.cli._options import seconds_in

CORES: int = joblib.cpu_count()

Data = Annotated[Path, typer.Option(help="A data folder.")]
KeptData = Annotated[
    Path | None, typer.Option(help="Keep the timings here. A later run then only scores them.")
]
StoredDevice = Annotated[str | None, typer.Option(help="Which device, if the data has several.")]
Model = Annotated[Path | None, typer.Option(help="A model folder. Default: the device's.")]
Jobs = Annotated[int, typer.Option(min=1, help="Parallel builds.")]
Seed = Annotated[int, typer.Option(min=0, help="Seeds every random choice.")]


def count_of(what: str) -> Any:
    return typer.Option(min=1, help=f"How many {what}.")


def time_for(what: str) -> Any:
    return typer.Option(
        parser=lambda text: seconds_in(str(text)), metavar="DURATION", help=f"Time for {what}, as in 90s."
    )
