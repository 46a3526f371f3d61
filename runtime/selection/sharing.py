"""Python source for several formulas that computes what they have in common only once."""

import ast
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tilepick.formula import SYMBOLS, parse


class Subformula(NamedTuple):
    """Part of a formula. Equal parts have equal text."""

    text: str
    symbol: str = ""
    sides: tuple["Subformula", ...] = ()


def shared_sources(texts: Sequence[str], names: tuple[str, ...]) -> list[str]:
    """Return an expression for each formula. All must be evaluated, in order, in one function.

    >>> shared_sources(["(m + 1) * n", "(m + 1) // 2"], ("m", "n"))
    ['((_0 := (m + 1)) * n)', '(_0 // 2)']
    """
    roots, uses, known = [parsed(text, names) for text in texts], Counter[str](), dict[str, str]()

    def count(node: Subformula) -> None:
        uses[node.text] += 1
        if uses[node.text] == 1:
            for side in node.sides * (2 if node.symbol.isalpha() else 1):
                count(side)

    def source(node: Subformula) -> str:
        if not node.sides or node.text in known:
            return known.get(node.text, node.text)
        left, right = map(source, node.sides)
        if node.symbol.isalpha():
            # A conditional is several times quicker than a call. Its test has named both sides.
            first, second = map(source, node.sides)
            text = f"({first} if {left} {'<=' if node.symbol == 'min' else '>='} {right} else {second})"
        else:
            text = f"({left} {node.symbol} {right})"
        if uses[node.text] == 1:
            return text
        known[node.text] = f"_{len(known)}"
        return f"({known[node.text]} := {text})"

    for root in roots:
        count(root)
    return [source(root) for root in roots]


@lru_cache(maxsize=8192)
def parsed(text: str, names: tuple[str, ...]) -> Subformula:
    return _node(parse(text, names))


def _node(tree: ast.expr) -> Subformula:
    match tree:
        case ast.BinOp(left=left, op=operator, right=right):
            symbol = SYMBOLS[type(operator)]
        case ast.Compare(left=left, ops=[comparison], comparators=[right]):
            symbol = SYMBOLS[type(comparison)]
        case ast.Call(func=ast.Name(id=symbol), args=[left, right]):
            pass
        case _:
            return Subformula(tree.id if isinstance(tree, ast.Name) else repr(ast.literal_eval(tree)))
    return joined(_node(left), symbol, _node(right))


def joined(left: Subformula, symbol: str, right: Subformula) -> Subformula:
    return Subformula(f"({left.text} {symbol} {right.text})", symbol, (left, right))
