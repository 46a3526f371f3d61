"""Hashes of Python code, in which comments, docstrings and formatting do not count."""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Iterator
from functools import cache
from importlib import util
from pathlib import Path
from types import FunctionType
from typing import Any

from tilepick.syntax import module_tree, spelt

_CONSTANTS = (int, float, str, tuple, list, dict)


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


@cache
def module_version(module: str) -> str:
    """Of a module and those of its own package that it imports from. None of them is run."""
    modules, codes = [module], []
    for name in modules:
        spec = util.find_spec(name)
        assert spec and spec.origin
        tree = _parse(Path(spec.origin).read_text(encoding="utf-8"))
        codes.append(spelt(tree))
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                other = util.resolve_name("." * node.level + (node.module or ""), spec.parent)
                if _package(other) == _package(module) and other not in modules:
                    modules.append(other)
    return digest(*codes)


@cache
def method_version(owner: type, name: str) -> str:
    """Of a method and all that it reaches in tilepick or in its own package.

    That is the functions and constants that it names, and the members that it uses of its own class and of
    each class that it names, in annotations too.
    """
    packages, codes = {"tilepick", _package(owner.__module__)}, []
    reached = list(_members(owner, {name}))
    for function, cls in reached:
        if _package(function.__module__) not in packages or function.__code__.co_filename.startswith("<"):
            continue
        tree = _parse(textwrap.dedent(inspect.getsource(function)))
        codes.append(spelt(tree))
        attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        found = list(_members(cls, attributes)) if cls else []
        for word in sorted({node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}):
            value = function.__globals__.get(word)
            if isinstance(value, _CONSTANTS):
                codes.append(f"{word} = {value!r}")
            elif isinstance(value, type):
                codes += getattr(value, "_fields", ())
                found += _members(value, attributes | {"__init__"})
            elif isinstance(inner := inspect.unwrap(value), FunctionType):  # type: ignore[arg-type]
                found.append((inner, None))
        reached += [entry for entry in dict.fromkeys(found) if entry not in reached]
    return digest(*codes)


def _members(cls: type, names: set[str]) -> Iterator[tuple[FunctionType, type | None]]:
    """The functions behind some methods and properties, with those that they override."""
    for base in cls.__mro__:
        for name in sorted(names & vars(base).keys()):
            member: Any = vars(base)[name]
            for wrapped in ("fget", "func", "__func__"):  # a property, a cached one, a static or class method
                member = getattr(member, wrapped, member)
            if isinstance(member, FunctionType):
                yield member, cls


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _parse(source: str) -> ast.Module:
    tree = module_tree(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return tree
