"""Reads aiter's tables of tuned GEMMs, and the profiles that its tuners write."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tilepick.datagen.readers import Choices, Reader, Results
from tilepick.datagen.readers._columns import numbers, trait_values
from tilepick.datagen.readers._originals import original_rows
from tilepick.datagen.readers._roles import key_columns
from tilepick.datagen.readers._tables import Table, names_columns, read_table
from tilepick.datagen.readers._variants import fill_gaps
from tilepick.datagen.readers.plain import table_results
from tilepick.errors import InputError
from tilepick.features.names import aiter
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

_MOST_DOUBLINGS = 16


class AiterTable:
    name = "aiter table"
    order = 40
    op_name: str | None = "gemm"

    def recognises(self, path: Path) -> bool:
        marks = (("kernelId", "splitK"), ("libtype", "solidx"), ("cu_num", "kernelName", "splitK"))
        return any(names_columns(path, *columns) for columns in marks)

    def read(self, path: Path, op: Op, variant: Variant, choices: Choices) -> Results:
        table = read_table(path, op)
        table.keys = key_columns(table.frame)
        table.frame = table.frame.assign(original=original_rows(table, op))
        _name_kernels(table)
        asked = variant[0]
        _fill_dtypes(table, asked, is_default="dtype" not in choices.chosen)
        # aiter multiplies x @ w.T. Its `bias` is part of the key by which a row is written back.
        fill_gaps(table, "epilogue", pd.Series("none", table.frame.index))
        chosen = frozenset(op.problem.variant_fields)
        return table_results(table, op, (asked, "rcr", "none"), replace(choices, chosen=chosen))


def _fill_dtypes(table: Table, asked: str, is_default: bool) -> None:
    """Take a row's dtype from names where no column states it. A merged table's column may have gaps."""
    column = "q_dtype_w" if "q_dtype_w" in table.frame else "dtype"
    stated = table.frame.reindex(columns=[column])[column].astype(object)
    names, file = table.frame["kernel"][stated.isna()], table.path.name
    if names.empty:
        return
    if odd := next(filter(None, map(aiter.unknown_operands, (file, *names.unique()))), None):
        if is_default:
            raise InputError(
                f"{table.path} holds {odd} GEMMs, for whose operands there is no dtype; "
                "give the closest with --dtype, and a --data folder of their own"
            )
        table.frame = table.frame.assign(**{column: stated.fillna(asked)})
        return
    dtypes = {name: aiter.dtype_in(name) for name in names.unique()}
    # A name such as "triton" says nothing, but a table is of one GEMM.
    shown = set(dtypes.values()) - {None}
    unstated = aiter.dtype_in(file) or (asked if asked in ("fp8", "bf8") else None)
    unstated = shown.pop() if len(shown) == 1 and not aiter.dtype_in(file) else unstated
    dtypes = {name: dtype or unstated or _usual_dtype(name, table.path) for name, dtype in dtypes.items()}
    table.frame = table.frame.assign(**{column: stated.fillna(names.map(dtypes))})
    if None in dtypes.values():
        table.notes.append(f"no column or name states the dtype, so it is {asked}; --dtype changes that")


def _usual_dtype(kernel: str, path: Path) -> str | None:
    """Return int8 for a8w8, whose tuners ran nothing else until they gained the column q_dtype_w."""
    return "int8" if "a8w8_" in kernel + path.name else None


def _text(column: pd.Series) -> pd.Series:
    return column.map(str).astype(object)


def _name_kernels(table: Table) -> None:
    """Name each kernel by its name, or else its number, with splitK. Its traits keep aiter's spellings."""
    number = "solidx" if "solidx" in table.frame else "kernel_id"
    frame = table.frame.reindex(columns=["kernel", "libtype"]).astype(object)
    frame["libtype"] = _text(frame["libtype"].dropna()).map(str.lower).astype(object)
    if "libtype" in table.frame:
        table.frame = table.frame.assign(libtype=frame["libtype"])
    ids = trait_values(table, number) if number in table.frame else frame["kernel"].where(frame.index < 0)
    numbered = frame["libtype"].fillna("kernel") + "_" + _text(ids.dropna())
    names = frame["kernel"].mask(
        frame["kernel"].isin(("nan", "None")) | frame["libtype"].isin(aiter.CALLED_BY_NUMBER)
    )
    names = _text(names.dropna()).reindex(frame.index).fillna(numbered).astype(object)
    if names.isna().any():
        raise table.error(names.isna().idxmax(), "the kernel has no name or number; give it one")
    # Several libraries call their own choice "auto".
    shared = frame["libtype"].groupby(names).transform("nunique") > 1
    names = names.mask(shared & frame["libtype"].notna(), names + ",libtype=" + frame["libtype"])
    split = numbers(table, "split_k").fillna(0) if "split_k" in table.frame else pd.Series(0, frame.index)
    if (bad := (split % 1 != 0) | (split.abs() > 2**_MOST_DOUBLINGS)).any():
        raise table.error(bad.idxmax(), f"splitK is {split[bad.idxmax()]}; it must be a small whole number")
    split = split.astype(int)
    names = names.mask(split != 0, names + ",splitK=" + _text(split))
    # A name's number changes between versions of aiter, so it tells kernels apart only on one problem.
    problem = [table.frame[name] for name in ("cu_num", "m", "n", "k") if name in table.frame]
    shared = names[ids.groupby([names, *problem]).transform("nunique") > 1]
    spelling = "solidx" if number == "solidx" else "kernelId"
    names = names.mask(names.isin(shared) & ids.notna(), names + f",{spelling}=" + _text(ids))
    counts = names.map(aiter.counts_splits).astype(bool) | (
        number == "solidx"
    )  # as all of the bf16 tuner's do
    splits = split.clip(lower=1).where(counts, 2 ** split.clip(0, _MOST_DOUBLINGS))
    usual_ids = ids.groupby(names).transform(lambda same: same.mode().max())
    table.frame = table.frame.drop(columns=number, errors="ignore").assign(
        kernel=names, split_k=splits, splitK=split, **{spelling: usual_ids}
    )
    # A library that is called by name has the number -1 too, and a time.
    times = numbers(table, "us") if "us" in table.frame else pd.Series(np.nan, frame.index)
    is_timed = times.between(0, np.inf, inclusive="neither") & (
        frame["kernel"].notna() | frame["libtype"].notna()
    )
    table.leave_out((ids == -1) & ~is_timed, "the tuner found no kernel")
    if "tflops" in table.frame:
        times = times.mask(numbers(table, "tflops").reindex(times.index) > 0)
    table.leave_out(times[table.frame.index] == 0, "its time is 0, so it was entered and not measured")


READER: Reader = AiterTable()
