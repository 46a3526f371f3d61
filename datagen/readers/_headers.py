"""Names a table's columns from its header. What the user has declared comes before any alias."""

import re
from collections.abc import Collection, Sequence

from tilepick.ops.op import Op

# In one case, as in KERNELNAME, nothing parts the words of these.
_CAMEL_CASE = (
    *("kernel_name1", "kernel_name2", "kernel_id", "split_k", "err_ratio", "scale_ab", "scale_a"),
    *("scale_b", "gcn_arch_name", "tile_m", "tile_n", "tile_k", "operation_kind"),
)
_SPELLINGS = {name.replace("_", ""): name for name in _CAMEL_CASE}
_SPELLINGS |= {"kernelname": "kernel", "kernel_name": "kernel"}
_SPELLINGS |= {"soulution_index": "solution_index"}  # as some releases of hipBLASLt spell it
# Other names for sizes, by their letters alone.
_ALIASES = {
    "batch": r"b|bsz|batch(?:es|size|count)|(?:n|num)batch(?:es)?",
    "heads": r"nheadq",
    "kv_heads": r"(?:n|num)?(?:h|heads?)(?:k|kv)|(?:n|num)?(?:k|kv|keyvalue)heads?|kvh|nkv",
    "head_dim": r"hdimq",
    "v_dim": r"(?:d|dim|hdim|headdim|headsize)vo?|(?:v|value)(?:hdim|headdim|headsize|dim)",
}
# hipblaslt-bench prints these when it times adaptively. Its `batch` is then the launches in a sample, and
# its `status` says whether the timing converged.
_ADAPTIVE = ("hot_iters", "rel_iqr")


def letters(text: object) -> str:
    return re.sub(r"[\W_]", "", str(text).lower())


def spelling(header: object) -> str:
    """Give a header its one spelling.

    >>> spelling(" Time (µs) "), spelling("TileM"), spelling("B")
    ('time_us', 'tile_m', 'b')
    """
    text = re.sub("[µμ]", "u", str(header).strip())
    text = re.sub(r"^\[\d+\]:", "", text)  # hipblaslt-bench numbers its headers
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", text)
    name = re.sub(r"[\W_]+", "_", text.lower()).strip("_")
    return _SPELLINGS.get(name, name)


def column_name(header: object) -> str:
    """Return the name that a header has if nothing else in its table says otherwise.

    >>> column_name("B"), column_name("num_key_value_heads")
    ('batch', 'kv_heads')
    """
    name = spelling(header)
    return next((size for size, aliases in _ALIASES.items() if re.fullmatch(aliases, letters(name))), name)


def column_names(headers: Sequence[object], op: Op, named: Collection[str] = ()) -> list[str]:
    """Name each column. One that is of no use gets an empty name.

    The op's fields and settings keep its own spelling, which may tell K from k. A header that the user has
    `named` as something else is no alias of a size.
    """
    declaration, cells = op.declaration, [str(header).strip() for header in headers]
    own = (*declaration.sizes, *declaration.variants, *declaration.config)
    absent = {letters(spelling(name)): name for name in own if name not in cells}
    names = [cell if cell in own else absent.get(letters(spelling(cell)), spelling(cell)) for cell in cells]
    if op.is_declared:
        names = [
            cell if name in own and name in cells else name for cell, name in zip(cells, names, strict=True)
        ]
    if _is_timed_adaptively(names):
        names = [
            "" if name in ("batch", "status") and name not in declaration.config else name for name in names
        ]
    sizes = {column_name(name): name for name in declaration.sizes}
    taken = {*own, *map(spelling, named)}
    aliases = {name: sizes.get(column_name(name), name) for name in names if name not in taken}
    # Beside A, or beside another column for the batch, B is an operand or a size of the user's.
    if "b" in aliases and ("a" in names or [aliases.get(x, x) for x in names].count(aliases["b"]) > 1):
        del aliases["b"]
    # A declared size that has a column under its own name needs no other.
    kept = names if op.is_declared else ()
    return [name if aliases.get(name, name) in kept else aliases.get(name, name) for name in names]


def _is_timed_adaptively(names: Sequence[str]) -> bool:
    return "batch_count" in names and "us" in names and any(name in names for name in _ADAPTIVE)
