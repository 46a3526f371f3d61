"""The distilled decision tree, compiled to Python a part at a time.

Nested conditionals run three times faster than a loop over nodes. Parsing and compiling only what a problem
reaches keeps the first pick quick, however large the tree is.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from tilepick.formula import compiled, function
from tilepick.locks import cached_property
from tilepick.selection.costs import Costs
from tilepick.selection.ranking import ranked_by
from tilepick.selection.sharing import shared_sources

# A split: [formula, threshold, branch if at most that, branch if above]. Or the number of a later part, which
# carries on. Or a leaf: [kernels' indices, each one's cost weights], or [kernels' indices, best first].
Branch = Any
COST_ARGUMENTS = ("_size", "_weights")
_BEST = """
def _best({given}):
    _leaf = _root({given})
    if _leaf.__class__ is _int:
        return _leaf
    _size, _least = {size}, 1e999
    for _kernel, _weights in _leaf:
        _cost = (_costs[_kernel] or _cost_of(_kernel))({given}, _size, _weights)
        if _cost < _least:
            _least, _found = _cost, _kernel
    return _found
"""


class Tree:
    """A tree is stored in `parts`, each a Branch as JSON text. The first is the root."""

    def __init__(
        self,
        names: tuple[str, ...],
        formulas: Sequence[str],
        parts: Sequence[str],
        costs: Costs | None = None,
    ) -> None:
        self.formulas, self.names, self.costs, self.part_count = formulas, names, costs, len(parts)
        self.reach, self.trust = (costs.reach, costs.trust) if costs else (0, 0.0)
        self.weights = costs.weights if costs else []
        self.part: Callable[[int], Branch] = cache(lambda number: self._scaled(json.loads(parts[number])))
        self.bytes = costs.bytes if costs else 0
        self._costs: list[Callable[..., float] | None] = [None] * len(self.weights)
        self._scope: dict[str, Any] = {"__builtins__": {}}

    def formula(self, place: int) -> Callable[..., Any]:
        return function(self.formulas[place], self.names)

    def ranking(self, *sizes: int) -> Iterator[int]:
        return ranked_by(self, sizes)

    def cost(self, kernel: int) -> Callable[..., float]:
        """Return a kernel's cost as a function of the sizes, the bytes and some weights.

        Code for each leaf would seldom be in the cache.
        """
        if not (made := self._costs[kernel]):
            made = self._costs[kernel] = compiled(
                self.cost_source(kernel), (*self.names, *COST_ARGUMENTS), {}
            )
        return made

    def cost_source(self, kernel: int) -> str:
        assert self.costs
        size, weights = COST_ARGUMENTS
        values = shared_sources(self.costs.terms(kernel, self.formulas, size), (*self.names, size))
        return " + ".join(
            f"{weights}[{place}] * {value}".removesuffix(" * 1") for place, value in enumerate(values)
        )

    def _scaled(self, branch: Branch) -> Branch:
        if isinstance(branch, int) or len(branch) == 1 or not (self.costs and self.costs.are_scaled):
            return branch
        if len(branch) == 2:
            return [branch[0], self.costs.scaled(branch[1])]
        return [*branch[:2], *map(self._scaled, branch[2:])]

    def _compile_part(self, number: int) -> Callable[..., Any]:
        """Compile a part into a function from sizes to a kernel, or to pairs of a kernel and its weights."""

        def source(branch: Branch, known: frozenset[int]) -> str:
            """Return a branch as Python source.

            A formula in `known` was computed on the way, and is reused.
            """
            if isinstance(branch, int):
                return f"{self._deferred(branch)}({', '.join(self.names)})"
            if len(branch) == 2:
                name = f"_leaf_{id(branch)}"  # `part` keeps each branch alive
                self._scope[name] = tuple(zip(branch[0], map(tuple, branch[1]), strict=True))
                return name
            if len(branch) == 1:
                # Kernels are stored best first, so the first of all follows an empty list.
                return repr(int(next(iter(branch[0]), 0)))
            formula, threshold, low, high = branch
            (text,) = shared_sources([self.formulas[formula]], self.names)
            value = text if text in self.names else f"_value_{int(formula)}"
            if value != text and formula not in known:
                value = f"({value} := {text})"
            low, high = (source(side, known | {formula}) for side in (low, high))
            return f"({low} if {value} <= {_number(threshold)} else {high})"

        return compiled(source(self.part(number), frozenset()), self.names, self._scope)

    @cached_property
    def best(self) -> Callable[..., int]:
        """Return a function from sizes to the best kernel of their leaf."""
        root = self._compile_part(0)
        if not self.costs:
            return root
        given, (size,) = ", ".join(self.names), shared_sources([self.formulas[self.costs.bytes]], self.names)
        self._scope |= {"_root": root, "_costs": self._costs, "_cost_of": self.cost, "_int": int}
        exec(_BEST.format(given=given, size=size), self._scope)
        return self._scope["_best"]

    def _deferred(self, number: int) -> str:
        """Return the name of a function that compiles a part when first called, and gives way to it."""
        name = f"_part_{number}"

        def compile_and_call(*sizes: int) -> Any:
            self._scope[name] = self._compile_part(number)
            return self._scope[name](*sizes)

        self._scope.setdefault(name, compile_and_call)
        return name


def _number(value: float) -> str:
    return repr(value if type(value) is int else float(value))
