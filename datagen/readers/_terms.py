"""What other people's tables say of an op's problems. An op's `table_terms` points to its own."""

from collections.abc import Callable
from dataclasses import dataclass

from tilepick.datagen.readers._tables import Table
from tilepick.ops.op import Op
from tilepick.plugins import loaded


@dataclass(frozen=True)
class Terms:
    # Columns that make two problems of one with the same sizes, where the op has no field for them.
    conditions: tuple[str, ...] = ()
    # Puts a table in tilepick's terms, and returns a note if that changes its sizes.
    restate: Callable[[Table, Op], str | None] = lambda table, op: None
    # Whether aiter has lists of the op's shapes, whose file names state their dtype.
    listed_by_aiter: bool = False


ATTENTION = Terms()
_DECLARED = Terms(("dtype", "q_dtype_a", "q_dtype_w", "q_type", "act_type", "stage", "causal"))


def terms_of(op: Op) -> Terms:
    return loaded(op.table_terms) or _DECLARED
