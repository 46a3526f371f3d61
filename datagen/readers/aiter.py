"""aiter's tables of tuned GEMMs, and the profiles that its tuners write."""

from pathlib import Path

import pandas as pd

from tilepick.datagen.readers import Reader, Results
from tilepick.datagen.readers._ck import has_header
from tilepick.datagen.readers._columns import numbers, typed
from tilepick.datagen.readers._originals import original_rows
from tilepick.datagen.readers._tables import Table, read_table
from tilepick.datagen.readers.plain import read_results
from tilepick.features.names import aiter
from tilepick.ops.lookup import get_op
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

# These are called by number, and what stands in kernelName is no name of theirs.
_BY_NUMBER = ("hipblaslt", "rocblas", "skinny", "torch")
_MOST_DOUBLINGS = 16


class AiterTable:
    name = "aiter table"
    order = 40

    def recognises(self, path: Path) -> bool:
        marks = (("kernelId", "splitK"), ("libtype", "solidx"), ("cu_num", "kernelName", "splitK"))
        return any(has_header(path, *columns) for columns in marks)

    def read(self, path: Path, op: Op, variant: Variant) -> Results:
        gemm = get_op("gemm")
        table = read_table(path, gemm)
        table.frame = table.frame.assign(original=original_rows(table))
        _name_kernels(table)
        asked = variant[0] if op == gemm else gemm.default_variant[0]
        if not {"dtype", "q_dtype_w"} & set(table.frame):
            unstated = aiter.dtype_in(path.name) or (asked if asked in ("fp8", "bf8") else None)
            names = table.frame["kernel"]
            dtypes = {n: aiter.dtype_in(n) or unstated or _usual_dtype(n, path) for n in names.unique()}
            table.frame = table.frame.assign(dtype=names.map(dtypes))
            if None in dtypes.values():
                table.notes.append(
                    f"no column or name states the dtype, so it is {asked}; --dtype changes that"
                )
        # aiter multiplies x @ w.T.
        return read_results(table, gemm, (asked, "rcr", "none"))


def _usual_dtype(kernel: str, path: Path) -> str | None:
    """The a8w8 tuners ran int8 alone until they gained the column q_dtype_w."""
    return "int8" if "a8w8_" in kernel + path.name else None


def _text(column: pd.Series) -> pd.Series:
    return column.map(str).astype(object)


def _name_kernels(table: Table) -> None:
    """A kernel is its name, or else its number, with splitK. Its traits keep aiter's spellings."""
    number = "solidx" if "solidx" in table.frame else "kernel_id"
    frame = table.frame.reindex(columns=["kernel", "libtype"]).astype(object)
    frame["libtype"] = _text(frame["libtype"].dropna()).map(str.lower).astype(object)
    ids = typed(table, number) if number in table.frame else frame["kernel"].where(frame.index < 0)
    numbered = frame["libtype"].fillna("kernel") + "_" + _text(ids.dropna())
    names = frame["kernel"].mask(frame["kernel"].isin(("nan", "None")) | frame["libtype"].isin(_BY_NUMBER))
    names = _text(names.dropna()).reindex(frame.index).fillna(numbered).astype(object)
    if names.isna().any():
        raise table.error(names.isna().idxmax(), "the kernel has no name or number; give it one")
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
    # splitK is a logarithm, except for the bf16 tuner and the assembly kernels of 8 bits, which count.
    counts = names.str.contains(r"^_ZN5aiter\d+(?!\d|f4gemm)", na=False) | (number == "solidx")
    splits = split.clip(lower=1).where(counts, 2 ** split.clip(0, _MOST_DOUBLINGS))
    usual_ids = ids.groupby(names).transform(lambda same: same.mode().max())
    table.frame = table.frame.drop(columns=number, errors="ignore").assign(
        kernel=names, split_k=splits, splitK=split, **{spelling: usual_ids}
    )
    table.leave_out(ids == -1, "the tuner found no kernel")


READER: Reader = AiterTable()
