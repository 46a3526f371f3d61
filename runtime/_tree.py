"""The distilled decision tree, compiled to Python a part at a time.

Nested conditionals run three times faster than a loop over nodes. Compiling only the part that a problem
reaches keeps the first pick quick.
"""

from collections.abc import Callable, Sequence
from typing import Any

from tilepick._formula import checked, compiled

# A subtree of at most this many nodes is one part. The nodes above all such subtrees are another.
_PART_NODES = 64


class Tree:
    """A node is [formula, threshold, child if at most that, child if above]. Child ~i is leaf i.

    Children come after their parent.
    """

    def __init__(
        self,
        names: tuple[str, ...],
        formulas: Sequence[str],
        nodes: Sequence[Any],
        leaves: Sequence[Sequence[int]],
    ) -> None:
        self.formulas, self.nodes, self.leaves = formulas, nodes, leaves
        self._names = names
        self._counts = [0] * len(nodes)
        for node in reversed(range(len(nodes))):
            _, _, low, high = nodes[node]
            self._counts[node] = 1 + (low >= 0 and self._counts[low]) + (high >= 0 and self._counts[high])
        self._parts: dict[str, Any] = {}
        # From sizes to a leaf: kernels' indices, likeliest winner first.
        self.leaf: Callable[..., Sequence[int]] = self._compile(0 if nodes else ~0)

    def _compile(self, root: int) -> Callable[..., Sequence[int]]:
        whole = root < 0 or self._counts[root] <= _PART_NODES

        def source(node: int) -> str:
            if node < 0:
                return repr(tuple(map(int, self.leaves[~node])))
            if not whole and self._counts[node] <= _PART_NODES:
                return f"{self._deferred(node)}({', '.join(self._names)})"
            formula, threshold, low, high = self.nodes[node]
            test = f"({checked(self.formulas[formula], self._names)}) <= {_number(threshold)}"
            return f"({source(low)} if {test} else {source(high)})"

        return compiled(source(root), self._names, self._parts)

    def _deferred(self, node: int) -> str:
        """The name of a function that compiles a part when first called, and gives way to it."""
        name = f"part_{int(node)}"

        def compile_and_call(*sizes: int) -> Sequence[int]:
            self._parts[name] = self._compile(node)
            return self._parts[name](*sizes)

        self._parts[name] = compile_and_call
        return name


def _number(value: float) -> str:
    return repr(value if type(value) is int else float(value))
