"""Runs one GEMM kernel on numpy arrays."""

from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tilepick.dtypes import SCALED
from tilepick.errors import InputError
from tilepick.kernel import Kernel
from tilepick.kernels.backends import open_driver
from tilepick.kernels.drivers import Driver
from tilepick.kernels.harness.encoding import Array
from tilepick.kernels.harness.launcher_lookup import kernel_launcher
from tilepick.kernels.harness.one_launch import DeviceArrays, backend_of, real_array
from tilepick.kernels.harness.program import Program
from tilepick.kernels.ops.gemm.operands import Epilogue
from tilepick.kernels.ops.gemm.oracle import ORACLE
from tilepick.kernels.toolchains.cache import build_one
from tilepick.ops.gemm import OP
from tilepick.ops.gemm.problem import ACTIVATIONS, Gemm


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
    of it. The result is float32. A kernel whose epilogue is an activation applies it, as `Gemm` describes.
    """
    with closing(open_driver(backend_of(kernel, OP, "select_kernel"))) as driver:
        added = None if bias is None else real_array("bias", bias)
        return run_on(driver, kernel, real_array("a", a), real_array("b", b), alpha, beta, added)


def run_on(
    driver: Driver, kernel: Kernel, a: Array, b: Array, alpha: float, beta: float, bias: Array | None
) -> Array:
    has_bias = bias is not None and beta != 0
    kernel = _for_bias(kernel, has_bias)
    problem, device = _problem(kernel, a, b), driver.device
    outputs = ORACLE.outputs(problem)
    launcher = kernel_launcher(OP, kernel)
    program = Program(driver, build_one(launcher.recipe(kernel, device), device))
    with DeviceArrays(driver) as arrays:
        inputs = {
            name: arrays.upload(matrix if order == "r" else matrix.swapaxes(-1, -2), problem.dtype)
            for name, matrix, order in zip("ab", (a, b), problem.layout, strict=False)
        }
        buffers, epilogue = arrays.buffers(inputs, outputs), Epilogue(alpha)
        if bias is not None and has_bias:
            batch_stride, down, across = _bias_strides(bias, problem)
            address = arrays.upload(bias, outputs["c"].dtype)
            epilogue = Epilogue(alpha, beta, address, down, across, batch_stride)
        driver.launch(launcher.bind(program, kernel, problem, buffers, epilogue))
        return arrays.download(buffers["c"], outputs["c"]).reshape(*a.shape[:-1], -1)


def _for_bias(kernel: Kernel, has_bias: bool) -> Kernel:
    """Without an activation, the same configuration runs with a bias or with none."""
    epilogue = kernel.traits.get("epilogue", "none")
    if epilogue == "swiglu" and has_bias:
        raise InputError(f"{kernel.name} takes no bias")
    epilogue = epilogue if epilogue in ACTIVATIONS else "bias" if has_bias else "none"
    return replace(kernel, traits={**kernel.traits, "epilogue": epilogue})


def _problem(kernel: Kernel, a: Array, b: Array) -> Gemm:
    if a.ndim not in (2, 3) or b.ndim != a.ndim or b.shape[:-1] != (*a.shape[:-2], a.shape[-1]):
        raise InputError(f"cannot multiply shapes {a.shape} and {b.shape}; give (m, k) and (k, n)")
    if kernel.traits["dtype"] in SCALED:
        raise InputError(f"{kernel.name} takes scales; call tilepick.integrations.torch.scaled_mm")
    batch = a.shape[0] if a.ndim == 3 else 1
    problem = Gemm(a.shape[-2], b.shape[-1], a.shape[-1], batch, **Gemm.built_for(kernel.traits))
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
