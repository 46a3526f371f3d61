"""Puts tilepick's tuner under Triton's autotuner, in this process and in those that it starts."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tilepick.errors import InputError
from tilepick.import_hook import when_imported
from tilepick.plugins import loaded

BUNDLE_VARIABLE, FROZEN_VARIABLE = "TILEPICK_BUNDLE", "TILEPICK_FROZEN"

PathLike = str | os.PathLike[str]


def install(bundle: PathLike | Iterable[PathLike] | None = None, frozen: bool = False) -> None:
    """Does from code what `tilepick run` does, before or after Triton and the libraries are imported.

    `bundle` is a file that `tilepick bundle` wrote, or a list of them. With `frozen`, nothing is timed or
    learned. A later call adds its bundles to the earlier ones, and never undoes `frozen`.
    """
    given: Any = bundle if isinstance(bundle, list | tuple) else [] if bundle is None else [bundle]
    if not all(isinstance(path, str | os.PathLike) for path in given):
        raise InputError(f"bundle must be the path of a file that `tilepick bundle` wrote, not {bundle!r}")
    os.environ.update(variables(given, frozen))
    when_imported(
        "triton.runtime.autotuner", lambda: loaded("tilepick.integrations.tuner.takeover:take_over")()
    )


def variables(new_bundles: Iterable[PathLike], frozen: bool) -> dict[str, str]:
    """Returns the environment variables by which a Python that starts takes up the tuner."""
    inherited = os.environ.get("PYTHONPATH", "")
    startup = str(Path(__file__).with_name("_startup"))
    folders = dict.fromkeys([startup, *(inherited.split(os.pathsep) if inherited else ())])
    found = {"PYTHONPATH": os.pathsep.join(folders)}
    if paths := dict.fromkeys([*bundles(), *(str(Path(path).absolute()) for path in new_bundles)]):
        # A path may hold a colon, but hardly a line break.
        found[BUNDLE_VARIABLE] = "\n".join(paths)
    if frozen:
        found[FROZEN_VARIABLE] = "1"
    return found


def bundles() -> list[str]:
    return os.environ.get(BUNDLE_VARIABLE, "").splitlines()


def is_frozen() -> bool:
    return os.environ.get(FROZEN_VARIABLE) == "1"
