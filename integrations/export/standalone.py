"""The part of an exported Python file that is the same for every model. That file holds this very code."""

import json
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import chain
from typing import Any

# A variant's kernels as JSON, a test for each of their sets of rules, and its ranking of them.
Loaded = tuple[str, Sequence[Callable[..., Any]], Callable[..., Iterable[int]]]


class Picker:
    """`op` describes the fields. Each of `variants` is loaded when it is first asked about."""

    def __init__(
        self, op: Mapping[str, Any], variants: Mapping[tuple[str, ...], Callable[[], Loaded]]
    ) -> None:
        self._op, self._variants = op, variants
        self._load, self._search = cache(self._loaded), lru_cache(maxsize=8192)(self._searched)

    def kernel(self, fields: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """The pick's name and settings."""
        known = [*self._op["sizes"], *self._op["variants"]]
        if strangers := fields.keys() - known:
            raise ValueError(f"unknown field {min(strangers)!r}; choose from {', '.join(known)}")
        return self._search(self._variant(fields), tuple(self._size(x, fields) for x in self._op["sizes"]))

    def _size(self, name: str, fields: Mapping[str, Any]) -> int:
        if (value := fields.get(name, self._op["defaults"].get(name))) is None and name in self._op[
            "fallbacks"
        ]:
            return self._size(self._op["fallbacks"][name], fields)
        if (
            isinstance(value, bool)
            or not hasattr(value, "__index__")
            or not 1 <= value <= self._op["largest"]
        ):
            raise ValueError(f"{name} must be a whole number from 1 to {self._op['largest']}, not {value!r}")
        return operator.index(value)

    def _variant(self, fields: Mapping[str, Any]) -> tuple[str, ...]:
        """A field that is left out takes its default if it is optional, or has several values."""
        names = self._op["variants"]
        given = {x: self._spelled(x, fields[x]) for x in names if fields.get(x) is not None}
        optional = {x: given.pop(x, self._op["defaults"][x]) for x in self._op["optional"]}
        fitting = [
            v for v in self._variants if all(given.get(x, y) == y for x, y in zip(names, v, strict=True))
        ]
        for place, name in enumerate(names):
            if len(choices := {variant[place] for variant in fitting}) == 1:
                given[name] = choices.pop()
        given |= optional
        variant = tuple(given.get(name, self._op["defaults"].get(name, "?")) for name in names)
        if variant not in self._variants:
            known = ", ".join(map(" ".join, self._variants))
            raise LookupError(f"there are no {' '.join(variant)} kernels; {' '.join(names)} may be {known}")
        return variant

    def _spelled(self, name: str, value: Any) -> str:
        text = (value.__name__ if isinstance(value, type) else str(value)).strip()
        return self._op["spellings"][name].get(text.lower().removeprefix("torch."), text)

    def _loaded(self, variant: tuple[str, ...]) -> Any:
        text, tests, ranking = self._variants[variant]()
        kernels = json.loads(text)
        return kernels, {tuple(sizes): best for sizes, best in kernels["measured"]}, tests, ranking

    def _searched(self, variant: tuple[str, ...], sizes: tuple[int, ...]) -> tuple[str, dict[str, Any]]:
        kernels, measured, tests, ranking = self._load(variant)
        for index in chain(measured.get(sizes, ()), ranking(*sizes), kernels["last_resort"]):
            if (rules := kernels["rules"][index]) is not None and tests[rules](*sizes):
                return kernels["names"][index], kernels["configs"][index]
        raise LookupError(f"no kernel can run {dict(zip(self._op['sizes'], sizes, strict=True))}")
