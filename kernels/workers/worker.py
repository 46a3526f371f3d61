"""What runs in a timing worker: the one process that holds the device."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilepick.devices.description import Device
from tilepick.errors import DeviceError
from tilepick.kernel import Kernel
from tilepick.kernels.harness.driver_runner import DriverRunner
from tilepick.kernels.harness.launcher import Launcher
from tilepick.kernels.runner import Measurement, Timing
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem

_runner: DriverRunner
_kernels: dict[str, Kernel] = {}


def start(opener: Callable[[], DriverRunner]) -> tuple[Op, Device, str, str, str | None, Launcher]:
    global _runner
    _runner = opened = opener()
    return (
        opened.op,
        opened.device,
        opened.toolchain,
        opened.driver_version,
        opened.timing_method,
        opened.launcher,
    )


def rehearse(problem: Problem, timing: Timing) -> None:
    _runner.rehearse(problem, timing)


def ask(method: str, *arguments: Any) -> Any:
    """Call a method that only one kind of runner offers."""
    return getattr(_runner, method)(*arguments)


def measure(
    problem: Problem, names: Sequence[str], new: Mapping[str, Kernel], timing: Timing, deadline: float | None
) -> list[Measurement]:
    """Measure a problem. MemoryError means that the problem does not fit, and leaves the worker usable.

    Each kernel is sent once, in `new`: the device would be idle while a pool was pickled for every problem.
    """
    _kernels.update(new)
    try:
        return _runner.measure(problem, [_kernels[name] for name in names], timing, deadline)
    except MemoryError as error:
        _runner.rehearse(problem, timing)
        raise DeviceError(f"it ran out of memory: {error}") from None
