"""From the `layers` suite's times to its figures."""

from collections.abc import Sequence
from itertools import groupby
from statistics import geometric_mean
from typing import Any

from tilepick.selection.vendor import LOSS

OURS = "tilepick"
_FEW_TOKENS = 64
_BANDS = {
    "all": (1, 8192),
    "m <= 64": (1, _FEW_TOKENS),
    "m 65 to 1,024": (65, 1024),
    "m above 1,024": (1025, 8192),
}
# One problem's m, n, k and "bytes", each contender's time in "us" or why it "failed", and why it is "left".
Row = dict[str, Any]


def summary(rows: Sequence[Row], peers: Sequence[str]) -> dict[str, Any]:
    """A call that is left to PyTorch runs the first peer's very kernels, so its speed-up is 1."""
    served = [(row, 1.0 if row["left"] else ratio) for row, ratio in _ratios(rows, peers[0])]
    failed: dict[str, list[str]] = {}
    for row in rows:
        for name, why in row["failed"].items():
            failed.setdefault(name, []).append(f"{label(row)}: {why}")
    reasons = sorted(row["left"] for row, _ in served if row["left"])
    return {
        "problems": len(rows),
        **{f"against {peer}": against(rows, peer) for peer in peers},
        f"as served, against {peers[0]}": _speedups(served)
        | {"left to PyTorch": {why: len(list(same)) for why, same in groupby(reasons)}},
        "failed": {name: {"problems": len(whys), "first": whys[0]} for name, whys in failed.items()},
    }


def share_of_bandwidth(rows: Sequence[Row], bytes_per_us: float) -> float | None:
    """Return the share that our kernels reach up to 64 tokens, where memory sets the time."""
    rates = [row["bytes"] / row["us"][OURS] for row in rows if row["m"] <= _FEW_TOKENS and OURS in row["us"]]
    return geometric_mean(rates) / bytes_per_us if rates else None


def against(rows: Sequence[Row], peer: str) -> dict[str, Any]:
    return _speedups(_ratios(rows, peer))


def label(row: Row) -> str:
    return f"{row['m']}x{row['n']}x{row['k']}"


def _ratios(rows: Sequence[Row], peer: str) -> list[tuple[Row, float]]:
    return [(row, row["us"][peer] / row["us"][OURS]) for row in rows if {peer, OURS} <= set(row["us"])]


def _speedups(ratios: Sequence[tuple[Row, float]]) -> dict[str, Any]:
    if not ratios:
        return {"compared": 0}
    bands = {
        name: [x for row, x in ratios if low <= row["m"] <= high] for name, (low, high) in _BANDS.items()
    }
    row, worst = min(ratios, key=lambda pair: pair[1])
    return {
        "compared": len(ratios),
        **{name: geometric_mean(band) for name, band in bands.items() if band},
        "share that loses over 3%": sum(x < LOSS for _, x in ratios) / len(ratios),
        "worst": worst,
        "worst at": label(row),
    }
