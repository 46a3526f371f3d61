"""GEMM's kernel sources."""

from collections.abc import Callable

from tilepick.devices.capabilities import Capability
from tilepick.devices.description import Device
from tilepick.dtypes import SCALED, element_dtype
from tilepick.kernel import Kernel
from tilepick.ops.gemm import amd_pool, blackwell_pool, cpu, cuda, cuda_pool, names, triton, triton_pool
from tilepick.ops.gemm.problem import offered
from tilepick.ops.problem import Variant
from tilepick.ops.source import KernelSource

_Pool = Callable[[Device, str, str, str], list[Kernel]]


def _by_variant(pool: _Pool) -> Callable[[Device, Variant], list[Kernel]]:
    """Adapt a pool to variants. Every source writes a row-major C. Scales are for `x @ w.T`."""

    def kernels(device: Device, variant: Variant) -> list[Kernel]:
        dtype, layout, epilogue = variant
        if element_dtype(dtype) not in device.peak_tflops or not offered(dtype, layout, epilogue):
            return []
        suits = layout == "rcr" if dtype in SCALED else layout[2] == "r"
        return pool(device, dtype, layout, epilogue) if suits else []

    return kernels


def _triton_pool(device: Device, dtype: str, layout: str, epilogue: str) -> list[Kernel]:
    if device.has(Capability.TMA) and not device.has(Capability.WGMMA):
        return blackwell_pool.pool(device, dtype, layout, epilogue)
    return (amd_pool if device.vendor == "amd" else triton_pool).pool(device, dtype, layout, epilogue)


SOURCES = (
    KernelSource(
        family="cpu",
        backend="cpu",
        suits=lambda device: device.vendor == "cpu",
        pool=_by_variant(cpu.pool),
        configuration=cpu.CpuGemm,
        parse=names.parse_cpu,
        toolchain="c",
        launcher="tilepick.kernels.ops.gemm.cpu.launcher:LAUNCHER",
    ),
    KernelSource(
        family="triton",
        backend="triton",
        suits=lambda device: device.vendor != "cpu",
        pool=_by_variant(_triton_pool),
        configuration=triton.TritonGemm,
        parse=names.parse_triton,
        toolchain="triton",
        launcher="tilepick.kernels.ops.gemm.triton.launcher:LAUNCHER",
    ),
    KernelSource(
        family="cuda",
        backend="triton",
        suits=lambda device: device.has(Capability.WGMMA, Capability.TMA, Capability.CLUSTERS),
        pool=_by_variant(cuda_pool.pool),
        configuration=cuda.CudaGemm,
        parse=names.parse_cuda,
        toolchain="nvrtc",
        launcher="tilepick.kernels.ops.gemm.cuda_sm90.launcher:LAUNCHER",
    ),
)
