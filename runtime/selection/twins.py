"""Lets a variant that a model lacks borrow what it learned of one that behaves alike."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from tilepick.kernel import Kernel
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant
from tilepick.selection.catalog import Catalog, catalog_of
from tilepick.selection.model_folder import ModelFolder


def twins_of(op: Op, variant: Variant) -> list[Variant]:
    """Return the variant, and then those that behave like it, least different first."""
    fields = op.problem.variant_fields
    chains = [_chain(op.twins.get(field, {}), value) for field, value in zip(fields, variant, strict=True)]

    def distance(twin: Variant) -> tuple[int, int]:
        # An optional field, such as an epilogue, adds to what a kernel does, so it is the last to give up.
        steps = {field: chain.index(value) for field, chain, value in zip(fields, chains, twin, strict=True)}
        return sum(steps[field] for field in op.problem.optional_fields), sum(steps.values())

    return sorted(product(*chains), key=distance)


def _chain(twins: Mapping[str, str], value: str) -> list[str]:
    chain = [value]
    while (following := twins.get(chain[-1], value)) not in chain:
        chain.append(following)
    return chain


def lendable(folder: ModelFolder, twin: Variant, variant: Variant) -> list[Kernel]:
    """Return the variant's pool, less the kernels whose counterparts training left out as faulty."""
    faulty = folder.manifest.get("provenance", {}).get("left_out_as_faulty", ())
    barred = {folder.op.twin_name(name, twin, variant) for name in faulty}
    return [kernel for kernel in folder.op.pool(folder.device, variant) if kernel.name not in barred]


class Borrowed(NamedTuple):
    catalog: Catalog  # in the twin's order, and then the pool's other kernels
    missing: set[int]  # places of the twin's kernels that the pool has no counterpart of


def borrowed(op: Op, catalog: Catalog, twin: Variant, variant: Variant, pool: Sequence[Kernel]) -> Borrowed:
    """Rename a twin's kernels for a variant.

    Only kernels of the variant's own `pool` are ever named, and they keep to the rules of both.
    """
    own, kernels, missing = {kernel.name: kernel for kernel in pool}, [], set()
    for index, theirs in enumerate(catalog.names):
        name, kernel = op.twin_name(theirs, twin, variant), catalog.kernel(index)
        if match := own.pop(name, None):
            rules = tuple(dict.fromkeys(match.rules + kernel.rules + op.twin_rules(match, variant, twin)))
            kernel = Kernel(name, {**kernel.traits, **match.traits}, rules)
        else:
            missing.add(index)
        kernels.append(kernel)
    return Borrowed(catalog_of([*kernels, *own.values()]), missing)


def with_sizes(formula: str, sizes: Mapping[str, object]) -> str:
    """Return a formula with some sizes replaced by formulas."""
    return re.sub(r"\w+", lambda word: str(sizes.get(word[0], word[0])), formula) if sizes else formula
