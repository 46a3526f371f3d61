"""Describes how other people's tables state an op's problems. An op's `table_terms` points to its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import pandas as pd

from tilepick.datagen.readers._tables import Table
from tilepick.ops.op import Op
from tilepick.plugins import loaded

_NOTHING = "(?!)"


@dataclass(frozen=True)
class Signs:
    """Holds the patterns by which a variant field is known where no column has its name."""

    names: str = _NOTHING  # of columns that state it
    words: str = _NOTHING  # that tell of one of its values, in any cell
    unrelated: str = _NOTHING  # in the names of columns whose words are about something else
    indirect: str = _NOTHING  # in the names of columns that may contradict a default, but state no value
    # Derives it from several columns. It is told whether the user has chosen a value.
    combine: Callable[[Table, bool], pd.Series | None] = lambda table, is_chosen: None


@dataclass(frozen=True)
class Terms:
    # Columns that make two problems of one with the same sizes, where the op has no field for them.
    conditions: tuple[str, ...] = ()
    signs: Mapping[str, Signs] = field(default_factory=dict)
    # Puts a table in tilepick's terms, and returns a note if that changes its sizes.
    restate: Callable[[Table, Op], str | None] = lambda table, op: None
    # Whether aiter has lists of the op's shapes, whose file names state their dtype.
    listed_by_aiter: bool = False


DTYPE = Signs(
    names=r"\w*(?:dtype|data_?type)|dtype_\w+|(?:\w+_)?prec(?:ision)?|(?:in|input|elem|element)_type"
    r"|bits|itemsize|bytes_per_elem\w*|elem\w*_(?:bytes|size)",
    words=r"(?:mx|nv)?(?:fp|bf|tf|bfloat|float|u?int)(?:4|6|8|16|32|64)|f(?:8|16|32|64)|e[2-5]m[1-3]\w*"
    r"|w\d+a\d+|a\d+w\d+|^half$",
    unrelated=r"acc|comp|scale|bias|aux|index|math|softmax|lse",
    indirect=r"out|result|(?:^|_)[cdoy](?:_|$)|^[coy]d?type$",
)
ATTENTION = Terms(
    ("window", "window_size", "sliding_window", "softcap", "dropout", "dropout_p", "page_size"),
    {
        "dtype": DTYPE,
        "mask": Signs(
            r"(?:is_?|use_)?causal(?:_mask)?|(?:attn|attention)_mask|mask_type", r"(?<!non.)causal"
        ),
        "layout": Signs(r"(?:qkv?|input|tensor)_(?:layout|format)", "bshd|bhsd|sbhd|thd"),
    },
)
_DECLARED = Terms(
    ("dtype", "q_dtype_a", "q_dtype_w", "q_type", "act_type", "stage", "causal"), {"dtype": DTYPE}
)


def terms_of(op: Op) -> Terms:
    return loaded(op.table_terms) or _DECLARED
