"""The arithmetic in which a declared op states its FLOPs, bytes, blocks and rules.

It is kept as text, so that data and model folders can hold it without holding code. It has the operators of
a formula, and also `and`, `or`, `not`, chained comparisons, `cdiv`, `min` and `max`.
"""

import ast
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache, reduce
from itertools import pairwise
from math import prod

from tilepick.formula import Formula, Number, cdiv, larger, smaller, written
from tilepick.syntax import expression_tree

_Binary = Callable[[Number, Number], Number]


def _equality(symbol: str, compare: _Binary) -> _Binary:
    def apply(a: Number, b: Number) -> Number:
        symbolic = isinstance(a, Formula) or isinstance(b, Formula)
        return Formula(f"({written(a)} {symbol} {written(b)})") if symbolic else compare(a, b)

    return apply


_equal, _unequal = _equality("==", operator.eq), _equality("!=", operator.ne)
_OPERATORS: dict[type, _Binary] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: _equal,
    ast.NotEq: _unequal,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, _Binary] = {"cdiv": cdiv, "min": smaller, "max": larger}
_GRAMMAR = (ast.BinOp, ast.Compare, ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.Load, *_OPERATORS)


def names_in(text: str, known: Collection[str]) -> set[str]:
    """Return the names that an expression reads.

    ValueError for one that is not `known`, or for other syntax.
    """
    nodes = list(ast.walk(_parsed(text)))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
    if strangers := names - set(known):
        raise ValueError(f"{text!r} reads {min(strangers)}; it may read {', '.join(known)}")
    return names


def evaluate(text: str, values: Mapping[str, Number]) -> Number:
    """Evaluate an expression on numbers, arrays or formulas.

    >>> evaluate("cdiv(rows, BLOCK) <= 8 or BLOCK == 64", {"rows": 1000, "BLOCK": 64})
    True
    """
    return _value(_parsed(text), values)


@lru_cache(maxsize=1024)
def _parsed(text: str) -> ast.expr:
    try:
        tree = expression_tree(text.strip())
    except (SyntaxError, RecursionError):
        raise ValueError(f"{text!r} is not an expression") from None
    if not all(map(_allowed, ast.walk(tree))):
        raise ValueError(f"{text!r} may use only + - * / // %, comparisons, and, or, not, cdiv, min and max")
    return tree


def _allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return getattr(node.func, "id", None) in _FUNCTIONS and len(node.args) >= 2
    if isinstance(node, ast.Constant):
        return isinstance(node.value, int | float | str)
    return isinstance(node, (ast.Name, *_GRAMMAR))


def _value(node: ast.expr, values: Mapping[str, Number]) -> Number:
    match node:
        case ast.Name(id=name):
            return values[name]
        case ast.BinOp(left=left, op=symbol, right=right):
            return _OPERATORS[type(symbol)](_value(left, values), _value(right, values))
        case ast.Compare(left=left, ops=symbols, comparators=others):
            sides = pairwise(_value(side, values) for side in (left, *others))
            tests = (_OPERATORS[type(symbol)](*pair) for symbol, pair in zip(symbols, sides, strict=True))
            return prod(tests)
        case ast.BoolOp(op=ast.And(), values=parts):
            return _unequal(_all(_unequal(_value(part, values), 0) for part in parts), 0)
        case ast.BoolOp(values=parts):
            return _equal(_all(_equal(_value(part, values), 0) for part in parts), 0)
        case ast.UnaryOp(operand=operand):
            return _equal(_value(operand, values), 0)
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return reduce(_FUNCTIONS[name], (_value(argument, values) for argument in arguments))
    assert isinstance(node, ast.Constant)
    return node.value


def _all(tests: Iterable[Number]) -> Number:
    """Multiply tests together, since numpy adds booleans as a logical or.

    A plain False ends the product, as it may be a guard.
    """
    product: Number = 1
    for test in tests:
        product = product * test
        if test is False:
            break
    return product
