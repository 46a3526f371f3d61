"""What the distilled tree may ask about a problem."""

from collections.abc import Sequence

import numpy as np

from tilepick.features.matrix import Array, problem_features
from tilepick.formula import Formula
from tilepick.kernel import Kernel
from tilepick.models.dataset import Dataset
from tilepick.models.validity import evaluate_formula
from tilepick.ops.estimate import working_traits
from tilepick.ops.op import Op
from tilepick.selection.costs import UNITS, on_device

# A rule is a gate if the kernels that do without it reach less than this where it holds.
_GATE_EFFICIENCY, _MOST_GATES = 0.85, 6
_COMPARED_PROBLEMS = 3000
# A longer formula for how a tile fits would slow a pick more than it helps.
_LONGEST_FIT = 160


def formulas(data: Dataset, kernels: Sequence[Kernel], sizes: Array) -> list[str]:
    """Return the shape, the kernels' rules, and how their tiles fit the problem and their blocks fill the
    device.
    """
    op, units = data.op, Formula(UNITS)
    p = op.symbolic(data.variants[0])
    found = [*problem_features(op, p).values()]
    for kernel in kernels:
        traits = working_traits(op, kernel)
        blocks = op.work(p, traits).blocks
        found += [blocks / units, (blocks - 1) % units / units] if isinstance(blocks, Formula) else []
        found += [fit for fit in op.tile_features(p, traits).values() if len(str(fit)) <= _LONGEST_FIT]
        found += [Formula(rule.test) for rule in kernel.rules]
    texts = dict.fromkeys(str(formula) for formula in found if isinstance(formula, Formula))
    # Of formulas that put the problems in the same order, the shortest is the quickest to compute.
    orders: dict[bytes, str] = {}
    for text in sorted(texts, key=len):
        ranks = np.unique(
            evaluate_formula(op, on_device(text, data.device), sizes[:_COMPARED_PROBLEMS]),
            return_inverse=True,
        )[1]
        orders.setdefault(ranks.astype(np.int32).tobytes(), text)
    return list(orders.values())


def gates(op: Op, kernels: Sequence[Kernel], sizes: Array, efficiency: Array) -> list[str]:
    """Return the rules that open the way to much faster kernels, such as an alignment, strictest first.

    Were they left to chance, a leaf that saw only unaligned problems would give an aligned one a slow kernel.
    """
    found = {}
    for test in dict.fromkeys(rule.test for kernel in kernels for rule in kernel.rules):
        holds = evaluate_formula(op, test, sizes) > 0
        if holds.any() and not holds.all():
            without = efficiency[np.ix_(holds, efficiency[~holds].any(axis=0))].max(axis=1, initial=0).mean()
            if without < _GATE_EFFICIENCY:
                found[test] = without, holds.mean()
    return sorted(sorted(found, key=found.__getitem__)[:_MOST_GATES], key=lambda test: found[test][1])
