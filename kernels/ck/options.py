"""Which CK to use, and how."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from tilepick.devices.description import Device
from tilepick.errors import InputError, unknown

VERIFIERS = {"gpu": 2, "cpu": 1}


@dataclass(frozen=True)
class CkOptions:
    """These options choose CK's kernels.

    Give `build_dir` for the tile engine's executables, or `ck_dir` for the dispatcher.
    """

    build_dir: Path | None = None
    device: Device | None = None  # by default, this machine's GPU
    skip_build: bool = False
    build_seconds: float = 600  # for one step of ninja, or one kernel of the dispatcher
    run_seconds: float = 120  # for one kernel on one problem
    benchmark_jobs: int = 1
    verify: str = "gpu"
    only: Collection[str] | None = None  # narrows the pool, to a model's kernels, say
    deadline: float | None = None  # on time.monotonic's clock
    ck_dir: Path | None = None
    ck_config: Path | None = None  # the dispatcher's sweep, as JSON

    def __post_init__(self) -> None:
        if self.verify not in VERIFIERS:
            raise unknown("--verify", self.verify, VERIFIERS)
        if not all(0 < seconds <= 1e6 for seconds in (self.build_seconds, self.run_seconds)):
            raise InputError("--build-timeout and --timeout must be more than 0 seconds, and at most 1000000")
        if self.build_dir is None and self.ck_dir is None:
            raise InputError(
                "the ck backend needs --ck-dir DIR, a CK checkout, or --build-dir DIR, a build folder"
            )
        if self.build_dir and (self.ck_dir or self.ck_config):
            raise InputError(
                "--build-dir is for CK's executables, and --ck-dir and --ck-config for its dispatcher"
            )
        if self.build_dir and not self.build_dir.is_dir():
            raise InputError(f"{self.build_dir} is not a folder; --build-dir is where cmake configured CK")
        if self.ck_dir and (self.benchmark_jobs > 1 or self.verify != "gpu"):
            raise InputError(
                "--verify and --benchmark-jobs are for CK's executables; leave them out with --ck-dir"
            )
