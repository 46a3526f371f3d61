"""The Runner seam: a source of kernels that can list, build and measure them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from tilepick.devices.description import Device
from tilepick.errors import InputError, unknown
from tilepick.kernel import Kernel, Trait
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant

FAILURES = ("unsupported", "build_failed", "wrong", "timeout", "crashed")
CACHE_MODES = ("cold", "warm")
# Launches are timed back to back, or with an ordinary kernel between them and only the weights cold.
CHAIN, NETWORK = TIMING_METHODS = ("chain", "network")

Progress = Callable[[], None]


@dataclass(frozen=True)
class Build:
    """The outcome of building one kernel. `status` is "ok" or one of FAILURES, which has a `reason`."""

    kernel: Kernel
    status: str = "ok"
    reason: str | None = None
    resources: Mapping[str, Trait] = field(default_factory=dict)  # registers, spills, shared_bytes, ...
    source: str = ""  # identifies the version of the kernel's source

    @cached_property
    def described_kernel(self) -> Kernel:
        """The kernel, with its resources among its traits."""
        return self.kernel.with_stated(self.resources)


@dataclass(frozen=True)
class Measurement:
    """One kernel on one problem. A failure has a reason and no time."""

    kernel: str
    status: str = "ok"
    reason: str | None = None
    samples_us: tuple[float, ...] = ()
    error: float | None = None  # the largest |result − reference| / (|reference| + a typical output)
    fatal: bool = False  # it took down the process that ran it
    suspect: str | None = None  # why its time is not to be trusted

    @property
    def time_us(self) -> float | None:
        """The median sample. Of two, the lower: a disturbance only ever adds time."""
        return sorted(self.samples_us)[(len(self.samples_us) - 1) // 2] if self.samples_us else None


@dataclass(frozen=True)
class Timing:
    cache: str = "cold"
    warmup: int = 1  # untimed launches before each sample
    repeat: int = 10  # the most launches that one sample averages
    seed: int = 0

    def __post_init__(self) -> None:
        if self.cache not in CACHE_MODES:
            raise unknown("cache mode", self.cache, CACHE_MODES)
        if self.warmup < 0 or self.repeat < 1:
            raise InputError("--warmup must be at least 0 and --repeat at least 1")


class Runner(Protocol):
    op: Op
    device: Device
    toolchain: str
    driver_version: str
    timing_method: str | None  # one of TIMING_METHODS; None where a user's program times itself
    size: int = 1  # its devices; that many threads may measure at once
    builds_while_timing: bool = False  # whether a build in another thread leaves its timings undisturbed
    builds_on_demand: bool = False  # whether its pools are too costly to build whole
    measured: Mapping[str, int] = {}  # how many problems each of several devices has measured
    left_out: Mapping[str, str] = {}  # why each device that it went on without was left out

    def pool(self, variant: Variant) -> list[Kernel]:
        """Every kernel for a variant. Each one's rules say which problems it supports."""

    def source_version(self, kernel: Kernel) -> str:
        """What its Build's `source` would be, without building it."""

    def build(self, kernels: Sequence[Kernel], jobs: int, progress: Progress | None = None) -> list[Build]:
        """One outcome a kernel, in order. A failure is an outcome, not an exception."""

    def measure(
        self, problem: Problem, kernels: Sequence[Kernel], timing: Timing, deadline: float | None = None
    ) -> list[Measurement]:
        """Verify and time built kernels. Those not started by `deadline` (time.monotonic) are left out."""

    def close(self) -> None: ...
