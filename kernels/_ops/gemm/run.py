"""Runs one GEMM kernel on numpy arrays."""

from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilepick._errors import InputError
from tilepick._kernel import Kernel
from tilepick._op import get_op
from tilepick._ops.gemm.problem import Gemm, output_dtype
from tilepick.kernels._backends import open_driver
from tilepick.kernels._cache import build_one
from tilepick.kernels._driver_family import launcher_for
from tilepick.kernels._drivers import Driver
from tilepick.kernels._encoding import Array, decode, encode
from tilepick.kernels._launcher import COUNTER_BYTES, SCRATCH_BYTES, Buffers
from tilepick.kernels._ops.gemm.operands import Epilogue
from tilepick.kernels._ops.gemm.oracle import ORACLE
from tilepick.kernels._program import Program


def run_gemm(
    kernel: Kernel,
    a: ArrayLike,
    b: ArrayLike,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    bias: ArrayLike | None = None,
) -> Array:
    """alpha · a @ b + beta · bias, computed by one of tilepick's own kernels on this machine.

    `a` is (m, k) and `b` is (k, n), or both have a leading batch axis. They are rounded to the kernel's
    dtype and copied to the device in its layout. `bias` broadcasts to the result: a row, a column or all
    of it. The result is float32.
    """
    if not isinstance(kernel, Kernel):
        raise InputError(f"run_gemm takes a kernel, such as select_kernel returns, not {kernel!r}")
    if kernel.traits.get("family") not in ("triton", "cpu"):
        raise InputError(f"{kernel.name} is not one of tilepick's own kernels, so it cannot be run here")
    with closing(open_driver(kernel.traits["family"])) as driver:
        added = None if bias is None else _real("bias", bias)
        return run_on(driver, kernel, _real("a", a), _real("b", b), alpha, beta, added)


def _real(name: str, values: ArrayLike) -> Array:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def run_on(
    driver: Driver, kernel: Kernel, a: Array, b: Array, alpha: float, beta: float, bias: Array | None
) -> Array:
    problem, device = _problem(kernel, a, b), driver.device
    shape, result_dtype = (*a.shape[:-1], problem.n), output_dtype(problem.dtype)
    launcher: Any = launcher_for(get_op("gemm"), kernel.traits["family"])
    has_bias = bias is not None and beta != 0
    program = Program(driver, build_one(launcher.recipe(kernel, device, has_bias), device))
    with ExitStack() as stack:

        def allocate(size: int) -> int:
            address = driver.allocate(size)
            stack.callback(driver.free, address)
            return address

        def upload(values: Array, dtype: str) -> int:
            content = encode(np.ascontiguousarray(values), dtype, device).tobytes()
            address = allocate(len(content))
            driver.upload(address, content)
            return address

        inputs = tuple(
            upload(matrix if order == "r" else matrix.swapaxes(-1, -2), problem.dtype)
            for matrix, order in zip((a, b), problem.layout, strict=False)
        )
        size = ORACLE.output(problem).size
        buffers = Buffers(inputs, allocate(size), allocate(SCRATCH_BYTES), allocate(COUNTER_BYTES))
        driver.fill(buffers.counters, 0, COUNTER_BYTES)
        driver.fill(buffers.output, 0xFF, size)
        epilogue = Epilogue(alpha)
        if bias is not None and has_bias:
            batch_stride, *strides = _bias_strides(bias, problem)
            epilogue = Epilogue(alpha, beta, upload(bias, result_dtype), strides[0], strides[1], batch_stride)
        driver.launch(launcher.bind(program, kernel, problem, buffers, epilogue))
        result = decode(driver.download(buffers.output, size), result_dtype, device)
    return result.astype(np.float32).reshape(shape)


def _problem(kernel: Kernel, a: Array, b: Array) -> Gemm:
    if a.ndim not in (2, 3) or b.ndim != a.ndim or b.shape[:-1] != (*a.shape[:-2], a.shape[-1]):
        raise InputError(f"cannot multiply shapes {a.shape} and {b.shape}; give (m, k) and (k, n)")
    batch = a.shape[0] if a.ndim == 3 else 1
    problem = Gemm(
        a.shape[-2], b.shape[-1], a.shape[-1], batch, kernel.traits["dtype"], kernel.traits["layout"]
    )
    if refusal := kernel.refusal(problem):
        raise InputError(f"{kernel.name} cannot run {problem}: {refusal}")
    return problem


def _bias_strides(bias: Array, problem: Gemm) -> list[int]:
    shape = (problem.batch, problem.m, problem.n)
    try:
        spread = np.broadcast_to(np.empty(bias.shape, np.uint8), shape)
    except ValueError:
        raise InputError(f"a bias of shape {bias.shape} does not broadcast to {shape}") from None
    return list(spread.strides)
