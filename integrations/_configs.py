"""Ranks the configurations of a Triton kernel that is not one of tilepick's."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilepick.devices.description import Device
from tilepick.errors import InputError, NoKernelError
from tilepick.kernel import Kernel, Trait
from tilepick.ops.estimate import assumed_traits, working_traits
from tilepick.ops.lookup import get_op
from tilepick.ops.problem import Problem
from tilepick.selection.locate import ModelLike, default_model, named_model
from tilepick.selection.model_folder import ModelFolder
from tilepick.selection.twins import twins_of

if TYPE_CHECKING:
    from tilepick.models import Ranker

DEFAULT_TOP = 4
_TILE = re.compile("(?:block|tile)_?(?:size_?)?([mnk])")
# What a kernel is taken to be unless its configuration says otherwise.
_ORDINARY: dict[str, Trait] = {
    "pipeline": "ptr",
    "persistent": False,
    "swap": False,
    "split_k": 1,
    "split_blocks": 0,
    "pack_heads": 0,
}


def check_top(top: int) -> None:
    if type(top) is not int or top < 1:
        raise InputError(f"top must be a whole number of at least 1, not {top!r}")


def kernel_of(config: Mapping[str, Any]) -> Kernel:
    """Return a configuration as a kernel, under a name that does not depend on the order of its keys.

    >>> kernel_of({"num_warps": 4, "BLOCK_SIZE_M": 64})
    Kernel(name='config_BLOCK_SIZE_M=64_num_warps=4', traits={'tile_m': 64, 'num_warps': 4})
    """
    traits: dict[str, Trait] = {}
    # A tl.constexpr holds its number in `value`.
    settings = {name: getattr(value, "value", value) for name, value in sorted(config.items())}
    for name, value in settings.items():
        tile = _TILE.fullmatch(name.lower())
        trait = f"tile_{tile[1]}" if tile else name.lower()
        traits[trait] = value if isinstance(value, Trait) else str(value)
    return Kernel("config_" + "_".join(f"{name}={value}" for name, value in settings.items()), traits)


def model_for(problem: Problem, model: ModelLike | None, device: Device) -> ModelFolder:
    """Return the model that `select_kernel` would use."""
    op = get_op(problem.op)
    if folder := named_model(op, model) or default_model(op, device, problem.variant):
        return folder
    raise NoKernelError(
        f"there is no {problem.label(problem.variant)} {op.name} model for {device}; train one"
    )


def best_first(configs: Sequence[Mapping[str, Any]], problem: Problem, folder: ModelFolder) -> list[int]:
    """Return every configuration's index. Raises NoKernelError if the model has nothing to go by."""
    ranker, problem = _ranker(folder.path, folder.manifest["checksum"]), _as_learned(problem, folder)
    kernels = [kernel_of(config) for config in configs]
    pool = [entry.kernel for entry in ranker.rank(problem)]
    places = {kernel.name: place for place, kernel in enumerate(pool)}
    relatives = [kernel for kernel in pool if kernel.traits.get("family") == "triton"] or pool
    # Those that the model was trained on go first: it has no record of the others, or has seen them fail.
    if unseen := [_completed(kernel, relatives, problem) for kernel in kernels if kernel.name not in places]:
        if len(unseen) == len(kernels) and not any("tile_m" in kernel.traits for kernel in kernels):
            raise NoKernelError(
                "the model has not seen these configurations, and none has a BLOCK_M to go by"
            )
        ranked = [entry.kernel for entry in ranker.rank(problem, unseen)]
        ranked = _varied_first(ranked, pool, problem)
        ranked.sort(key=lambda kernel: kernel.traits.get("shared_bytes", 0) > folder.device.shared_bytes)
        places |= {kernel.name: len(pool) + place for place, kernel in enumerate(ranked)}
    return sorted(range(len(kernels)), key=lambda index: places[kernels[index].name])


def _as_learned(problem: Problem, folder: ModelFolder) -> Problem:
    """Return the problem with the nearest epilogue that the model has."""
    for twin in twins_of(folder.op, problem.variant):
        fields = zip(problem.variant_fields, problem.variant, twin, strict=True)
        if twin in folder.variants and all(a == b or x in problem.optional_fields for x, a, b in fields):
            return folder.op.make(problem.sizes, twin)
    return problem


def _varied_first(ranked: Sequence[Kernel], pool: Sequence[Kernel], problem: Problem) -> list[Kernel]:
    """Reorder kernels so that near-copies come late.

    Of kernels that differ only in what the model knows nothing about, one goes before any second one.
    """
    stated = {name for kernel in pool for name in kernel.traits}
    varying = {name for name in stated if len({kernel.traits.get(name) for kernel in pool}) > 1}
    known = sorted(varying | {*assumed_traits(get_op(problem.op))})
    counts, repeats = Counter[tuple[Trait | None, ...]](), {}
    for kernel in ranked:
        counts[look := tuple(kernel.traits.get(name) for name in known)] += 1
        repeats[kernel.name] = counts[look]
    return sorted(ranked, key=lambda kernel: repeats[kernel.name])


@lru_cache(maxsize=4)
def _ranker(path: Path, checksum: int) -> "Ranker":
    """Load a ranker once.

    The checksum is in the key so that a model that is trained again is loaded again.
    """
    from tilepick.models import load_ranker

    return load_ranker(path)


def _completed(kernel: Kernel, pool: Sequence[Kernel], problem: Problem) -> Kernel:
    """Takes what a configuration does not state, such as its registers, from the most similar kernel."""
    stated = {name: value for name, value in _ORDINARY.items() if name in pool[0].traits}
    stated |= kernel.traits
    # Triton specialises a kernel on its arguments' alignment, as the pool's fastest kernel is.
    stated |= {name: value for name, value in pool[0].traits.items() if name.startswith("align")}
    like = min(
        pool, key=lambda other: sum(_distance(x, other.traits.get(name)) for name, x in stated.items())
    )
    traits = {**like.traits, **stated}
    if "shared_bytes" in like.traits:
        growth = _buffered(Kernel(kernel.name, traits), problem) / _buffered(like, problem)
        traits["shared_bytes"] = round(growth * like.traits["shared_bytes"])
    return Kernel(kernel.name, traits)


def _distance(ours: Trait, theirs: Trait | None) -> float:
    if isinstance(ours, str | bool) or isinstance(theirs, str | bool | None) or min(ours, theirs) <= 0:
        return 4 * (ours != theirs)
    return abs(math.log2(ours / theirs))


def _buffered(kernel: Kernel, problem: Problem) -> int:
    op = get_op(problem.op)
    traits = working_traits(op, kernel)
    return int(op.work(problem, traits).step_bytes * traits["num_stages"])
