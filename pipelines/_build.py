"""Compiles pools of tilepick's kernels for any GPU and says what each binary holds."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import joblib
from rich.progress import Progress

from tilepick._device import Device
from tilepick._errors import InputError
from tilepick._kernel import Kernel
from tilepick._op import Op, own_dtypes
from tilepick._problem import Variant
from tilepick.datagen._pools import spread
from tilepick.kernels._binary import Binary
from tilepick.kernels._compilers import Compilers
from tilepick.kernels._driver_family import build_kernels
from tilepick.kernels._family import Build
from tilepick.kernels._launcher_lookup import launcher_for
from tilepick.kernels._toolchains.inspect import instruction_mix
from tilepick.kernels._toolchains.opcodes import TRAIT_PREFIX


def kernels_to_build(op: Op, device: Device, variants: Sequence[Variant], most: int | None) -> list[Kernel]:
    pools = [spread(_pool(op, device, variant), most) for variant in variants]
    return list({kernel.name: kernel for pool in pools for kernel in pool}.values())


def build_report(
    op: Op, device: Device, kernels: Sequence[Kernel], jobs: int, progress: Progress
) -> list[dict[str, Any]]:
    """An entry for each kernel. The binaries stay in the cache, where datagen finds them."""
    advance = partial(progress.advance, progress.add_task("building", total=len(kernels)))
    built = build_kernels(launcher_for(op, "triton"), device, kernels, jobs, advance, Compilers())
    # Threads suffice: the time goes to NVIDIA's disassembler, a process of its own.
    return joblib.Parallel(jobs, prefer="threads")(joblib.delayed(_entry)(*pair, device) for pair in built)


def _pool(op: Op, device: Device, variant: Variant) -> list[Kernel]:
    if kernels := op.pool(device, variant):
        return kernels
    raise InputError(
        f"there are no {op.name} kernels for {' '.join(map(str, variant))} on {device.arch}; "
        f"choose another variant (there are some in {', '.join(own_dtypes(op, device))})"
    )


def _entry(build: Build, binary: Binary | None, device: Device) -> dict[str, Any]:
    return {
        "kernel": build.kernel.name,
        "status": build.status,
        "reason": build.reason,
        **{name: value for name, value in build.resources.items() if not name.startswith(TRAIT_PREFIX)},
        "instructions": instruction_mix(binary, device) if binary else None,
    }
