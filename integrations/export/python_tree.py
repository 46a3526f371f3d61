"""A selector's tree and costs as Python source that needs only the standard library."""

import inspect
from collections.abc import Iterable

from tilepick.selection import ranking
from tilepick.selection.sharing import shared_sources
from tilepick.selection.tree import COST_ARGUMENTS, Tree


def python_source(tree: Tree) -> str:
    """Defines `ranking(SIZES)`, which yields what `tree.ranking` does."""
    given = ", ".join(tree.names)

    def functions(sources: Iterable[str], *more: str) -> str:
        lines = (f"        lambda {', '.join([given, *more])}: {source},\n" for source in sources)
        return f"[\n{''.join(lines)}    ].__getitem__"

    parts = "".join(f"        {tree.part(number)!r},\n" for number in range(tree.part_count))
    return f"""{inspect.getsource(ranking).split('"' * 3, 2)[2].strip()}


class _Tree:
    reach, bytes, trust = {tree.reach!r}, {tree.bytes!r}, {tree.trust!r}
    weights = {tree.weights!r}
    formula = {functions(shared_sources([text], tree.names)[0] for text in tree.formulas)}
    cost = {functions(map(tree.cost_source, range(len(tree.weights))), *COST_ARGUMENTS)}
    part = [
{parts}    ].__getitem__


def ranking({given}):
    return ranked_by(_Tree, ({given},))
"""
