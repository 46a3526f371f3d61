"""Which kernels `tilepick bench` runs: the pool, some by name, or variations on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from tilepick.datagen.sweep.pools import pool_for, spread
from tilepick.errors import InputError, unknown
from tilepick.features.names import parse_name
from tilepick.kernel import Kernel, Trait
from tilepick.kernels.runner import Runner
from tilepick.ops.amd_tuning import configured
from tilepick.ops.problem import Problem

_BOOLEANS = {"1": True, "true": True, "0": False, "false": False}


@dataclass(frozen=True)
class Choice:
    names: Sequence[str] = ()
    sweeps: Sequence[str] = ()  # each like "tile_m=64,128"
    max_kernels: int | None = None


def candidates(runner: Runner, problem: Problem, pick: Kernel | None, choice: Choice) -> list[Kernel]:
    """Return the kernels to bench.

    Sweeps vary the named kernels, or else the pick. With neither, it is the pool's valid kernels.
    """
    pool = pool_for(runner, problem.variant)
    valid = [kernel for kernel in pool if kernel.supports(problem)]
    picked = [kernel for kernel in valid if pick and kernel.name == pick.name]
    kernels = [_named(name, runner, pool) for name in choice.names]
    if choice.sweeps:
        bases = kernels or picked or valid[:1]
        kernels = [kernel for base in bases for kernel in (base, *_variations(runner, base, choice.sweeps))]
    elif not kernels:
        kernels = [*spread(valid, choice.max_kernels), *picked]
    return list({kernel.name: kernel for kernel in kernels}.values())


def _named(name: str, runner: Runner, pool: Sequence[Kernel]) -> Kernel:
    if listed := next((kernel for kernel in pool if kernel.name == name), None):
        return listed
    kernel, kinds = parse_name(name), {(k.traits.get("family"), frozenset(k.traits)) for k in pool}
    if kernel is None or (kernel.traits.get("family"), frozenset(kernel.traits)) not in kinds:
        raise InputError(
            f"{name[:200]!r} is not a {runner.op.name} kernel of this backend; give one like {pool[0].name}"
        )
    return kernel


def _variations(runner: Runner, base: Kernel, sweeps: Sequence[str]) -> list[Kernel]:
    source = runner.op.source_of(base.traits.get("family"))
    if not (source and source.configuration):
        raise InputError("only tilepick's own kernels can be varied; name others with --kernel alone")
    axes = dict(_axis(runner, base, sweep) for sweep in sweeps)
    if len(axes) < len(sweeps):
        raise InputError("a trait is swept twice; give its values together, as in tile_m=64,128")
    kernels = []
    for values in product(*axes.values()):
        changes = dict(zip(axes, values, strict=True))
        kernel = configured(runner.op, {**base.traits, **changes})
        # The naming grammar knows which values a trait can have.
        if parse_name(kernel.name) != kernel:
            shown = ", ".join(f"{name}={value}" for name, value in changes.items())
            raise InputError(f"no kernel has {shown}; `tilepick traits {base.name}` shows valid values")
        kernels.append(kernel)
    return kernels


def _axis(runner: Runner, base: Kernel, sweep: str) -> tuple[str, list[Trait]]:
    name, _, values = (part.strip() for part in sweep.partition("="))
    free = [trait for trait in base.traits if trait not in ("family", *runner.op.problem.variant_fields)]
    if name not in free:
        raise unknown("trait", name, free)
    kind, texts = type(base.traits[name]), values.lower().split(",")
    try:
        return name, [_BOOLEANS[text] if kind is bool else kind(text) for text in texts]
    except (KeyError, ValueError):
        raise InputError(
            f"cannot read --trait {sweep!r}; give values like {name}={base.traits[name]}"
        ) from None
