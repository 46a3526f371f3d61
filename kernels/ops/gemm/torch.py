"""Puts PyTorch's product, and so the vendor's library, beside a backend's own GEMM kernels.

Only `bind` imports PyTorch, so a process that plans or builds a run does not pay for it.
"""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from importlib import metadata
from itertools import chain
from types import SimpleNamespace
from typing import Any

from tilepick.devices.description import Device
from tilepick.dtypes import ITEM_BYTES, SCALE_BLOCK, element_dtype
from tilepick.errors import DeviceError
from tilepick.kernel import Kernel, Rule, multiple_of
from tilepick.kernels.drivers import Call
from tilepick.kernels.harness.launcher import Launcher
from tilepick.kernels.harness.operands import Buffers
from tilepick.kernels.harness.program import Program
from tilepick.kernels.ops.gemm.operands import measured_alpha, scale_shapes
from tilepick.kernels.toolchains.binary import Binary, Recipe
from tilepick.ops.gemm import OP
from tilepick.ops.gemm.problem import (
    WITH_BIAS,
    Gemm,
    epilogue_rules,
    epilogue_suffix,
    output_columns,
    output_dtype,
)
from tilepick.ops.problem import Variant

# What "building" gives: there is nothing to compile or load.
PLACEHOLDER = Binary(b"", "torch", [])
_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}


def size_steps(dtype: str) -> dict[str, int]:
    """What m, n and k must be multiples of."""
    if dtype == "fp8_block":
        # cuBLAS takes only whole blocks, and lines of scales that are multiples of 16 bytes.
        return {"m": 4, "n": SCALE_BLOCK, "k": 4 * SCALE_BLOCK}
    step = 16 if element_dtype(dtype) == "fp8" else 1
    return {"m": 1, "n": step, "k": step}


def torch_version() -> str:
    try:
        return f"torch {metadata.version('torch')}"
    except metadata.PackageNotFoundError:
        raise DeviceError("this times PyTorch too; run `pip install torch`") from None


@dataclass(frozen=True)
class _NoRecipe:
    def source_version(self) -> str:
        return torch_version()

    def toolchain(self) -> str:
        return torch_version()

    def target(self, device: Device) -> str:
        return device.arch

    def compile(self, device: Device) -> Binary:
        return PLACEHOLDER


@dataclass(frozen=True)
class LibraryRoutine:
    """Stands in a Call for a kernel's handle. The library chooses the grid and packs the arguments."""

    function: Callable[[], object]

    def run(self) -> None:
        try:
            self.function()
        except (RuntimeError, ValueError) as error:
            raise DeviceError(f"PyTorch failed: {str(error).splitlines()[0]}") from None


class LauncherWithTorch:
    def __init__(self, own: Launcher) -> None:
        self._own = own
        self._warmed: Gemm | None = None

    def extra_kernels(self, variant: Variant) -> list[Kernel]:
        dtype, layout, epilogue = OP.whole(variant)
        is_fp8 = element_dtype(dtype) == "fp8"
        if element_dtype(dtype) not in _DTYPES or (is_fp8 and layout != "rcr"):
            return []
        if dtype == "fp8_block" and epilogue != "none":
            return []
        rules, why = epilogue_rules(epilogue), "`torch._scaled_mm` requires it"
        if is_fp8:
            multiples = (multiple_of(size, step, why) for size, step in size_steps(dtype).items() if step > 1)
            rules = [Rule("batch < 2", why), *chain.from_iterable(multiples)]
        traits = {"family": "torch", "dtype": dtype, "layout": layout, "epilogue": epilogue}
        return [
            Kernel(f"{OP.vendor_prefix}{dtype}_{layout}{epilogue_suffix(epilogue)}", traits, tuple(rules))
        ]

    def delegate(self, kernel: Kernel) -> Launcher | None:
        return None if OP.is_vendors(kernel) else self._own

    def recipe(self, kernel: Kernel, device: Device) -> Recipe:
        return _NoRecipe() if OP.is_vendors(kernel) else self._own.recipe(kernel, device)

    def bind(self, program: Program, kernel: Kernel, problem: Gemm, buffers: Buffers) -> Call:
        if not OP.is_vendors(kernel):
            return self._own.bind(program, kernel, problem, buffers)
        routine = LibraryRoutine(product(problem, buffers, program.driver.device.vendor != "cpu"))
        # A library loads code and allocates at its first call, which must be neither timed nor captured.
        if problem != self._warmed:
            routine.run()
            self._warmed = problem
        return Call(routine)

    def reference_recipe(self, problem: Gemm, device: Device) -> Recipe:
        return self._own.reference_recipe(problem, device)

    def bind_reference(self, program: Program, problem: Gemm, buffers: Buffers) -> Call:
        return self._own.bind_reference(program, problem, buffers)


