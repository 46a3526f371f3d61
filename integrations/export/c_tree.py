"""A selector's tree and costs as the tables and expressions of the C header."""

import ast
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from tilepick.formula import SYMBOLS, Formula, Number, parse
from tilepick.selection.costs import terms
from tilepick.selection.tree import Branch, Tree

_COUNTS = ("blocks", "steps", "size", "units", "slots")


class Tables(NamedTuple):
    """Rows as the template describes them."""

    root: int
    nodes: list[list[Any]]
    leaves: list[list[int]]
    weights: list[Sequence[float]]


def tables_of(tree: Tree, stored: Callable[[Sequence[int]], int]) -> Tables:
    """`stored` keeps a list of kernels, and says where it starts."""
    tables = Tables(0, [], [], list(tree.weights))

    @cache
    def part(number: int) -> int:
        return placed(tree.part(number))

    def placed(branch: Branch) -> int:
        if isinstance(branch, int):
            return part(branch)
        if len(branch) <= 2:
            tables.leaves.append([stored(branch[0]), len(tables.weights) if branch[1:] else -1])
            tables.weights.extend(branch[1] if branch[1:] else [])
            return -len(tables.leaves)
        place, (formula, threshold, low, high) = len(tables.nodes), branch
        tables.nodes.append([float(threshold), int(formula)])
        tables.nodes[place] += [placed(low), placed(high)]
        return place

    return tables._replace(root=part(0))


def cost_in_c(prefix: str) -> str:
    """The sum of the terms by the weights `w`, where `s` holds what `terms` takes."""
    counts: dict[str, Number] = {name: Formula(name) for name in _COUNTS}
    return " + ".join(
        f"w[{place}] * {in_c(str(term), _COUNTS, prefix)}" for place, term in enumerate(terms(**counts))
    )


def in_c(text: str, names: tuple[str, ...], prefix: str) -> str:
    """Doubles throughout: they are exact on any size that can be allocated, and cannot overflow."""

    def expression(node: ast.expr) -> str:
        match node:
            case ast.Name(id=name):
                return f"s[{names.index(name)}]"
            case ast.Call(func=ast.Name(id=name), args=[left, right]):
                return f"{prefix}_{name}_({expression(left)}, {expression(right)})"
            case ast.Compare(left=left, ops=[test], comparators=[right]):
                return f"(double)({expression(left)} {SYMBOLS[type(test)]} {expression(right)})"
            case ast.BinOp(left=left, op=ast.FloorDiv(), right=right):
                return f"{prefix}_floor_({expression(left)} / {expression(right)})"
            case ast.BinOp(left=left, op=ast.Mod(), right=right):
                return f"{prefix}_mod_({expression(left)}, {expression(right)})"
            case ast.BinOp(left=left, op=symbol, right=right):
                return f"({expression(left)} {SYMBOLS[type(symbol)]} {expression(right)})"
        return repr(float(ast.literal_eval(node)))

    return expression(parse(text, names))
