"""Arithmetic on a problem's sizes, kept as text so that Python, numpy and C share one definition.

Validity rules and the decision tree's inputs are formulas. They come from model files, so the text is
checked against a small grammar before it is evaluated: numbers, size names, + - * / // %, comparisons, and
the min or max of two.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from tilepick.syntax import expression_tree

# An int, a float, a numpy array or a Formula. Code that sticks to operators works on all four.
Number = Any

SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
}
SYMBOLS |= {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_GRAMMAR = (ast.BinOp, ast.Compare, ast.Load, *SYMBOLS)
_LONGEST, _DEEPEST = 20_000, 200


def written(operand: Number) -> str:
    """Spell an operand in the grammar of formulas, which has no True or False, and no sign."""
    if isinstance(operand, bool):
        return str(int(operand))
    return f"(0 - {-operand})" if isinstance(operand, int | float) and operand < 0 else str(operand)


def cdiv(a: Number, b: Number) -> Number:
    """Divide, and round up."""
    return (a + (b - 1)) // b


def larger(a: Number, b: Number) -> Number:
    if isinstance(a, Formula) or isinstance(b, Formula):
        return Formula(f"max({written(a)}, {written(b)})")
    return a * (a >= b) + b * (a < b)


def smaller(a: Number, b: Number) -> Number:
    if isinstance(a, Formula) or isinstance(b, Formula):
        return Formula(f"min({written(a)}, {written(b)})")
    return a * (a <= b) + b * (a > b)


def parse(text: str, names: tuple[str, ...]) -> ast.expr:
    """Return the syntax tree of a formula over `names`; ValueError for any other text."""
    if len(text) > _LONGEST:
        raise ValueError(f"a formula is longer than {_LONGEST} characters")
    try:
        tree = expression_tree(text)
    except (SyntaxError, RecursionError) as error:
        raise ValueError(f"{text!r} is not a formula") from error
    # Each level takes two characters at least, and most formulas are too short to need counting.
    if len(text) > 2 * _DEEPEST and _depth(tree) > _DEEPEST:
        raise ValueError(f"a formula is nested more than {_DEEPEST} deep")
    called = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            allowed = type(node.value) in (int, float)
        elif isinstance(node, ast.Name):
            allowed = node.id in (("min", "max") if node in called else names)
        elif isinstance(node, ast.Call):
            allowed = isinstance(node.func, ast.Name) and len(node.args) == 2
            called.add(node.func)
        else:
            allowed = isinstance(node, _GRAMMAR) and len(getattr(node, "ops", ())) <= 1
        if not allowed:
            raise ValueError(f"{text!r} is not arithmetic on {', '.join(names)}")
    return tree


def _depth(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level:
        depth, level = depth + 1, [child for node in level for child in ast.iter_child_nodes(node)]
    return depth


@lru_cache(maxsize=8192)
def checked(text: str, names: tuple[str, ...]) -> str:
    """Return a formula's text, fit to become part of Python source."""
    return ast.unparse(parse(text, names))


def compiled(source: str, names: tuple[str, ...], scope: dict[str, Any]) -> Callable[..., Any]:
    """Return a function of `names` from an expression that is built of `checked` formulas, numbers and
    `scope`.

    No size's name begins with an underscore, so those in `scope` should.
    """
    scope["__builtins__"] = {"min": smaller, "max": larger}
    return eval(f"lambda {', '.join(names)}: {source}", scope)


@lru_cache(maxsize=8192)
def function(text: str, names: tuple[str, ...]) -> Callable[..., Number]:
    """Return a formula as a function of `names`, in order.

    >>> function("k % 8 == 0", ("m", "k"))(3, 16)
    True
    """
    tree = parse(text, names)
    for node in ast.walk(tree):
        # numpy would take the sum of two comparisons as a logical or.
        if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.Mult) and _is_test(node.left):
            node.left = ast.BinOp(node.left, ast.Mult(), ast.Constant(1))
    return compiled(ast.unparse(tree), names, {})


def _is_test(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        return _is_test(node.left) and _is_test(node.right)
    return isinstance(node, ast.Compare)


def _operator(symbol: str, reflected: bool = False) -> Callable[[Formula, Number], Formula]:
    def apply(self: Formula, other: Number) -> Formula:
        neutral = {"+": 0, "*": 1} if reflected else {"+": 0, "-": 0, "*": 1, "/": 1, "//": 1}
        if not isinstance(other, Formula) and other == neutral.get(symbol):
            return self
        left, right = (other, self) if reflected else (self, other)
        return Formula(f"({written(left)} {symbol} {written(right)})")

    return apply


class Formula:
    """A stand-in for a size that writes down the arithmetic done to it.

    >>> str(cdiv(Formula("m"), 64) * 2)
    '(((m + 63) // 64) * 2)'
    """

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