def product(p: Gemm, buffers: Buffers, on_gpu: bool) -> Callable[[], object]:
    """With an activation, the kernels that eager PyTorch runs for it."""
    import torch

    def flat(name: str, elements: int, dtype: str) -> Any:
        address, size = buffers[name], elements * ITEM_BYTES[dtype]
        if on_gpu:
            interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
            memory = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
        else:
            memory = torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=torch.uint8)
        return memory.view(getattr(torch, _DTYPES[element_dtype(dtype)]))

    def matrices(name: str, rows: int, columns: int, order: str, dtype: str) -> Any:
        values, outer = flat(name, p.batch * rows * columns, dtype), (p.batch,) if p.batch > 1 else ()
        return values.view(*outer, rows, columns) if order == "r" else values.view(*outer, columns, rows).mT

    a, b = matrices("a", p.m, p.k, p.layout[0], p.dtype), matrices("b", p.k, p.n, p.layout[1], p.dtype)
    c = matrices("c", p.m, output_columns(p.n, p.epilogue), p.layout[2], output_dtype(p.dtype))
    bias = flat("bias", p.n, output_dtype(p.dtype)) if p.epilogue in WITH_BIAS else None
    alpha, add = measured_alpha(p), torch.baddbmm if p.batch > 1 else torch.addmm
    if element_dtype(p.dtype) == "fp8":
        scales = [flat(name, math.prod(shape), "fp32") for name, shape in scale_shapes(p).items()]
        scale_a, scale_b = _as_pytorch_takes(p, scales, a.device)
        scale_a = scale_a if alpha == 1 else alpha * scale_a
        return lambda: torch._scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=c.dtype, out=c)
    if p.epilogue == "none":
        multiply = torch.bmm if p.batch > 1 else torch.mm
        return lambda: multiply(a, b, out=c)
    if p.epilogue == "bias":
        return lambda: add(bias, a, b, alpha=alpha, out=c)
    if p.epilogue == "swiglu":
        both = _gate_and_up((*c.shape[:-1], p.n), c.dtype, c.device)
        gate, up = both.chunk(2, -1)
        silu = torch.ops.aten.silu.out
        return lambda: (add(both, a, b, beta=0, alpha=alpha, out=both), silu(gate, out=c).mul_(up))
    approximate = "tanh" if p.epilogue == "gelu_tanh" else "none"
    return lambda: torch.ops.aten.gelu_(add(bias, a, b, alpha=alpha, out=c), approximate=approximate)


def _as_pytorch_takes(p: Gemm, scales: list[Any], device: Any) -> tuple[Any, Any]:
    import torch

    if p.dtype == "fp8_block":
        return scales[0].view(-1, p.m).t(), scales[1].view(-1, p.k // SCALE_BLOCK).t()
    if p.dtype == "fp8_row":
        return scales[0].view(p.m, 1), scales[1].view(1, p.n)
    return torch.ones((), device=device), torch.ones((), device=device)


@lru_cache(1)
def _gate_and_up(shape: tuple[int, ...], dtype: Any, device: Any) -> Any:
    """Kept while its problem is measured, since captured launches hold only its address."""
    import torch

    try:
        return torch.empty(shape, dtype=dtype, device=device)
    except RuntimeError as error:
        raise DeviceError(f"PyTorch failed: {str(error).splitlines()[0]}") from None
