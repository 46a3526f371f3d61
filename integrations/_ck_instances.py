"""The instances of Inductor's two CK back ends as kernels, and the best of them for a problem."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

from tilepick.errors import InputError, NoKernelError
from tilepick.features.names import ck_classic, ck_tile_gemm
from tilepick.features.names.ck_tile_gemm import dispatcher_name
from tilepick.features.split_k import with_split_k
from tilepick.kernel import Kernel
from tilepick.models import Ranker
from tilepick.ops.gemm.problem import Gemm, output_dtype

Instance = TypeVar("Instance")

_TILE_DTYPES = {"f16": "fp16", "f8": "fp8", "f32": "fp32"}


def instance_name(instance: Any) -> str:
    """Name an instance that is a name, a CK operation of Inductor's, or its pair of `op` and `kBatch`."""
    operation = getattr(instance, "op", instance)
    if hasattr(operation, "m_is_padded"):
        name = _tile_engine_name(operation)
    else:
        own = getattr(operation, "name", operation)
        name = str(own() if callable(own) else own)
    return with_split_k(name, int(getattr(instance, "kBatch", 1)))


def best_instances(
    instances: Iterable[Instance], problem: Gemm, ranker: Ranker, top: int, symbolic: Collection[str]
) -> list[Instance]:
    """Return the best of the instances that CK would run, fastest first.

    A size in `symbolic` passes every rule that it is in.
    """
    kernels = [(kernel_of(instance), instance) for instance in instances]
    fitting = {k.name: (k, instance) for k, instance in kernels if _excused(k, symbolic).supports(problem)}
    if not fitting:
        return []
    # The model's own record of a kernel has its registers and instructions too.
    known: dict[str, Kernel] = {}
    with suppress(NoKernelError):
        known = {dispatcher_name(entry.kernel.name): entry.kernel for entry in ranker.rank(problem)}
    offered = [
        (known.get(dispatcher_name(name), kernel), instance) for name, (kernel, instance) in fitting.items()
    ]
    by_name = {kernel.name: instance for kernel, instance in offered}
    ranked = ranker.rank(problem, [replace(kernel, rules=()) for kernel, _ in offered])
    return [by_name[entry.kernel.name] for entry in ranked[:top]]


def kernel_of(instance: Any) -> Kernel:
    name = instance_name(instance)
    is_tile = hasattr(getattr(instance, "op", instance), "m_is_padded")
    if kernel := _parsed(name, is_tile):
        return kernel
    raise InputError(f"{name[:80]!r} is not a CK GEMM instance; pass those that Inductor lists")


def written_dtype(kernel: Kernel) -> str:
    return kernel.traits.get("out_dtype") or output_dtype(kernel.traits["dtype"])


@lru_cache(maxsize=1 << 14)
def _parsed(name: str, is_tile: bool) -> Kernel | None:
    return (ck_tile_gemm if is_tile else ck_classic).parse(name)


def _tile_engine_name(op: Any) -> str:
    """Name an operation as the tile engine does.

    Inductor's own name for it leaves out its padding, and runs its sizes together.
    """
    dtype = op.datatype_a.lower()
    words = [_TILE_DTYPES.get(dtype, dtype), op.layout_a[0] + op.layout_b[0] + op.layout_c[0]]
    words += [op.pipeline, op.epilogue, op.scheduler]
    flags = [str(getattr(op, f"{size}_is_padded")).title() for size in "mnk"]
    stems = ("tile", "warp", "warp_tile")
    sizes = ["x".join(str(getattr(op, f"{stem}_{axis}")) for axis in "mnk") for stem in stems]
    return "_".join(["gemm", *map(str.lower, words), *flags, "False", *sizes])


def _excused(kernel: Kernel, sizes: Collection[str]) -> Kernel:
    """Return the kernel without its rules about some sizes."""
    if not sizes:
        return kernel
    kept = (rule for rule in kernel.rules if not set(re.findall("[a-z]+", rule.test)).intersection(sizes))
    return replace(kernel, rules=tuple(kept))
