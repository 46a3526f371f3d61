"""Finds each row's time among the ways that tables state it."""

import numpy as np
import pandas as pd

from tilepick.datagen.readers._columns import numbers
from tilepick.datagen.readers._tables import Table
from tilepick.errors import InputError
from tilepick.ops.op import Op

# Where a table has several, a kernel's time is likelier in microseconds than in seconds.
_MICROSECONDS = {
    **dict.fromkeys(("us", "usec", "microseconds"), 1.0),
    "ns": 1e-3,
    **dict.fromkeys(("ms", "msec", "milliseconds"), 1e3),
    **dict.fromkeys(("s", "sec", "seconds"), 1e6),
}
# From a picosecond to eleven days. A ratio of two times beyond them could overflow.
_POSSIBLE_US = 1e-6, 1e12
_STEMS = (
    *("time_", "latency_", "avg_time_", "mean_time_", "duration_", "runtime_", ""),
    *("kernel_time_", "gpu_time_", "median_time_", "median_", "mean_", "avg_", "elapsed_"),
)
# Column name: microseconds in one of its units.
DURATIONS = {
    stem + unit: scale for unit, scale in _MICROSECONDS.items() for stem in _STEMS if stem + unit != "s"
} | {"soltimes": 1.0}  # in aiter's older bf16 tables
# Column name: FLOPs a microsecond in one of its units.
RATES = {"tflops": 1e6, "measured_tflops": 1e6, "tflop_s": 1e6, "gflops": 1e3, "hipblaslt_gflops": 1e3}
# A figure with this many steps of its last decimal place needs no help from another.
_FINE_STEPS = 1000
# Tools that compute a rate in single precision, or from a time that they have rounded, are a little off.
_SLACK = 1.05


def flops_of(op: Op, problems: pd.DataFrame) -> pd.Series:
    """Return each problem's FLOPs, or NaN for an op that does not count them."""
    flops = pd.Series(np.nan, index=problems.index)
    if op.counts_flops:
        names = list(op.problem.variant_fields)
        for variant, rows in problems.groupby(names, observed=True) if names else [((), problems)]:
            sizes = (rows[name].astype("float64") for name in op.problem.size_fields)
            flops[rows.index] = op.flops(op.view(sizes, variant))
    return flops


def times_us(table: Table, flops: pd.Series) -> pd.Series:
    """Return each row's time, or NaN where no column holds a positive, finite figure.

    Tools print a fixed number of decimals, so 0.01 ms beside 203.98 TFLOPS is common. The first column is
    used unless it is too coarse for the row, and another has more digits and agrees with it within rounding.
    """
    names = [name for name in (*DURATIONS, *(RATES if flops.notna().any() else ())) if name in table.frame]
    if not names:
        rate = " or tflops" if flops.notna().any() else ""
        raise InputError(f"{table.path} has no time column; add time_us, time_ms{rate}, or rename one so")
    # Each time may be out by its `rounding`.
    times, rounding = (pd.Series(np.nan, index=table.frame.index) for _ in range(2))
    impossible, trusted = pd.Series(False, index=table.frame.index), None
    for name in names:
        values = numbers(table, name)
        other, other_rounding = _in_microseconds(name, values, flops)
        coarse = times < 2 * _FINE_STEPS * rounding
        agrees = (other - times).abs() <= _SLACK * (rounding + other_rounding)
        compared = times.notna() & other.notna()
        # A column that measures something else, such as the whole run, must not fill gaps either.
        roughly = agrees | np.isclose(other, times, rtol=_SLACK - 1, atol=0)
        if roughly[compared].mean() <= 0.5:
            _require_clear_choice(table, str(trusted), name)
            table.notes.append(f"ignored {name}, which disagrees with {trusted} by more than rounding")
            continue
        finer = coarse & agrees & (other_rounding < rounding) & ((other - times).abs() > other_rounding)
        better = other.notna() & (times.isna() | finer)
        times, rounding = times.mask(better, other), rounding.mask(better, other_rounding)
        impossible |= (values < 0) | np.isinf(values)
        trusted = trusted or name
    return times.where(~impossible & times.between(*_POSSIBLE_US))


def _require_clear_choice(table: Table, one: str, other: str) -> None:
    """Refuse to choose between two times that disagree where one is a bare unit, as `ns` for stages is."""
    for bare, rival in ((one, other), (other, one)):
        if bare == "ns" or (bare in ("us", "ms") and rival.startswith(_STEMS[:2])):
            header = table.header(bare)
            raise InputError(
                f"{table.path} has both {header} and {table.header(rival)}, which disagree as times; "
                f"pass --config {header} if it is a setting, or --ignore the one that is not the time"
            )


def _in_microseconds(name: str, values: pd.Series, flops: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return times, and how far rounding may have moved each. A time of 0 is one too short for its column."""
    half_step = _resolution(values) / 2
    values = values.where(np.isfinite(values))
    if name in DURATIONS:
        times = values.where(values >= 0) * DURATIONS[name]
        return times, 0 * times + half_step * DURATIONS[name]
    rates = values.where(values > 0)
    times = flops / (rates * RATES[name])
    return times, times * half_step / (rates - half_step)


def _resolution(values: pd.Series) -> float:
    """Return the last decimal place that a column uses."""
    finite = values[np.isfinite(values)].to_numpy()
    places = (count for count in range(9) if np.allclose(finite.round(count), finite, rtol=1e-7, atol=0))
    return 10.0 ** -next(places, 9)
