"""What a C header offers its user: a pick's name, its index, and its settings as a struct."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tilepick.ops.op import Op
from tilepick.selection.selector import Selector

# Of C and of C++.
_KEYWORDS = """
alignas alignof and asm auto bitand bitor bool break case catch char class compl concept const consteval
constexpr constinit continue decltype default delete do double else enum explicit export extern false float
for friend goto if inline int long mutable namespace new noexcept not nullptr operator or private protected
public register requires restrict return short signed sizeof static struct switch template this throw true
try typedef typeid typename typeof union unsigned using virtual void volatile while xor NULL
"""


def c_interface(selector: Selector, prefix: str) -> str:
    """It rests on `PREFIX_index_`, a function from an array of the sizes to a kernel's index, or to -1."""
    op = selector.op
    configs = [op.config_of(selector.kernel(index)) for index in range(len(selector.names))]
    settings = list(dict.fromkeys(name for config in configs for name in config))
    columns = [_column(selector.names), *(_column([x.get(name) for x in configs]) for name in settings)]
    members = zip(columns, _identifiers(["name", *settings]), strict=True)
    declarations = "".join(f"    {kind}{member};\n" for (kind, _), member in members)
    rows = zip(*(values for _, values in columns), strict=True)
    table = "".join(f"    {{{', '.join(row)}}},\n" for row in rows)
    return f"""/* A kernel and its settings. One that it lacks is 0 or NULL. */
typedef struct {prefix}_config {{
{declarations}}} {prefix}_config;

#define {prefix.upper()}_KERNEL_COUNT {len(configs)}
static const {prefix}_config {prefix}_configs[{prefix.upper()}_KERNEL_COUNT] = {{
{table}}};
{_functions(op, prefix, "_full", op.problem.size_fields)}{_functions(op, prefix, "", op.export_fields)}"""


def _functions(op: Op, prefix: str, suffix: str, given: Sequence[str]) -> str:
    """Sizes that are not `given` take their defaults. No size's name begins with an underscore."""
    names = dict(zip(given, _identifiers(given), strict=True))
    parameters, arguments = ", ".join(f"int64_t {name}" for name in names.values()), ", ".join(names.values())
    sizes = ", ".join(names.get(name) or str(op.problem.defaults[name]) for name in op.problem.size_fields)
    return f"""
static inline int32_t {prefix}_select_index{suffix}({parameters}) {{
    const int64_t _sizes[] = {{{sizes}}};
    return {prefix}_index_(_sizes);
}}

static inline const {prefix}_config *{prefix}_select_config{suffix}({parameters}) {{
    const int32_t _index = {prefix}_select_index{suffix}({arguments});
    return _index < 0 ? NULL : &{prefix}_configs[_index];
}}

static inline const char *{prefix}_select{suffix}({parameters}) {{
    const int32_t _index = {prefix}_select_index{suffix}({arguments});
    return _index < 0 ? NULL : {prefix}_configs[_index].name;
}}
"""


def _column(values: Sequence[Any]) -> tuple[str, list[str]]:
    """The narrowest C type that holds all the values, and each one's literal."""
    stated = [value for value in values if value is not None]
    if all(isinstance(value, int) and abs(value) < 2**63 for value in stated):
        return "int64_t ", [str(int(value or 0)) for value in values]
    if all(
        isinstance(value, int | float) and math.isfinite(value) and float(value) == value for value in stated
    ):
        return "double ", [repr(float(value or 0)) for value in values]
    return "const char *", ["NULL" if value is None else _string(str(value)) for value in values]


def _string(text: str) -> str:
    """Anything but plain characters is escaped, so no name can end the literal or form a trigraph."""
    escaped = re.sub(rb"[^\w .,:=+-]", lambda match: b"\\%03o" % match[0][0], text.encode())
    return f'"{escaped.decode()}"'


def _identifiers(names: Iterable[str]) -> list[str]:
    """The user's own spellings, as far as C allows."""
    taken, found = set(_KEYWORDS.split()), []
    for name in names:
        word = re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
        while word in taken:
            word += "_"
        taken.add(word)
        found.append(word)
    return found
