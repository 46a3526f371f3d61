"""Reads the CSV of the CUTLASS profiler. Its GEMMs need no declaration; its other operations do."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from tilepick.datagen.readers import Choices, Reader, Results
from tilepick.datagen.readers._columns import numbers
from tilepick.datagen.readers._headers import spelling
from tilepick.datagen.readers._settings import as_written, with_settings
from tilepick.datagen.readers._tables import Table, has_header, names_columns, read_table
from tilepick.datagen.readers.plain import table_results
from tilepick.dtypes import DTYPE_SPELLINGS
from tilepick.errors import InputError
from tilepick.ops.lookup import get_op
from tilepick.ops.op import Op
from tilepick.ops.problem import Variant

# The profiler says `failed` of a launch that gave an error, and `incorrect` of a wrong result.
_DISPOSITIONS = {"passed": "ok", "not_verified": "ok", "not_run": "ok", "incorrect": "wrong"}
_DISPOSITIONS |= {"failed": "crashed", "not_supported": "unsupported", "invalid_problem": "unsupported"}
# Its rates count the epilogue's operations too, so only the time is used.
_NOT_TRAITS = (
    r"^(?:problem|bytes|flops|flops_byte|gb_s|gflops|runtime_\d+|disposition|provider|min_cc|max_cc)$"
)
_DTYPES = DTYPE_SPELLINGS | {"fe4m3": "fp8", "fe5m2": "bf8", "fe2m1": "fp4", "s8": "int8"}
_ORDERS = {"row": "r", "column": "c"}
_TRAITS = {"cta_m": "tile_m", "cta_n": "tile_n", "cta_k": "tile_k", "stages": "num_stages"}
# A kernel takes these at launch, so its name lacks them. They join it unless they have these defaults.
_ARGUMENTS = {
    "split_k_slices": ["1"],
    "split_k_mode": ["serial", "none"],
    "raster_order": ["heuristic"],
    "swizzle_size": ["1"],
    "use_pdl": ["False", "0"],
}
# So do these, for a kernel whose name has 0x0x1 for its cluster.
_CLUSTER = tuple(f"cluster_{axis}{kind}" for kind in ("", "_fallback") for axis in "mnk")


class CutlassProfilerCsv:
    name = "CUTLASS profiler CSV"
    order = 30
    op_name: str | None = None

    def recognises(self, path: Path) -> bool:
        return names_columns(path, "Operation", "Disposition", "Runtime", "Provider")

    def read(self, path: Path, op: Op, variant: Variant, choices: Choices) -> Results:
        if not op.is_declared and op != (gemm := get_op("gemm")):
            op, variant, choices = gemm, gemm.default_variant, replace(choices, chosen=frozenset())
        try:
            table = read_table(path, op, ["B"])
        except InputError as error:
            if op.is_declared or has_header(path, op):
                raise
            raise InputError(f"{error}; an operation other than GEMM needs --op NAME and --sizes") from None
        for header in ("Operation", "Disposition", "Runtime"):
            table.find(header)
        _restate_outcomes(table)
        # So the profiler prints an argument that does not apply.
        table.frame = table.frame.mask(table.frame.isin(["invalid", "Invalid"]))
        _name_kernels(table, {*map(spelling, (*op.declaration.config, *choices.config))})
        if not op.is_declared:
            _restate_gemm(table)
        # The name is the kernel's already.
        config = [header for header in choices.config if spelling(header) != "operation"]
        table.used.update(table.frame.filter(regex=_NOT_TRAITS).columns, ["operation"])
        table.frame = table.frame.drop(columns="gflops", errors="ignore")
        return table_results(table, op, variant, replace(choices, config=config))


def _lower(table: Table, name: str) -> pd.Series:
    column = table.frame.reindex(columns=[name])[name]
    return column.astype(object).fillna("").astype(str).str.lower().str.replace(" ", "_").astype(object)


def _name_kernels(table: Table, declared: set[str]) -> None:
    """Name each kernel by its operation and its arguments, and give it the traits that models know."""
    frame = table.frame
    names = frame[table.find("Operation")].astype(object).fillna("")
    texts = {x: as_written(table, x).map(str, "ignore") for x in (*_ARGUMENTS, *_CLUSTER) if x in frame}
    arguments = {x: texts[x].mask(texts[x].isin(usual)) for x, usual in _ARGUMENTS.items() if x in texts}
    arguments |= {x: texts[x].where(names.str.contains("_0x0x")) for x in _CLUSTER if x in texts}
    if "provider" in frame:
        arguments["provider"] = frame["provider"].mask(_lower(table, "provider") == "cutlass")
    arguments = {name: values for name, values in arguments.items() if name not in declared}
    traits = {ours: frame[theirs] for theirs, ours in _TRAITS.items() if theirs in frame}
    if "split_k_slices" in frame:
        traits["split_k"] = frame["split_k_slices"]
    if {"warps_m", "warps_n", "warps_k"} <= set(frame):
        traits["num_warps"] = (
            numbers(table, "warps_m") * numbers(table, "warps_n") * numbers(table, "warps_k")
        )
    table.frame = frame.assign(kernel=with_settings(names, arguments), **traits)
    table.used.update(_TRAITS)


def _restate_outcomes(table: Table) -> None:
    dispositions, said = _lower(table, "disposition"), _lower(table, "status")
    status = dispositions.map(_DISPOSITIONS).astype(object)
    if status.isna().any():
        line = status.isna().idxmax()
        raise table.error(line, f"Disposition is {dispositions[line]!r}; write passed, incorrect or failed")
    # The profiler times nothing after an error, and a kernel that was not verified may be timed or not.
    refused = ~said.isin(["success", ""]) & (status != "wrong")
    status = status.mask(refused & (said != "internal"), "unsupported").mask(
        refused & (said == "internal"), "crashed"
    )
    reason = ("Disposition is " + dispositions).mask(refused, "Status is " + said)
    table.frame = table.frame.assign(status=status, reason=reason).rename(columns={"runtime": "runtime_ms"})


def _restate_gemm(table: Table) -> None:
    """Take the dtype and the layout from operands such as `bf16:row`. They are not in BLAS terms."""
    for name, plain in (("operation_kind", ["gemm"]), ("gemm_kind", ["gemm", "universal"])):
        for kind in sorted(set(_lower(table, name)) - {*plain, ""}):
            table.leave_out(_lower(table, name) == kind, f"{kind[:40]} is not a plain GEMM")
    # Older releases write the result to C. In newer ones, C may be void.
    output = "d" if "d" in table.frame else "c"
    stated = {}
    for name in (name for name in ("a", "b", output) if name in table.frame):
        parts = _lower(table, name).str.partition(":")
        chosen = _lower(table, f"runtime_input_datatype_{name}")
        # A kernel for f8, f6 or f4 is told at launch which of them it has.
        stated[f"{name}_type"] = parts[0].mask(
            parts[0].isin(["f8", "f6", "f4"]) & chosen.str.match(r"e\dm\d"), chosen
        )
        stated[f"{name}_layout"] = parts[2]
    if ("a" in table.frame) != ("b" in table.frame):
        raise InputError(
            f"{table.path} has only one of the operands A and B; give the profiler's whole table"
        )
    for name, values in stated.items():
        known = _ORDERS if name.endswith("layout") else _DTYPES if name[0] in "ab" else {*values}
        for other in sorted(set(values[table.frame.index]) - set(known)):
            table.leave_out(values[table.frame.index] == other, f"there is no such operand as {other[:40]!r}")
    columns = {name.replace("d_layout", "c_layout"): values for name, values in stated.items()}
    columns |= {name: columns[name].map(_DTYPES) for name in ("a_type", "b_type") if name in columns}
    table.frame = table.frame.assign(**columns)
    table.used.update(("a", "b", output, "a_layout", "b_layout", "c_layout", "operation_kind"))


READER: Reader = CutlassProfilerCsv()
