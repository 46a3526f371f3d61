"""Starts the program in _library_layer.py under Triton or under `tilepick run`, each with its own caches."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from benchmarks._pytorch import place
from tilepick.errors import DeviceError, TilepickError

FLA_LAYERS = ("gated_delta_rule", "gla", "kda")
TYPICAL_SIZE = [4, 4096]
TILEPICK = [sys.executable, "-c", "import sys; from tilepick.pipelines.cli import main; sys.exit(main())"]
Folder = Annotated[Path | None, typer.Option(help="Keep the caches, the bundles and the raw results here.")]


@dataclass(frozen=True)
class Run:
    """`options` are those of `tilepick run`, or None for Triton alone.

    `shared` runs may overlap each other.
    """

    layer: str
    cache: Path
    home: Path | None = None
    options: Sequence[str] | None = None
    shared: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)
    orders: Mapping[str, Any] = field(default_factory=dict)


@contextmanager
def working_in(folder: Path | None) -> Iterator[Path]:
    if not place().on_gpu or not find_spec("fla"):
        raise DeviceError("this suite needs a GPU, and on PYTHONPATH what `make check-libraries` installs")
    with TemporaryDirectory() as scratch:
        (chosen := (folder or Path(scratch)).absolute()).mkdir(parents=True, exist_ok=True)
        yield chosen


def results_of(runs: Sequence[Run], folder: Path, name: str, **orders: Any) -> dict[str, Any]:
    """Returns each run's results by its layer.

    Those that the folder has under this name are not run again.
    """
    kept = folder / f"{name}.json"
    found = json.loads(kept.read_text()) if kept.exists() else {}
    started = {run.layer: _start(run, folder, orders) for run in runs if run.layer not in found}
    for process in started.values():
        while (line := process.stdout.readline()) and line != "ready\n":  # type: ignore[union-attr]
            pass
    for process in started.values():
        process.stdin.close()  # type: ignore[union-attr]
    for layer, process in started.items():
        printed = process.stdout.read()  # type: ignore[union-attr]
        if process.wait():
            raise TilepickError(f"{layer} failed in {name}; see its message above")
        found[layer] = json.loads(printed.splitlines()[-1])
        kept.write_text(json.dumps(found))
    return {run.layer: found[run.layer] for run in runs}


def efficiency(ours: Mapping[str, Any], exhaustive: Mapping[str, Any]) -> dict[str, float]:
    """Scores a run's picks on another run's times of every configuration, noise and all."""
    pairs = [
        (min(times.values()), times[ours["kernels"][name]["pick"]])
        for name, kernel in exhaustive["kernels"].items()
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


def tilepick(home: Path, *arguments: str) -> Any:
    environment = os.environ | {"TILEPICK_HOME": str(home)}
    return json.loads(subprocess.check_output([*TILEPICK, *arguments, "--json"], env=environment))


def _start(run: Run, folder: Path, orders: Mapping[str, Any]) -> "subprocess.Popen[str]":
    given = {"layer": run.layer, "lock": str(folder / "lock"), "shared": run.shared, "sizes": [], "steps": 0}
    program = Path(__file__).with_name("_library_layer.py")
    command = [
        sys.executable,
        "-P",
        str(program),
        json.dumps(given | {"best": False, **orders, **run.orders}),
    ]
    if run.options is not None:
        command = [*TILEPICK, "run", *run.options, "--", *command]
    variables = {"TRITON_CACHE_DIR": str(run.cache), "TILEPICK_HOME": str(run.home or folder / "unused")}
    pipe, environment = subprocess.PIPE, {**os.environ, **variables, **run.variables}
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
