"""Ranks kernels by a tree and its costs. An exported Python file holds this very code."""

from collections.abc import Iterator, Sequence
from typing import Any


def ranked_by(tree: Any, sizes: Sequence[int]) -> Iterator[int]:
    """Yield kernels' indices, best first. Some repeat, and those that have no cost may be missing.

    A leaf's best kernel stands if the tree was taught such problems. Beyond that the leaf is less sure, so
    its kernels compete with all others by the overall costs, at a discount of `tree.trust`.
    """

    leaf: Any = 0
    while isinstance(leaf, int) or len(leaf) > 2:
        if isinstance(leaf, int):
            leaf = tree.part(leaf)
        else:
            leaf = leaf[2] if tree.formula(leaf[0])(*sizes) <= leaf[1] else leaf[3]
    if not (tree.weights and leaf[0]):
        yield from leaf[0]
        return
    size = tree.formula(tree.bytes)(*sizes)

    def cost(kernel: int, weights: Sequence[float]) -> float:
        return tree.cost(kernel)(*sizes, size, weights)

    own = list(map(cost, *leaf)) if leaf[1:] else [1.0]
    best = leaf[0][own.index(min(own))]
    uncosted = best >= len(tree.weights)
    if uncosted or tree.formula(tree.reach)(*sizes):
        yield from [best] if leaf[1:] else leaf[0]
    costs = [cost(kernel, weights) for kernel, weights in enumerate(tree.weights)]
    if not uncosted:
        scale = tree.trust * costs[best] / (min(own) or 1.0)
        for kernel, listed in zip(leaf[0], own, strict=False):
            costs[kernel] = min(costs[kernel], scale * listed)
    yield from sorted(range(len(costs)), key=costs.__getitem__)
