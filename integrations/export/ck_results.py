"""Writes a data folder as the two JSON files of CK's benchmark generator."""

import json
import time
from typing import Any

import pandas as pd

from tilepick.datagen.store.load import parts_of_device
from tilepick.datagen.store.newest import rows_that_count
from tilepick.errors import InputError
from tilepick.features.names import describe
from tilepick.integrations.export.request import Request, refuse
from tilepick.kernels.runner import CACHE_MODES
from tilepick.ops.gemm.problem import Gemm

_CONFIG = (
    *("dtype", "layout", "pipeline", "epilogue", "scheduler", "pad_m", "pad_n", "pad_k", "persistent"),
    *(f"{stem}_{axis}" for stem in ("tile", "warp", "warp_tile") for axis in "mnk"),
)
# CK's own file of timings states its warm-up.
_TIMINGS_SIGNATURE = r'\{\s+"metadata": \{[^}]*"warmup": null'
_BUILDS_SIGNATURE = r'\{\s+"success": \d+,\s+"failed": (?s:.*)\}\n\Z'
_PAIR = ["kernel", "m", "n", "k", "batch"]


def export_timings(request: Request) -> None:
    request.write(json.dumps(benchmark_results(_stored_rows(request)), indent=2) + "\n", _TIMINGS_SIGNATURE)


def export_builds(request: Request) -> None:
    request.write(json.dumps(build_results(_stored_rows(request)), indent=2) + "\n", _BUILDS_SIGNATURE)


def _stored_rows(request: Request) -> pd.DataFrame:
    """The newest row of each pair, for one dtype and layout, as CK has a file for each."""
    refuse(f"to --format {request.format}", request.fields.given.keys() & {"epilogue"})
    folder = request.data
    assert folder
    parts = parts_of_device(folder, request.device)
    if (op := parts[0].op).problem is not Gemm:
        raise InputError(f"{folder} holds {op.name} data; CK's result files are for gemm")
    rows = pd.concat(rows_that_count(parts, ["reason", "time_us"], mode) for mode in CACHE_MODES)
    everything = rows = rows[rows["epilogue"] == "none"]
    if rows.empty:
        raise InputError(f"{folder} holds only products with an epilogue, which CK's files cannot state")
    for name, value in zip(Gemm.variant_fields, request.fields.texts(op), strict=True):
        if value:
            rows = rows[rows[name] == Gemm.canonical(name, value)]
    if len(rows[["dtype", "layout"]].drop_duplicates()) != 1:
        held = ", ".join(map(" ".join, everything[["dtype", "layout"]].drop_duplicates().to_numpy()))
        raise InputError(f"{folder} holds {held}; choose one with --dtype and --layout")
    warm = rows["cache"] == "warm"
    return rows if warm.all() else rows[~warm]


def benchmark_results(rows: pd.DataFrame) -> dict[str, Any]:
    sizes = rows[["m", "n", "k"]].drop_duplicates().sort_values(["m", "n", "k"]).to_dict("records")
    results = [
        {"kernel_config": _config(name), "benchmarks": [_benchmark(row) for row in runs.itertuples()]}
        for name, runs in rows.sort_values(_PAIR[1:]).groupby("kernel", observed=True)
    ]
    metadata = {
        "dtype": rows["dtype"].iloc[0],
        "layout": rows["layout"].iloc[0],
        "num_kernels": len(results),
        "num_problems": len(sizes),
        # A data folder mixes runs and does not keep their settings.
        "warmup": None,
        "repeat": None,
        "timestamp": time.strftime("%Y-%m-%d %H:%M:%S"),
    }
    return {"metadata": metadata, "problem_sizes": sizes, "results": results}


def build_results(rows: pd.DataFrame) -> dict[str, Any]:
    newest = rows.drop_duplicates("kernel", keep="last")
    failed = newest[newest["status"] == "build_failed"]
    return {
        "success": len(newest) - len(failed),
        "failed": len(failed),
        "failed_kernels": [{"name": row.kernel, "error": _reason(row)} for row in failed.itertuples()],
    }


def _config(name: str) -> dict[str, Any]:
    traits = describe(name).traits
    return {"name": name} | {trait: traits[trait] for trait in _CONFIG if trait in traits}


def _benchmark(row: Any) -> dict[str, Any]:
    valid = row.status == "ok"
    return {
        "kernel_name": row.kernel,
        "m": row.m,
        "n": row.n,
        "k": row.k,
        **({"batch": row.batch} if row.batch > 1 else {}),
        "avg_time_ms": row.time_us / 1e3 if valid else 0,
        "tflops": 2 * row.m * row.n * row.k * row.batch / row.time_us / 1e6 if valid else 0,
        "is_valid": valid,
        "error": None if valid else f"{row.status}: {_reason(row)}",
    }


def _reason(row: Any) -> str:
    return "" if pd.isna(row.reason) else row.reason
