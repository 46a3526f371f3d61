"""A route is one of CK's ways to list, build and run kernels: its tile engine, or its dispatcher."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from tilepick.kernel import Kernel
from tilepick.kernels.runner import Measurement, Timing
from tilepick.ops.problem import Problem, Variant

# Called often with the share of a build that is done. It stops the build by raising.
Report = Callable[[float], None]


class Timer(Protocol):
    """Verifies and times built kernels on one GPU, each in a process that may crash or hang."""

    def measure(
        self, problem: Problem, names: Sequence[str], timing: Timing, stopped: Callable[[], bool]
    ) -> list[Measurement]:
        """Verify and time kernels. Those that had not finished when `stopped` became true may be left out."""

    def close(self) -> None:
        """Stop the timer. Any thread may call this."""


class Route(Protocol):
    """A route lists, builds and runs CK's kernels. The runners of all of a machine's GPUs share one."""

    toolchain: str
    source: str  # identifies the version of CK, where that can be known
    compiler: Path | None  # the one that builds the kernels, where that can be known

    def kernels(self, variant: Variant) -> list[Kernel]: ...

    def binary(self, name: str) -> Path | None:
        """Return the executable or the library, if it is built."""

    def build(self, names: Sequence[str], jobs: int, report: Report) -> dict[str, str]:
        """Return why each kernel that failed did. A fault that is no one kernel's is raised."""

    def timer(self, environment: Mapping[str, str]) -> Timer: ...
