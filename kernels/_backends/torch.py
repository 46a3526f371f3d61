"""This machine's own GEMM kernels, and PyTorch's product as one more, all verified and timed alike."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from tilepick._errors import DeviceError, InputError
from tilepick._host import host_gpu
from tilepick._kernel import Kernel
from tilepick._op import Op
from tilepick._ops.gemm.problem import Gemm
from tilepick._problem import Problem
from tilepick.kernels._backends.cpu import CpuTools
from tilepick.kernels._backends.triton import TritonTools
from tilepick.kernels._binary import Binary
from tilepick.kernels._driver_family import DriverFamily, launcher_for
from tilepick.kernels._drivers import Call, Handle
from tilepick.kernels._drivers.cuda import CudaDriver
from tilepick.kernels._drivers.host import HostDriver
from tilepick.kernels._family import Measurement, Timing
from tilepick.kernels._launcher import Tolerance
from tilepick.kernels._ops.gemm.oracle import GemmOracle
from tilepick.kernels._ops.gemm.torch import PLACEHOLDER, LauncherWithTorch, is_vendors, torch_version
from tilepick.kernels._toolchains.c import c_compiler_version
from tilepick.kernels._toolchains.triton import triton_version

# By default PyTorch lets cuBLAS add the parts of a split sum in 16 bits.
_LENIENCY = 8


def open_family(op: Op) -> DriverFamily:
    if op.name != "gemm":
        raise InputError(
            "the torch backend is for GEMM; for attention, run `tilepick bench --suite attention`"
        )
    torch_version()
    if host_gpu() is None:
        launcher = LauncherWithTorch(launcher_for(op, "cpu"))
        return _Family(op, launcher, _HostDriver(), CpuTools, c_compiler_version())
    import torch

    if not (torch.cuda.is_available() and torch.version.cuda):
        raise DeviceError("on a GPU, the torch backend needs NVIDIA's and a CUDA build of PyTorch")
    launcher = LauncherWithTorch(launcher_for(op, "triton"))
    return _Family(op, launcher, _CudaDriver(), TritonTools, triton_version())


class _HostDriver(HostDriver):
    def load(self, binary: Binary) -> Handle:
        return None if binary == PLACEHOLDER else super().load(binary)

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


class _CudaDriver(CudaDriver):
    def load(self, binary: Binary) -> Handle:
        return None if binary == PLACEHOLDER else super().load(binary)

    def launch(self, call: Call) -> None:
        if call.blocks:
            super().launch(call)
        else:
            call.function(call.arguments)

    def running_torch(self) -> Any:
        """On this driver's stream, so that its events and captures take in PyTorch's launches."""
        import torch

        return torch.cuda.stream(torch.cuda.ExternalStream(int(self.stream)))

    def close(self) -> None:
        import torch

        # PyTorch must let go of what it holds for the stream before that is destroyed.
        with suppress(RuntimeError):
            torch.cuda.synchronize()
            torch._C._cuda_clearCublasWorkspaces()
            torch.cuda.empty_cache()
        super().close()


class _LenientOracle(GemmOracle):
    def tolerance(self, problem: Gemm) -> Tolerance:
        strict = super().tolerance(problem)
        return strict._replace(bound=_LENIENCY * strict.bound)


class _Family(DriverFamily):
    def measure(
        self, problem: Problem, kernels: Sequence[Kernel], timing: Timing, deadline: float | None = None
    ) -> list[Measurement]:
        """The vendor's has a trial to itself, for its tolerance, and so that it is never cut short."""
        results = super().measure(problem, [k for k in kernels if not is_vendors(k)], timing, deadline)
        if vendors := list(filter(is_vendors, kernels)):
            driver: Any = self.driver
            strict, self._oracle = self._oracle, _LenientOracle()
            try:
                with driver.running_torch():
                    results += super().measure(problem, vendors, timing, deadline)
            finally:
                self._oracle = strict
        return results
