"""Compiles pools of kernels for any GPU and says what each binary holds."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import joblib
from rich.progress import Progress

from tilepick.datagen.sweep.pools import build_pool, pool_for, spread
from tilepick.devices.description import Device
from tilepick.errors import InputError
from tilepick.kernel import Kernel
from tilepick.kernels.harness.driver_runner import build_kernels
from tilepick.kernels.harness.launcher_lookup import launcher_for
from tilepick.kernels.runner import Build, Runner
from tilepick.kernels.toolchains.binary import Binary
from tilepick.kernels.toolchains.compilers import BUILD_SECONDS, Compilers
from tilepick.kernels.toolchains.inspect import instruction_mix
from tilepick.kernels.toolchains.opcodes import TRAIT_PREFIX, stored_mix
from tilepick.ops.op import Op, own_dtypes
from tilepick.ops.problem import Variant


def kernels_to_build(op: Op, device: Device, variants: Sequence[Variant], most: int | None) -> list[Kernel]:
    pools = [spread(_pool(op, device, variant), most) for variant in variants]
    return list({kernel.name: kernel for pool in pools for kernel in pool}.values())


def build_report(
    op: Op,
    device: Device,
    kernels: Sequence[Kernel],
    jobs: int,
    progress: Progress,
    seconds: float | None = None,
) -> list[dict[str, Any]]:
    """Build kernels and return an entry for each.

    The binaries stay in the cache, where datagen finds them.
    """
    advance = partial(progress.advance, progress.add_task("building", total=len(kernels)))
    built = build_kernels(
        launcher_for(op, "triton"), device, kernels, jobs, advance, Compilers(seconds or BUILD_SECONDS)
    )
    # Threads suffice: the time goes to NVIDIA's disassembler, a process of its own.
    return joblib.Parallel(jobs, prefer="threads")(joblib.delayed(_entry)(*pair, device) for pair in built)


def runner_report(
    runner: Runner, variants: Sequence[Variant], most: int | None, jobs: int, progress: Progress
) -> list[dict[str, Any]]:
    """Return an entry for each kernel of a runner that builds them itself, as CK's does."""
    kernels = {kernel.name: kernel for variant in variants for kernel in pool_for(runner, variant, most)}
    builds = build_pool(runner, list(kernels.values()), jobs, progress)
    return [_entry(build, None, runner.device) for build in builds]


def _pool(op: Op, device: Device, variant: Variant) -> list[Kernel]:
    if kernels := op.pool(device, variant):
        return kernels
    raise InputError(
        f"there are no {op.name} kernels for {op.problem.label(tuple(map(str, variant)))} on {device.arch}; "
        f"choose another variant (there are some in {', '.join(own_dtypes(op, device))})"
    )


def _entry(build: Build, binary: Binary | None, device: Device) -> dict[str, Any]:
    return {
        "kernel": build.kernel.name,
        "status": build.status,
        "reason": build.reason,
        **{name: value for name, value in build.resources.items() if not name.startswith(TRAIT_PREFIX)},
        "instructions": instruction_mix(binary, device) if binary else stored_mix(build.resources),
    }
