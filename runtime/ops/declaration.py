"""What data and model folders keep of an op: its fields and hints, as plain data and never as code."""

from __future__ import annotations

import keyword
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, make_dataclass
from functools import cache
from typing import Any

from tilepick.dtypes import canonical_dtype
from tilepick.errors import InputError
from tilepick.ops.expression import names_in
from tilepick.ops.problem import Problem, checked_size

# Columns of a data folder, keywords of `select`, and attributes of a problem.
_TAKEN = {
    *("op", "device", "kernel", "status", "reason", "time_us", "tflops", "spread", "samples", "error"),
    *(
        "cache",
        "timing_method",
        "run",
        "toolchain",
        "driver",
        "source",
        "traits",
        "suspect",
        "original",
        "model",
        "problem",
        "item_bytes",
    ),
    *vars(Problem),
}


def free_name(name: str, others: Collection[str]) -> str:
    """Return a name for a field that is called `name` elsewhere, and which none of `others` has.

    >>> free_name("_n", ()), free_name("run", ["run_"])
    ('n', 'run__')
    """
    name = re.sub(r"^[^A-Za-z]+", "", re.sub(r"\W", "_", name, flags=re.ASCII)) or "field"
    while name in _TAKEN or name in others or keyword.iskeyword(name):
        name += "_"
    return name


def canonical_variant(field: str, value: object) -> str:
    """Give a truth value or a known dtype its usual name. Any other value keeps the user's spelling."""
    if not (text := str(value).strip()):
        raise InputError(f"{field} is empty; give it a value")
    if text.lower() in ("true", "false"):
        return text.capitalize()
    try:
        return canonical_dtype(value) if "dtype" in field.lower() else text
    except InputError:
        return text


def variant_value(text: str) -> Any:
    """Return what a variant field stands for. Problems and folders hold it as text.

    >>> [variant_value(text) for text in ("False", "None", "2", "1e-05", "007", "nhwc")]
    [False, None, 2, 1e-05, '007', 'nhwc']
    """
    if number := re.fullmatch(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]+)?", text):
        return float(text) if number.lastindex else int(text)
    return {"True": True, "False": False, "None": None}.get(text, text)


@dataclass(frozen=True)
class Declaration:
    """A declaration holds an op's fields and hints as plain data. `Op` describes them."""

    name: str
    sizes: tuple[str, ...]
    variants: tuple[str, ...] = ()
    defaults: Mapping[str, Any] = field(default_factory=dict, hash=False)
    config: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    flops: str | None = None
    bytes_moved: str | None = None
    blocks: str | None = None
    rules: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"\w[\w.-]{0,199}", self.name, re.ASCII)):
            raise InputError(f"an op cannot be called {self.name!r}; use letters, digits and underscores")
        for name in ("sizes", "variants", "config", "group", "rules"):
            items = getattr(self, name)
            if not (isinstance(items, list | tuple) and all(isinstance(item, str) for item in items)):
                raise self._mistake(name, f"it is {items!r}; give a list of strings")
            object.__setattr__(self, name, tuple(items))
        self._check_fields()
        self._check_expressions()

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Declaration:
        if strangers := set(stored) - {entry.name for entry in fields(cls)}:
            raise InputError(f"its op states {min(strangers)}, which is new to this tilepick; upgrade it")
        return cls(**stored)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}

    def problem_class(self) -> type[Problem]:
        """Return the same class for the same fields, so that problems from a file and from a folder are
        equal.
        """
        return _problem_class(self.name, self.sizes, self.variants, tuple(sorted(self.defaults.items())))

    def _check_fields(self) -> None:
        if not self.sizes:
            raise self._mistake("sizes", "there are none; name at least one")
        names = (*self.sizes, *self.variants, *self.config)
        if twice := [name for name in names if names.count(name) > 1]:
            raise self._mistake(twice[0], "it is named twice; make it a size, a variant or a setting")
        for name in self.sizes + self.variants:
            if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
                raise self._mistake(name, "rename it with letters, digits and underscores, a letter first")
            if name in _TAKEN or keyword.iskeyword(name):
                raise self._mistake(name, f"that name has another meaning here; rename it, as in {name}_")
        for part, known in (("group", self.sizes), ("defaults", self.sizes + self.variants)):
            if strangers := set(getattr(self, part)) - set(known):
                raise self._mistake(part, f"it names {min(strangers)}; choose from {', '.join(known)}")
        settled = {
            name: checked_size(name, value) if name in self.sizes else canonical_variant(name, value)
            for name, value in self.defaults.items()
        }
        object.__setattr__(self, "defaults", settled)

    def _check_expressions(self) -> None:
        of_problem = (*self.sizes, *self.variants, "item_bytes")
        expressions = [
            ("flops", self.flops, of_problem),
            ("bytes_moved", self.bytes_moved, of_problem),
            ("blocks", self.blocks, of_problem + self.config),
            *(("rules", rule, self.sizes + self.config) for rule in self.rules),
        ]
        for part, text, known in expressions:
            if not isinstance(text, str | None):
                raise self._mistake(part, f'write it as text, as in "2 * {self.sizes[0]}"')
            try:
                names_in(text or "1", known)
            except ValueError as error:
                raise self._mistake(part, str(error)) from None

    def _mistake(self, part: str, remedy: str) -> InputError:
        return InputError(f"op {self.name}, {part}: {remedy}")


class _Declared(Problem):
    @classmethod
    def canonical(cls, field: str, value: object) -> str:
        return canonical_variant(field, value)

    def __reduce__(self) -> tuple[Any, ...]:
        kind = (self.op, self.size_fields, self.variant_fields, tuple(sorted(self.defaults.items())))
        return _unpickled, (kind, self.as_dict())


@cache
def _problem_class(
    op: str, sizes: tuple[str, ...], variants: tuple[str, ...], defaults: tuple[tuple[str, Any], ...]
) -> type[Problem]:
    kinds = [*((name, int) for name in sizes), *((name, str) for name in variants)]
    namespace = {"op": op, **dict(defaults)}
    return make_dataclass(op, kinds, bases=(_Declared,), namespace=namespace, frozen=True, kw_only=True)


def _unpickled(kind: tuple[Any, ...], values: Mapping[str, Any]) -> Problem:
    return _problem_class(*kind)(**values)
