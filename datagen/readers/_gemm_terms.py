"""Restates a GEMM table in tilepick's terms. Tables of timings and of shapes both pass through here."""

import re

import pandas as pd

from tilepick.datagen.readers._columns import canonical_values, numbers, sizes
from tilepick.datagen.readers._roles import KERNELS_EPILOGUE, STRIDES
from tilepick.datagen.readers._settings import as_written
from tilepick.datagen.readers._tables import Table
from tilepick.datagen.readers._terms import DTYPE, Signs, Terms
from tilepick.errors import InputError
from tilepick.ops.gemm.problem import EPILOGUES
from tilepick.ops.op import Op

# Epilogues that change the result. Any that GEMM does not have must be refused, not taken for a setting.
_OF_THE_PROBLEM = r"^none$|bias|[egi]lu|swish|sigmoid|tanh|residual"
_FLAG = re.compile(r"(?:trans|transpose|transposed)_?([ab])|([ab])_t")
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
_ORDER = re.compile(r"([abc])_?(?:layout|order|major)|(?:layout|order|major)_?([abc])")
_MAJOR = r"(?:row|col|column)[ _-]?major"
_ACTIVATIONS = ("activation", "activation_type", "act", "act_type", "act_fn", "fusion", "post_op")
_BIASES = ("bias", "bias_vector", "has_bias", "use_bias", "with_bias")
_ABSENT = ("none", "no", "n", "false", "f", "0", "identity", "linear", "null", "-")


def _restate(table: Table, op: Op) -> str | None:
    """Rewrite `m`, `n`, `layout` and `dtype` as tilepick means them, and say so if the sizes change."""
    if "grouped_gemm" in table.frame and "grouped_gemm" not in table.declared:
        table.leave_out(numbers(table, "grouped_gemm") > 0, "a grouped GEMM is not one problem")
        del table.frame["grouped_gemm"]
    if "epilogue" in table.frame and _is_setting(table.frame["epilogue"]):
        table.frame = table.frame.rename(columns={"epilogue": KERNELS_EPILOGUE})
        table.headers[KERNELS_EPILOGUE] = table.headers.pop("epilogue", "epilogue")
        table.notes.append("epilogue names no bias or activation, so it is taken for a kernel's setting")
    in_blas_terms = _from_blas(table)
    _find_dtype(table, op)
    # Older versions of hipblaslt-bench give one type, the output's, for all.
    if in_blas_terms and "dtype" not in table.frame and "d_type" in table.frame:
        table.frame = table.frame.rename(columns={"d_type": "dtype"})
    _refuse_doubtful_batch(table)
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
        if name in table.declared:
            return False
        other = re.sub(f"^{side}|{side}$", "b" if side == "a" else "a", name)
        raise InputError(f"{table.path} has no column {other}; a table in BLAS terms needs it beside {name}")
    layout = _letters(table, flags["b"]) + _letters(table, flags["a"]) + "r"
    # Read before they are exchanged, so that a message names the file's own column.
    frame = table.frame.assign(m=sizes(table, "m"), n=sizes(table, "n"), layout=layout)
    table.frame = frame.rename(columns=_EXCHANGED)
    table.used.update(flags.values())
    return True


def _letters(table: Table, name: str) -> pd.Series:
    column = table.frame[name]
    letters = column.astype(str).str.lower().map(_TRANSPOSED)
    if letters.isna().any():
        line = letters.isna().idxmax()
        shown = "empty" if pd.isna(column[line]) else repr(str(column[line]))
        raise table.error(line, f"{name} is {shown}; it must be true or false, or T or N")
    return letters.astype(object)


def _find_dtype(table: Table, op: Op) -> None:
    stated = ([name for name in pair if name in table.frame] for pair in _OPERAND_TYPES)
    if names := next(filter(None, stated), None):
        a, b = (canonical_values(table, op, "dtype", name) for name in (names[0], names[-1]))
        frame = table.frame
        table.used.update(names)
        if "dtype" in frame:
            a, b = a.fillna(frame["dtype"]), b.fillna(frame["dtype"])
            frame = frame.assign(out_dtype=frame.get("out_dtype", frame["dtype"]))
        table.frame = frame.assign(dtype=a.fillna(b))
        table.leave_out(
            a.notna() & b.notna() & (a != b), "A and B differ in type, and a problem has one dtype"
        )


def _refuse_doubtful_batch(table: Table) -> None:
    """Refuse a column that may be the batch, as `bs` is when it is not a block size, and CUTLASS's `l` is."""
    for name in {"bs", "l"} & set(table.frame) - table.declared if "batch" not in table.frame else ():
        if (batched := as_written(table, name).dropna() != 1).any():
            header = table.header(name)
            remedy = f"rename it to batch if so, or pass --config {header} or --ignore {header}"
            raise table.error(batched.idxmax(), f"{header} may be the batch; {remedy}")


def _layouts(table: Table, is_chosen: bool) -> pd.Series | None:
    """Join the columns that say whether each operand is row- or column-major."""
    orders = {}
    for name in table.frame:
        if match := _ORDER.fullmatch(name):
            said = _lower(table, name).dropna().astype(str)
            if said.str.fullmatch(rf"[rc]|row|col|column|{_MAJOR}").all():
                orders[match[1] or match[2]] = said.str[0].astype(object).reindex(table.frame.index)
    return orders["a"] + orders["b"] + orders.get("c", "r") if {"a", "b"} <= set(orders) else None


def _epilogues(table: Table, is_chosen: bool) -> pd.Series | None:
    """Read a column of activations and one that says whether there is a bias, as hipBLASLt has them."""
    activation, bias = (
        next((name for name in names if name in table.frame and name not in table.declared), None)
        for names in (_ACTIVATIONS, _BIASES)
    )
    epilogues = pd.Series(None, table.frame.index, object)
    if activation:
        table.used.add(activation)
        said = _lower(table, activation)
        epilogues = said.mask(said.isin(_ABSENT), "none")
    # A chosen GELU has a bias or not.
    if bias and (activation or not is_chosen):
        table.used.add(bias)
        said = _lower(table, bias).dropna()
        by_bias = said.isin(_ABSENT).map({True: "none", False: "bias"}).reindex(epilogues.index)
        epilogues = epilogues.mask((epilogues.isna() | (epilogues == "none")) & by_bias.notna(), by_bias)
    for lacking in set(epilogues.dropna()) - set(EPILOGUES):
        table.leave_out(epilogues[table.frame.index] == lacking, f"there is no epilogue for {lacking[:40]}")
    return epilogues[table.frame.index]


def _lower(table: Table, name: str) -> pd.Series:
    return as_written(table, name).map(lambda value: str(value).lower(), "ignore").astype(object)


_SIGNS = {
    "dtype": DTYPE,
    "layout": Signs(
        names=r"layouts|(?:gemm|matrix|data)_layout|trans|transposes?|t[ab]|op_?[ab]",
        words=rf"[rc]{{3}}|^[nt]{{2}}$|^{_MAJOR}$",
        unrelated=r"raster|swizzle|smem|shared|schedul|mode",
        combine=_layouts,
    ),
    "epilogue": Signs(words="gelu|swiglu|relu|silu", combine=_epilogues),
}
TERMS = Terms(_CONDITIONS, _SIGNS, _restate, listed_by_aiter=True)
