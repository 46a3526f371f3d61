"""C kernels on one core of this machine."""

from collections.abc import Sequence
from pathlib import Path

from tilepick.errors import InputError
from tilepick.kernels.drivers import Call, Driver
from tilepick.kernels.drivers.host import HostDriver
from tilepick.kernels.harness.driver_runner import DriverRunner
from tilepick.kernels.harness.launcher_lookup import launcher_for
from tilepick.kernels.harness.operands import Operand
from tilepick.kernels.harness.program import Program
from tilepick.kernels.toolchains.c import CRecipe, c_compiler_version
from tilepick.kernels.toolchains.cache import build_one
from tilepick.ops.op import Op


def open_driver() -> Driver:
    return HostDriver()


def open_runner(op: Op) -> DriverRunner:
    return DriverRunner(op, launcher_for(op, "cpu"), open_driver(), CpuTools, c_compiler_version())


class CpuTools:
    def __init__(self, driver: Driver) -> None:
        def load(entry: str, parameters: str) -> Program:
            recipe = CRecipe(Path(__file__).with_name("cpu_tools.c"), entry, parameters)
            return Program(driver, build_one(recipe, driver.device))

        self._comparer = load("compare", "QQQqqf")
        self._evicter = load("evict", "Qq")

    def compare(
        self, output: int, tensor: Operand, guard: int, reference: int, typical: float, result: int
    ) -> Call:
        if tensor.dtype != "fp32":
            raise InputError(f"on a CPU, outputs are verified in fp32 only, not {tensor.dtype}")
        return self._comparer.bind(1, output, reference, result, tensor.elements, guard, typical)

    def evict(self, ranges: Sequence[tuple[int, int]]) -> list[Call]:
        return [self._evicter.bind(1, address, size) for address, size in ranges]

    def idle(self) -> Call:
        return self._evicter.bind(1, 0, 0)

    def spacer(self) -> Call | None:
        return None  # function calls never overlap

    def close(self) -> None:
        """Nothing is held."""
