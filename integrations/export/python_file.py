"""Writes a model as one Python file that needs only the standard library, and picks what tilepick picks."""

import inspect
import json
import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress

from tilepick.dtypes import DTYPE_SPELLINGS
from tilepick.errors import InputError
from tilepick.formula import checked
from tilepick.integrations.export import standalone
from tilepick.integrations.export.python_tree import python_source
from tilepick.integrations.export.request import Request
from tilepick.ops.op import Op
from tilepick.ops.problem import LARGEST_SIZE
from tilepick.selection.selector import TreeSelector

_SIGNATURE = '"""Written by tilepick for '


def export(request: Request) -> None:
    variants = request.fields.variants_among(request.model)
    request.write(python_file([request.selector(variant) for variant in variants]), _SIGNATURE)


def python_file(selectors: Sequence[TreeSelector]) -> str:
    """Each selector is for one variant of one model. Pins and denials in force are built in."""
    op, problem = selectors[0].op, selectors[0].op.problem
    description = {
        "sizes": problem.size_fields,
        "variants": problem.variant_fields,
        "defaults": dict(problem.defaults),
        "optional": problem.optional_fields,
        "fallbacks": dict(problem.size_fallbacks),
        "largest": LARGEST_SIZE,
        "spellings": {
            name: _spellings(op, name, [selector.variant[place] for selector in selectors])
            for place, name in enumerate(problem.variant_fields)
        },
    }
    title = re.sub(r"[^\w .-]", "-", f"{op.name} on {selectors[0].device.name}", flags=re.ASCII)
    loaders = "".join(_loader(f"_variant_{place}", selector) for place, selector in enumerate(selectors))
    variants = ", ".join(
        f"{selector.variant!a}: _variant_{place}" for place, selector in enumerate(selectors)
    )
    return f'''"""Written by tilepick for {title}. It needs Python 3.10, and nothing else.

The fields are {", ".join(problem.size_fields + problem.variant_fields)}.
A bad field raises ValueError, and a problem that no kernel can run LookupError.
"""
{inspect.getsource(standalone).split('"' * 3, 2)[2]}

{loaders}_PICKER = Picker({description!a}, {{{variants}}})


def pick(**fields: Any) -> dict[str, Any]:
    """The settings of the fastest kernel that can run the problem."""
    return dict(_PICKER.kernel(fields)[1])


def pick_name(**fields: Any) -> str:
    """That kernel's name."""
    return _PICKER.kernel(fields)[0]
'''


def _loader(function: str, selector: TreeSelector) -> str:
    names = selector.op.problem.size_fields
    kernels = [selector.kernel(index) for index in range(len(selector.names))]
    tests = [
        " and ".join(f"({checked(x.test, names)})" for x in kernel.rules) or "True" for kernel in kernels
    ]
    places = {test: place for place, test in enumerate(dict.fromkeys(tests))}
    known = selector.measured | {sizes: [selector.pinned_index(sizes)] for sizes in selector.pinned}
    tables = {
        "names": selector.names,
        "configs": [selector.op.config_of(kernel) for kernel in kernels],
        "rules": [None if index in selector.denied else places[test] for index, test in enumerate(tests)],
        "measured": list(known.items()),
        "last_resort": selector.last_resort,
    }
    lambdas = "".join(f"    lambda {', '.join(names)}: {test},\n" for test in places)
    body = f"""{python_source(selector.tree)}
kernels = {json.dumps(tables, separators=(",", ":"))!r}
tests = [
{lambdas}]
return kernels, tests, ranking
"""
    return f"def {function}() -> Loaded:\n{textwrap.indent(body, '    ')}\n\n"


def _spellings(op: Op, field: str, values: Sequence[str]) -> dict[str, str]:
    """The other names that the op takes for these values, such as "bfloat16", in lower case."""
    found = {}
    for other in (*DTYPE_SPELLINGS, "true", "false", *(value.lower() for value in values)):
        with suppress(InputError):
            # A value that keeps the user's spelling has no other.
            if (usual := op.problem.canonical(field, other.upper())) in values and usual != other.upper():
                found[other] = usual
    return found
