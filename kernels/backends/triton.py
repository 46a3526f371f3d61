"""tilepick's own kernels on a GPU: Triton's, and on Hopper the CUDA GEMM too."""

from collections.abc import Sequence
from functools import cache

from tilepick.devices.description import Device
from tilepick.devices.discovery import host_gpu
from tilepick.errors import DeviceError
from tilepick.formula import cdiv
from tilepick.kernels.drivers import Call, Driver
from tilepick.kernels.drivers.cuda import CudaDriver
from tilepick.kernels.drivers.hip import HipDriver
from tilepick.kernels.harness.driver_runner import DriverRunner
from tilepick.kernels.harness.launcher_lookup import launcher_for
from tilepick.kernels.harness.operands import Operand
from tilepick.kernels.harness.program import Program
from tilepick.kernels.toolchains import require_toolchain, toolchain_names
from tilepick.kernels.toolchains.cache import build_one
from tilepick.kernels.toolchains.triton import TritonRecipe, triton_dtype, triton_version
from tilepick.ops.op import Op

_SOURCE = "tilepick.kernels.backends._triton_tools"
_BLOCK, _SPACER_BLOCK = 4096, 1024


def open_driver() -> Driver:
    if gpu := host_gpu():
        return HipDriver() if gpu.vendor == "amd" else CudaDriver()
    # A runtime may reach a GPU that has no device files, as under WSL; if not, each says what it lacks.
    reasons = []
    for driver in (CudaDriver, HipDriver):
        try:
            return driver()
        except DeviceError as error:
            reasons.append(str(error))
    raise DeviceError("For NVIDIA: {}. For AMD: {}".format(*reasons))


def open_runner(op: Op) -> DriverRunner:
    triton_version()  # a missing compiler is reported before the device is opened
    driver = open_driver()
    return DriverRunner(op, launcher_for(op, "triton"), driver, TritonTools, toolchains(op, driver.device))


def toolchains(op: Op, device: Device) -> str:
    """The compilers that the op's pool needs. A run without one would supersede that one's stored timings."""
    # The harness's own kernels are Triton's.
    names = dict.fromkeys(["triton", *toolchain_names(op, device)])
    return ", ".join(map(require_toolchain, names))


class TritonTools:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._comparer = cache(self._load_comparer)
        self._reader = self._load("read_through", {"words": "*i32", "blocks": "i32"}, {})
        # Reading leaves clean lines behind. Writing would make the timed kernel pay for the write-backs.
        self._flush_blocks = cdiv(2 * driver.device.cache_bytes, 4 * _BLOCK)
        self._flush_buffer = driver.allocate(self._flush_blocks * 4 * _BLOCK)
        driver.fill(self._flush_buffer, 1, self._flush_blocks * 4 * _BLOCK)
        self._incrementer = self._load("increment", {"values": "*i32"}, {}, _SPACER_BLOCK)
        self._incremented = driver.allocate(4 * _SPACER_BLOCK)

    def _load(
        self, function: str, signature: dict[str, str], multiples: dict[str, int], block: int = _BLOCK
    ) -> Program:
        recipe = TritonRecipe(_SOURCE, function, signature, {"BLOCK": block}, multiples, {"num_warps": 8})
        return Program(self._driver, build_one(recipe, self._driver.device))

    def _load_comparer(self, dtype: str) -> Program:
        pointers = {
            "output": f"*{triton_dtype(dtype, self._driver.device)}",
            "reference": "*fp32",
            "result": "*i32",
        }
        scalars = {"count": "i64", "guard": "i32", "typical": "fp32"}
        return self._load("compare", pointers | scalars, {"result": 4})

    def compare(
        self, output: int, tensor: Operand, guard: int, reference: int, typical: float, result: int
    ) -> Call:
        blocks = min(cdiv(tensor.elements + guard, _BLOCK), 8 * self._driver.device.compute_units)
        comparer = self._comparer(tensor.dtype)
        return comparer.bind(blocks, output, reference, result, tensor.elements, guard, typical)

    def evict(self, ranges: Sequence[tuple[int, int]]) -> list[Call]:
        return [self._reader.bind(self._flush_blocks, self._flush_buffer, self._flush_blocks)]

    def idle(self) -> Call:
        return self._reader.bind(1, self._flush_buffer, 0)

    def spacer(self) -> Call:
        return self._incrementer.bind(1, self._incremented)

    def close(self) -> None:
        self._driver.free(self._flush_buffer)
        self._driver.free(self._incremented)
