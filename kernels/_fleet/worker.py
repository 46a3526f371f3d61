"""What runs in a timing worker: the one process that holds the device."""

from collections.abc import Callable, Mapping, Sequence

from tilepick._device import Device
from tilepick._errors import DeviceError
from tilepick._kernel import Kernel
from tilepick._problem import Problem
from tilepick.kernels._driver_family import DriverFamily
from tilepick.kernels._family import Measurement, Timing
from tilepick.kernels._launcher import Launcher

_family: DriverFamily
_kernels: dict[str, Kernel] = {}


def start(opener: Callable[[], DriverFamily]) -> tuple[str, Device, str, str, Launcher]:
    global _family
    _family = opener()
    return _family.op.name, _family.device, _family.toolchain, _family.driver_version, _family.launcher


def rehearse(problem: Problem, timing: Timing) -> None:
    _family.rehearse(problem, timing)


def measure(
    problem: Problem, names: Sequence[str], new: Mapping[str, Kernel], timing: Timing, deadline: float | None
) -> list[Measurement]:
    """MemoryError means that the problem does not fit, and leaves the worker usable.

    Each kernel is sent once, in `new`: the device would be idle while a pool was pickled for every problem.
    """
    _kernels.update(new)
    try:
        return _family.measure(problem, [_kernels[name] for name in names], timing, deadline)
    except MemoryError as error:
        _family.rehearse(problem, timing)
        raise DeviceError(f"it ran out of memory: {error}") from None
