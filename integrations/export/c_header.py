"""Writes a selector as a C header that picks what Python picks."""

import re
import textwrap
import zlib
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import reduce
from importlib import resources
from string import Template

from tilepick.errors import InputError
from tilepick.integrations.export.c_interface import c_interface
from tilepick.integrations.export.c_tree import cost_in_c, in_c, tables_of
from tilepick.integrations.export.request import Request
from tilepick.ops.problem import LARGEST_SIZE
from tilepick.selection.costs import TERM_COUNT
from tilepick.selection.selector import TreeSelector

_SIGNATURE = r"/\* Written by tilepick for "
_HASH_FACTOR = 1_000_003


def export(request: Request) -> None:
    request.write(c_header(request.selector(), request.prefix), _SIGNATURE)


def check_prefix(prefix: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", prefix):
        raise InputError(f"the prefix {prefix!r} is not a C identifier; use letters, digits and underscores")


def c_header(selector: TreeSelector, prefix: str = "tilepick") -> str:
    """Pins and denials in force are built in. Every identifier starts with `prefix`."""
    check_prefix(prefix)
    op, names = selector.op, selector.op.problem.size_fields

    def expression(text: str) -> str:
        return in_c(text, names, prefix)

    rankings: dict[tuple[int, ...], int] = {}
    flat: list[int] = []

    def stored(ranking: Sequence[int]) -> int:
        if tuple(ranking) not in rankings:
            rankings[tuple(ranking)] = len(flat)
            flat.extend([*ranking, -1])
        return rankings[tuple(ranking)]

    known = selector.measured | {sizes: [selector.pinned_index(sizes)] for sizes in selector.pinned}
    # An odd count, since sizes tend to be multiples of powers of two.
    bucket_count = 2 * len(known) + 1
    hashed = sorted((_hash(sizes) % bucket_count, sizes) for sizes in known)
    measured = [_braced([*sizes, stored(known[sizes])]) for _, sizes in hashed]
    tree = selector.tree
    tables, costs = tables_of(tree, stored), tree.costs
    last_resort = stored(selector.last_resort)
    tests = [tuple(rule.test for rule in selector.kernel(i).rules) for i in range(len(selector.names))]
    cases = {rules: case for case, rules in enumerate(dict.fromkeys(tests))}
    template = resources.files(__package__).joinpath("header_template.h").read_text(encoding="utf-8")
    header = Template(template).substitute(
        title=re.sub(
            r"[^\w ]",
            "-",
            f"{op.name} {op.problem.label(selector.variant)} on {selector.device.name}",
            flags=re.A,
        ),
        prefix=prefix,
        guard=f"{prefix.upper()}_SELECT_H",
        rule_sets=_wrapped(-1 if i in selector.denied else cases[rules] for i, rules in enumerate(tests)),
        # C has no empty arrays, so such a table gets a row that is never read.
        nodes=_wrapped(_braced(node) for node in tables.nodes or [[0] * 4]),
        weights=_wrapped(map(_braced, tables.weights or [[0]])),
        work=_wrapped(map(_braced, costs.work if costs else [[0]])),
        leaves=_wrapped(map(_braced, tables.leaves)),
        root=tables.root,
        term_count=TERM_COUNT,
        cost=cost_in_c(prefix),
        costed=len(tree.weights),
        bytes=costs.bytes if costs else 0,
        reached=f"{prefix}_formula_({costs.reach}, s) != 0" if costs else "1",
        trust=tree.trust,
        rankings=_wrapped(flat),
        measured=_wrapped(measured),
        formulas=_cases(map(expression, selector.tree.formulas)),
        rules=_cases(" && ".join(f"{expression(test)} != 0" for test in rules) or "1" for rules in cases),
        size_count=len(names),
        buckets=_wrapped(bisect_left(hashed, (bucket,)) for bucket in range(bucket_count + 1)),
        bucket_count=bucket_count,
        hash_factor=_HASH_FACTOR,
        last_resort=last_resort,
        largest_size=LARGEST_SIZE,
        interface=c_interface(selector, prefix),
        identity="$identity",
    )
    # A plain include guard would let one variant's header hide another's, which would then get its picks.
    return header.replace("$identity", str(zlib.crc32(header.encode())), 2)


def _hash(sizes: Sequence[int]) -> int:
    """As the header computes it."""
    return reduce(lambda total, size: total * _HASH_FACTOR + size, sizes, 0) % 2**64


def _braced(values: Iterable[float]) -> str:
    return "{" + ",".join(map(repr, values)) + "}"


def _wrapped(values: Iterable[object]) -> str:
    text = ", ".join(map(str, values))
    return textwrap.fill(
        text,
        110,
        initial_indent="    ",
        subsequent_indent="    ",
        break_on_hyphens=False,
        break_long_words=False,
    )


def _cases(expressions: Iterable[str]) -> str:
    return "\n".join(f"    case {case}: return {expression};" for case, expression in enumerate(expressions))
