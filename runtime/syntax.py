"""Syntax trees, built one at a time.

Early releases of Python 3.11 and 3.12 raise SystemError when two threads build them at once.
"""

import ast

from tilepick.locks import ForkSafeLock

_parsing = ForkSafeLock()


def expression_tree(text: str) -> ast.expr:
    with _parsing:
        return ast.parse(text, mode="eval").body


def module_tree(source: str | bytes) -> ast.Module:
    with _parsing:
        return ast.parse(source)


def spelt(node: object) -> str:
    """Spell a tree the same in every Python, unlike `ast.unparse`, so that no upgrade makes timings stale."""
    if isinstance(node, ast.AST):
        parts = (f"{name}={spelt(value)}" for name, value in ast.iter_fields(node) if value not in (None, []))
        return f"{type(node).__name__}({','.join(parts)})"
    return f"[{','.join(map(spelt, node))}]" if isinstance(node, list) else repr(node)
