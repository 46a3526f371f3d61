"""Finds the op that a table is to be imported as, or declares one by its columns."""

from collections.abc import Sequence
from pathlib import Path

from tilepick.datagen.readers.kernel_tuner import declared_by
from tilepick.datagen.store.folder import list_parts
from tilepick.errors import InputError
from tilepick.ops.lookup import is_op_file, op_names, open_op
from tilepick.ops.op import Op


def table_op(
    name: str | None,
    folder: Path,
    file: Path,
    sizes: Sequence[str],
    variants: Sequence[str],
    group: Sequence[str],
    config: Sequence[str],
) -> Op:
    """Return the op to import as. A folder keeps its op's declaration, so a later table needs none."""
    stored = next((part.op for part in reversed(list_parts(folder)) if part.op.is_declared), None)
    # A cache of Kernel Tuner's declares whatever the user does not.
    is_known = name in op_names() or is_op_file(name or "") or (stored and name in (None, stored.name))
    if (sizes or not is_known) and (declared := declared_by(file)):
        name = name or (f"{declared[0]}_" if declared[0] in op_names() else declared[0])
        sizes = sizes or declared[1]
        config = config or [key for key in declared[2] if key not in (*sizes, *variants)]
    if sizes:
        if name is None or name in op_names() or name.endswith(".py"):
            raise InputError(
                "--sizes declares an op of your own; give it a name with --op, as in --op rmsnorm"
            )
        op = Op(name, sizes, variants=variants, config=config, group=group)
        if op == stored and stored and list(config) != list(stored.declaration.config):
            raise InputError(
                f"{folder} has {name} with --config {','.join(stored.declaration.config) or 'empty'}; "
                "give the same, or use another folder"
            )
        return op
    if variants or group:
        raise InputError("--variants and --group declare an op of your own; give --op NAME and --sizes too")
    if stored and name in (None, stored.name):
        return stored
    if name and name not in op_names() and not Path(name).suffix:
        raise InputError(
            f"unknown op {name!r}; choose {' or '.join(op_names())}, or declare it with --sizes and --config"
        )
    return open_op(name or "gemm")
