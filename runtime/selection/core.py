"""Feeds the optional compiled core, which finds the usual pick several times quicker than Python does.

Its four tables have entries that are made when first needed. They hold doubles, as bytes:

- A formula is a program. Four ints give the counts of its inputs, constants and steps, and the register of
  its result. The constants follow, and then four ints for each step: an operation and three registers. Each
  step writes the next register. The third is for `a * c * b` and `(a + c) // b`, which halve the steps.
- A part has its splits first, so that they share cache lines. A split is (formula, threshold, place of the
  low branch, of the high one) and a jump (−1, part). A leaf is (−2, kernels, formula of the bytes), then each
  kernel and its weights.
- A kernel's work is a row of `Costs.work`.
- A kernel's offer is the formulas of the trained range and of the tree's reach, then a program of its rules.
"""

from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial, reduce
from importlib import import_module
from itertools import accumulate, chain
from struct import calcsize, pack
from typing import Any

from tilepick.formula import SYMBOLS
from tilepick.kernel import Pick
from tilepick.ops.problem import Sizes
from tilepick.selection.costs import TERM_COUNT
from tilepick.selection.sharing import Subformula, joined, parsed
from tilepick.selection.tree import Branch, Tree

extension: Any = None
with suppress(ImportError):
    extension = import_module("tilepick.selection._core")

_OPERATIONS = {symbol: code for code, symbol in enumerate([*SYMBOLS.values(), "min", "max"])}
# What a step's first operand may be fused from, and the third operand that changes nothing.
_FUSED = {"*": ("*", Subformula("1")), "//": ("+", Subformula("0"))}
_JUMP, _LEAF = -1, -2
_RECENT, _SPECIAL_BITS = 1 << 10, 1 << 18

# For a kernel, a formula that is true where it may be picked, and its picks inside the range and outside.
Offer = Callable[[int], tuple[str, Pick, Pick]]


class Core:
    """The core finds a tree's usual pick in C.

    `inside` is the formula of the trained range, and `reach` that of what the tree answers for.
    """

    def __init__(self, tree: Tree, kernels: int, offer: Offer, inside: str = "1", reach: str = "1") -> None:
        names, formulas, made = tree.names, [*tree.formulas, inside, reach], []
        picks: list[Pick | None] = [None] * (2 * kernels)
        work = tree.costs.work if tree.costs else []

        def offered(kernel: int) -> bytes:
            allowed, picks[2 * kernel], picks[2 * kernel + 1] = offer(kernel)
            return pack("2d", len(formulas) - 2, len(formulas) - 1) + _program(allowed, names)

        makers: list[Callable[[int], bytes]] = [
            lambda place: _program(formulas[place], names),
            lambda number: _nodes(tree.part(number), tree.bytes, len(tree.formulas)),
            lambda kernel: pack("4d", *work[kernel]),
            offered,
        ]

        def load(table: int, index: int) -> bytes:
            # The core keeps only its address, and another thread may make it again, so none is ever freed.
            made.append(item := makers[table](index))
            return item

        lengths = [len(formulas), tree.part_count, len(work), kernels]
        *starts, _ = accumulate(lengths, initial=2 * len(lengths))
        addresses = bytearray(pack("8P", *lengths, *starts)) + bytes(calcsize("P") * sum(lengths))
        self._extension, self._tables, self._size_count = extension, (load, addresses, picks), len(names)
        # From sizes to the best kernel of their leaf as a pick, or to None.
        self.favourite: Callable[..., Pick | None] = partial(extension.favourite, self._tables)

    def answering(
        self, search: Callable[..., Pick | None], special: Iterable[Sizes]
    ) -> Callable[..., Pick | None]:
        """Return a quick form of `search`, which still gets the `special` problems and those with no
        favourite.
        """
        recent = bytearray(8 * _RECENT * self._size_count), [None] * _RECENT
        tables = (*self._tables, search, bytearray(_SPECIAL_BITS // 8), *recent)
        for sizes in special:
            self._extension.mark(tables, *sizes)
        return partial(self._extension.answer, tables)


def compiled_estimates(
    limits: Iterable[str], inputs: tuple[str, ...], rows: Iterable[Sequence[float]]
) -> Callable[..., list[float] | None]:
    """Compile a function from sizes to each row's `(launch + the soft maximum of the limits) * factor`.

    `inputs` names the sizes and then the traits. A row has a kernel's traits, its launch and its factor.
    """
    cubes = [joined(joined(node, "*", node), "*", node) for node in (parsed(text, inputs) for text in limits)]
    program = _assembled(reduce(lambda a, b: joined(a, "+", b), cubes), inputs)
    return partial(extension.estimates, program, array("d", chain.from_iterable(rows)).tobytes())


@lru_cache(maxsize=4096)
def _program(text: str, inputs: tuple[str, ...]) -> bytes:
    return _assembled(parsed(text, inputs), inputs)


def _assembled(root: Subformula, inputs: tuple[str, ...]) -> bytes:
    constants, steps = dict[str, None](), dict[str, tuple[str, tuple[Subformula, ...]]]()

    def visit(node: Subformula) -> None:
        if node.sides and node.text not in steps:
            (a, b), (inner, c) = node.sides, _FUSED.get(node.symbol, (None, node.sides[1]))
            a, c = a.sides if a.symbol == inner else (a, c)
            for operand in (a, b, c):
                visit(operand)
            steps[node.text] = node.symbol, (a, b, c)
        elif not node.sides and node.text not in inputs:
            constants[node.text] = None

    visit(root)
    registers = {name: place for place, name in enumerate([*inputs, *constants, *steps])}
    code = [
        number
        for symbol, operands in steps.values()
        for number in (_OPERATIONS[symbol], *(registers[operand.text] for operand in operands))
    ]
    head = len(inputs), len(constants), len(steps), registers[root.text]
    return pack(f"4i{len(constants)}d{len(code)}i", *head, *map(float, constants), *code)


def _nodes(root: Branch, size: int, formula_count: int) -> bytes:
    """Lay out a part for the core, which follows places within it unchecked."""
    splits, ends = [root] if _is_split(root) else [], list[float]()
    for split in splits:
        splits += filter(_is_split, split[2:])
    places = {id(split): 4 * number for number, split in enumerate(splits)}

    def placed(branch: Branch) -> int:
        if _is_split(branch):
            return places[id(branch)]
        place = 4 * len(splits) + len(ends)
        if isinstance(branch, int):
            ends.extend((_JUMP, branch))
        elif len(branch) == 1 or len(branch[0]) < 2:
            ends.extend((_LEAF, 1, 0, next(iter(branch[0]), 0)))
        else:
            ends.extend((_LEAF, len(branch[0]), size))
            for kernel, weights in zip(*branch, strict=True):
                ends.extend((kernel, *(weights[term] for term in range(TERM_COUNT))))
        return place

    numbers, formulas = array("d"), range(formula_count)
    for formula, threshold, low, high in splits:
        numbers.extend((formulas[formula], threshold, placed(low), placed(high)))
    if not splits:
        placed(root)
    return (numbers + array("d", ends)).tobytes()


def _is_split(branch: Branch) -> bool:
    return not isinstance(branch, int) and len(branch) > 2
