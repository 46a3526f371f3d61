"""Runs one attention kernel on numpy arrays."""

import math
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from tilepick._errors import InputError
from tilepick._kernel import Kernel
from tilepick._op import get_op
from tilepick._ops.fmha.problem import Attention
from tilepick.kernels._backends import open_driver
from tilepick.kernels._driver_family import build_kernels, launcher_for
from tilepick.kernels._drivers import Driver
from tilepick.kernels._encoding import Array, decode, encode
from tilepick.kernels._launcher import COUNTER_BYTES, SCRATCH_BYTES, Buffers
from tilepick.kernels._ops.fmha.oracle import ORACLE
from tilepick.kernels._program import Program


def run_attention(
    kernel: Kernel,
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool | str = False,
    scale: float | None = None,
    layout: str = "bshd",
) -> Array:
    """softmax(scale · q · kᵀ) · v, computed by one of tilepick's own kernels on this machine.

    The arrays have four axes in the order of `layout`, and are rounded to the kernel's dtype. `causal` is as
    for `select_attention_kernel`. `scale` defaults to 1 / √head_dim. The result is float32.
    """
    if not kernel.name.startswith(("triton_fmha_", "cpu_fmha_")):
        raise InputError(f"{kernel.name} is not one of tilepick's own attention kernels; pick one that is")
    with closing(open_driver(kernel.traits["family"])) as driver:
        return run_on(driver, kernel, (q, k, v), causal, scale, layout)


def run_on(
    driver: Driver,
    kernel: Kernel,
    inputs: tuple[Array, Array, Array],
    causal: bool | str,
    scale: float | None,
    layout: str,
) -> Array:
    problem, device = _problem(kernel, inputs, causal, layout), driver.device
    scale = 1 / math.sqrt(problem.head_dim) if scale is None else scale
    if not 1e-30 < scale < 1e30:
        raise InputError(f"scale must be positive and finite, not {scale!r}; negate q for a negative one")
    launcher: Any = launcher_for(get_op("fmha"), kernel.traits["family"])
    ((build, binary),) = build_kernels(launcher, device, [kernel], jobs=1)
    if binary is None:
        raise InputError(f"{kernel.name} cannot run on {device}: {build.reason}")
    with ExitStack() as stack:

        def allocate(size: int) -> int:
            address = driver.allocate(size)
            stack.callback(driver.free, address)
            return address

        addresses = tuple(allocate(tensor.size) for tensor in ORACLE.inputs(problem))
        for address, values in zip(addresses, inputs, strict=True):
            driver.upload(address, encode(np.ascontiguousarray(values), problem.dtype, device).tobytes())
        size = ORACLE.output(problem).size
        buffers = Buffers(addresses, allocate(size), allocate(SCRATCH_BYTES), allocate(COUNTER_BYTES))
        driver.fill(buffers.counters, 0, COUNTER_BYTES)
        driver.fill(buffers.output, 0xFF, size)
        driver.launch(launcher.bind(Program(driver, binary), kernel, problem, buffers, scale))
        result = decode(driver.download(buffers.output, size), problem.dtype, device)
    return result.astype(np.float32).reshape(*inputs[0].shape[:3], problem.v_dim)


def _problem(
    kernel: Kernel, inputs: tuple[Array, Array, Array], causal: bool | str, layout: str
) -> Attention:
    q, k, v = (values.shape for values in inputs)
    layout, mask = Attention.canonical("layout", layout), Attention.canonical("mask", causal)
    if not len(q) == len(k) == len(v) == 4 or k[:3] != v[:3] or (q[0], q[3]) != (k[0], k[3]):
        raise InputError(f"shapes {q}, {k} and {v} are not those of q, k and v; give four axes, as {layout}")
    s, h = layout.index("s"), layout.index("h")
    problem = Attention(q[0], q[h], q[s], k[s], q[3], k[h], v[3], kernel.traits["dtype"], mask, layout)
    if refusal := kernel.refusal(problem):
        raise InputError(f"{kernel.name} cannot run {problem}: {refusal}")
    return problem
