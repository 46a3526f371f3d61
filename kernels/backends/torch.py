"""This machine's own GEMM kernels, and PyTorch's product as one more, all verified and timed alike."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from tilepick.devices.discovery import host_gpu
from tilepick.errors import DeviceError, InputError
from tilepick.kernel import Kernel
from tilepick.kernels.backends.cpu import CpuTools
from tilepick.kernels.backends.triton import TritonTools, toolchains
from tilepick.kernels.drivers import Call, Handle
from tilepick.kernels.drivers.cuda import CudaDriver
from tilepick.kernels.drivers.host import HostDriver
from tilepick.kernels.harness.driver_runner import DriverRunner
from tilepick.kernels.harness.launcher_lookup import launcher_for
from tilepick.kernels.ops.gemm.torch import (
    PLACEHOLDER,
    LauncherWithTorch,
    LibraryRoutine,
    torch_version,
)
from tilepick.kernels.runner import Measurement, Timing
from tilepick.kernels.toolchains.binary import Binary
from tilepick.kernels.toolchains.c import c_compiler_version
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem

# By default PyTorch lets cuBLAS add the parts of a split sum in 16 bits.
_LENIENCY = 8


def open_runner(op: Op) -> DriverRunner:
    if not op.vendor_prefix:
        raise InputError("the torch backend is for GEMM; leave out --backend")
    torch_version()
    # Here, since a slow import during the first measurement would pass for a kernel that hangs.
    import torch

    if host_gpu() is None:
        launcher = LauncherWithTorch(launcher_for(op, "cpu"))
        return _Runner(op, launcher, _HostDriver(), CpuTools, c_compiler_version())
    if not (torch.cuda.is_available() and torch.version.cuda):
        raise DeviceError("on a GPU, the torch backend needs NVIDIA's and a CUDA build of PyTorch")
    launcher, driver = LauncherWithTorch(launcher_for(op, "triton")), _CudaDriver()
    return _Runner(op, launcher, driver, TritonTools, toolchains(op, driver.device))


class _RunsRoutines:
    """Goes before a Driver among a class's bases, to run a library's routines as well as kernels."""

    def load(self, binary: Binary) -> Handle:
        return None if binary == PLACEHOLDER else super().load(binary)  # type: ignore[misc]

    def launch(self, call: Call) -> None:
        if isinstance(call.function, LibraryRoutine):
            call.function.run()
        else:
            super().launch(call)  # type: ignore[misc]


class _HostDriver(_RunsRoutines, HostDriver):
    @contextmanager
    def running_torch(self) -> Iterator[None]:
        """On one core, like the C kernels; the timer counts only this thread."""
        import torch

        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


class _CudaDriver(_RunsRoutines, CudaDriver):
    def running_torch(self) -> Any:
        """On this driver's stream, so that its events and captures take in PyTorch's launches."""
        import torch

        return torch.cuda.stream(torch.cuda.ExternalStream(self.stream))

    def close(self) -> None:
        import torch

        # PyTorch must let go of what it holds for the stream before that is destroyed.
        with suppress(RuntimeError):
            torch.cuda.synchronize()
            torch._C._cuda_clearCublasWorkspaces()
            torch.cuda.empty_cache()
        super().close()


class _Runner(DriverRunner):
    def measure(
        self, problem: Problem, kernels: Sequence[Kernel], timing: Timing, deadline: float | None = None
    ) -> list[Measurement]:
        driver: Any = self.driver
        with driver.running_torch():
            return super().measure(problem, kernels, timing, deadline)

    def _baselines(self, kernels: Sequence[Kernel]) -> dict[str, float]:
        return {kernel.name: _LENIENCY for kernel in kernels if self.op.is_vendors(kernel)}
