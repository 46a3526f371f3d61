"""Restates a GEMM table in tilepick's terms. Tables of timings and of shapes both pass through here."""

import re

import pandas as pd

from tilepick.datagen.readers._columns import canonical_values, numbers, sizes
from tilepick.datagen.readers._roles import KERNELS_EPILOGUE, STRIDES
from tilepick.datagen.readers._tables import Table
from tilepick.datagen.readers._terms import Terms
from tilepick.errors import InputError
from tilepick.ops.op import Op

# Epilogues that change the result. Any that GEMM does not have must be refused, not taken for a setting.
_OF_THE_PROBLEM = r"^none$|bias|[egi]lu|swish|sigmoid|tanh|residual"
_FLAG = re.compile(r"trans(?:pose)?_?([ab])|([ab])_t")
# For real numbers, the conjugate transpose C is T.
_TRANSPOSED = dict.fromkeys(("true", "t", "c", "1", "1.0", "yes", "y"), "c")
_TRANSPOSED |= dict.fromkeys(("false", "n", "0", "0.0", "no", "f"), "r")
_EXCHANGED = {"m": "n", "n": "m", "tile_m": "tile_n", "tile_n": "tile_m"}
# Columns for the types of A and B. Beside them, `dtype` is the output's.
_OPERAND_TYPES = (
    ("a_type", "b_type"),
    ("q_dtype_a", "q_dtype_w"),
    ("dtype_a", "dtype_b"),
    ("a_dtype", "b_dtype"),
)
_CONDITIONS = (
    *("bias", "bias_vector", "bias_type", "activation_type", "alpha", "beta", "routine", "scaled_by"),
    *("outdtype", "out_dtype", "c_type", "d_type", "compute_type", "scale_ab", "scale_a", "scale_b"),
    *("scale_c", "scale_d", "amax_d", "aux_type", "swizzle_a", "swizzle_b", "bpreshuffle", *STRIDES),
)
_DTYPE_SYNONYMS = ("in_dtype", "indtype", "input_dtype", "input_type", "data_type", "datatype")


def _restate(table: Table, op: Op) -> str | None:
    """Rewrite `m`, `n`, `layout` and `dtype` as tilepick means them, and say so if the sizes change."""
    if "grouped_gemm" in table.frame:
        table.leave_out(numbers(table, "grouped_gemm") > 0, "a grouped GEMM is not one problem")
        del table.frame["grouped_gemm"]
    if "epilogue" in table.frame and _is_setting(table.frame["epilogue"]):
        table.frame = table.frame.rename(columns={"epilogue": KERNELS_EPILOGUE})
        table.headers[KERNELS_EPILOGUE] = table.header("epilogue")
        table.notes.append("epilogue names no bias or activation, so it is taken for a kernel's setting")
    in_blas_terms = _from_blas(table)
    # Older versions of hipblaslt-bench give one type, the output's, for all.
    _find_dtype(table, op, (*_DTYPE_SYNONYMS, "d_type") if in_blas_terms else _DTYPE_SYNONYMS)
    return "read it in BLAS terms, so m and n change places" if in_blas_terms else None


def _is_setting(epilogues: pd.Series) -> bool:
    """Tell whether epilogues are ways of storing C, as "cshuffle" and "tma" are in CK and CUTLASS."""
    said = epilogues.dropna().drop_duplicates().astype(str).str.lower()
    return len(said) > 0 and not said.str.contains(_OF_THE_PROBLEM).any()


def _from_blas(table: Table) -> bool:
    """Restate a table that is in BLAS terms.

    A column-major A · B is the same memory as a row-major Bᵀ · Aᵀ.
    """
    flags = {match[1] or match[2]: name for name in table.frame if (match := _FLAG.fullmatch(name))}
    if "layout" in table.frame and {"a_t", "b_t"} & set(flags.values()):
        raise InputError(f"{table.path} has both a layout column and a_t or b_t; remove one or the other")
    if not flags or "layout" in table.frame:
        return False
    if len(flags) == 1:
        ((side, name),) = flags.items()
        other = re.sub(f"^{side}|{side}$", "b" if side == "a" else "a", name)
        raise InputError(f"{table.path} has no column {other}; a table in BLAS terms needs it beside {name}")
    layout = _letters(table, flags["b"]) + _letters(table, flags["a"]) + "r"
    # Read before they are exchanged, so that a message names the file's own column.
    frame = table.frame.assign(m=sizes(table, "m"), n=sizes(table, "n"), layout=layout)
    table.frame = frame.drop(columns=list(flags.values())).rename(columns=_EXCHANGED)
    return True


def _letters(table: Table, name: str) -> pd.Series:
    column = table.frame[name]
    letters = column.astype(str).str.lower().map(_TRANSPOSED)
    if letters.isna().any():
        line = letters.isna().idxmax()
        shown = "empty" if pd.isna(column[line]) else repr(str(column[line]))
        raise table.error(line, f"{name} is {shown}; it must be true or false, or T or N")
    return letters.astype(object)


def _find_dtype(table: Table, op: Op, synonyms: tuple[str, ...]) -> None:
    stated = ([name for name in pair if name in table.frame] for pair in _OPERAND_TYPES)
    if names := next(filter(None, stated), None):
        a, b = (canonical_values(table, op, "dtype", name) for name in (names[0], names[-1]))
        frame = table.frame.drop(columns=names)
        if "dtype" in frame:
            a, b = a.fillna(frame["dtype"]), b.fillna(frame["dtype"])
            frame = frame.assign(out_dtype=frame.get("out_dtype", frame["dtype"]))
        table.frame = frame.assign(dtype=a.fillna(b))
        table.leave_out(
            a.notna() & b.notna() & (a != b), "A and B differ in type, and a problem has one dtype"
        )
    elif "dtype" not in table.frame and (name := next((n for n in synonyms if n in table.frame), None)):
        table.frame = table.frame.rename(columns={name: "dtype"})


TERMS = Terms(_CONDITIONS, _restate, listed_by_aiter=True)
