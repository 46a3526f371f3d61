"""Rows for tests of the data folder, the readers that must open it, and writers to kill."""

import os
import signal
import sys
from importlib.util import find_spec
from itertools import count

import pandas as pd

from tilepick import Gemm
from tilepick.datagen.store import compaction as _compaction
from tilepick.datagen.store.folder import Writer, list_parts, read_parts
from tilepick.devices.presets import PRESETS
from tilepick.ops.lookup import get_op

GEMM, H100 = get_op("gemm"), PRESETS["h100"]


def rows(*sizes, **fields):
    return [
        {"kernel": "a", **Gemm(m, 8, 8).as_dict(), "status": "ok", "time_us": 1.0, **fields} for m in sizes
    ]


def run(folder, *sizes, **fields):
    """Stores one run, and returns its part."""
    writer = Writer(folder, GEMM, H100)
    writer.write(rows(*sizes, **fields))
    return folder / f"{writer.run}-00000.parquet"


def stored(folder):
    parts = list_parts(folder)
    return sorted(read_parts(parts)["m"]) if parts else []


def read_from_outside(folder):
    """The table that pandas reads by its plain call. Polars and DuckDB must read the same by theirs."""
    frame = pd.read_parquet(folder)
    # In the middle of a merge there may be no part for pandas to take the columns from.
    if len(frame.columns) and find_spec("polars") and find_spec("duckdb"):
        import duckdb
        import polars

        for other in (polars.read_parquet(folder).to_pandas(), duckdb.sql(f"from '{folder}/*.parquet'").df()):
            assert list(other) == list(frame)
            pd.testing.assert_frame_equal(comparable(other), comparable(frame))
    return frame


def comparable(frame):
    return frame.astype(object).where(frame.notna(), None).reset_index(drop=True)


def seen_from_outside(folder):
    """The m of every row."""
    return sorted(read_from_outside(folder).get("m", []))


def write_forever(folder, first, writes_a_run, flushed):
    """Short runs spend much of their time compacting. Sends each m once it is stored."""
    _compaction._FEWEST_PARTS = 3
    for start in count(first, writes_a_run):
        writer = Writer(folder, GEMM, H100)
        for m in range(start, start + writes_a_run):
            writer.write(rows(m))
            flushed.send(m)


def die_at_step(folder, step):
    """Compacts and writes twice, unless it is killed just before its `step`th change to a folder."""
    steps = count()

    def kill(event, _):
        if event in ("os.link", "os.rename", "os.remove") and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill)
    writer = Writer(folder, GEMM, H100)
    writer.write(rows(101))
    writer.write(rows(102))
