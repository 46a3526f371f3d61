"""The options of the CK backend. Spellings with underscores are those of CK's own generator."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tilepick.devices.lookup import DeviceLike, resolve_device
from tilepick.errors import InputError
from tilepick.pipelines.cli._groups import given
from tilepick.pipelines.cli._output import say

if TYPE_CHECKING:
    from tilepick.kernels.ck.options import CkOptions

# The warm-up and repeat counts of CK's generator.
WARMUP, REPEAT = 10, 50
FAMILIES = ("ck_tile", "ck_fmha")


def _option(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Composable Kernel", **settings)


Device = Annotated[
    str | None, _option("--device", help="The GPU that runs CK, as in mi300x. Default: the one found here.")
]


@dataclass(frozen=True)
class CkSource:
    """These options say where CK's kernels come from. Each is the field of CkOptions that has its name."""

    ck_dir: Annotated[Path | None, _option(help="A CK checkout, to use its dispatcher. Implies ck.")] = None
    ck_config: Annotated[
        Path | None, _option(help="The dispatcher's sweep, as CK's JSON. Default: all that CK lists.")
    ] = None
    build_dir: Annotated[
        Path | None,
        _option("--build-dir", "--build_dir", help="A CK build folder, to use its executables. Implies ck."),
    ] = None
    skip_build: Annotated[
        bool, _option("--skip-build", "--skip_build", help="Use only what is built already.")
    ] = False

    def are_chosen(self, backend: str | None, device: DeviceLike | None = None) -> bool:
        """Say whether the options mean CK."""
        if backend == "ck" or (backend is None and (self.ck_dir or self.build_dir)):
            return True
        if given(self) or device:
            raise InputError(
                "the options under Composable Kernel in --help need --backend ck, and --ck-dir or --build-dir"
            )
        return False

    def options(self, device: DeviceLike | None, **settings: Any) -> CkOptions:
        """Return the options for CK's runner.

        `settings` are further fields of CkOptions; None leaves a default.
        """
        from tilepick.kernels.ck.options import CkOptions

        stated = {name: value for name, value in settings.items() if value is not None}
        chosen = CkOptions(device=resolve_device(device) if device else None, **given(self), **stated)
        if chosen.benchmark_jobs > 1:
            say("warning: executables that run at once share the GPU, which disturbs their times")
        return chosen


@dataclass(frozen=True)
class CkFlags(CkSource):
    """These are CK's options for a command that also runs its kernels."""

    verify: Annotated[
        str | None, _option(help="Where an executable computes its reference: gpu (default) or cpu.")
    ] = None
    benchmark_jobs: Annotated[
        int | None,
        _option(
            "--benchmark-jobs", "--num_benchmark_jobs", min=1, help="Executables to run at once. Default: 1."
        ),
    ] = None
