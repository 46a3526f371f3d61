"""Reads what a tile-engine executable, or CK's compiler, prints."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from tilepick.dtypes import ITEM_BYTES
from tilepick.features.names.ck_tile_gemm import output_bytes
from tilepick.ops.gemm.problem import Gemm

BLOCK_START = r'\{\s*"(?:name|problem|perf_result)"\s*:'
LONGEST_BLOCK = 8192
LONGEST_REASON = 2000
WRONG_RESULT = "Verification failed"

# Figures stay text, so that their digits can be counted.
_DECODER = json.JSONDecoder(parse_float=str, strict=False)
_FIGURES = ("latency(ms)", "tflops(TFlops)", "bandwidth(GB/s)")
_VALUE = r"(?:\([^)\n]*\))?[\s\":=]+(\d+\.?\d*(?:e[-+]?\d+)?)"
_TEXT_FIGURES = [
    re.compile(label + _VALUE, re.IGNORECASE)
    for label in (r"(?:avg[_ ]?time|latency)", "tflops", "bandwidth")
]
_CAUSES = (
    ("wrong", re.compile(f"{WRONG_RESULT}|Empty instances", re.IGNORECASE)),
    ("unsupported", re.compile("not supported|out of memory", re.IGNORECASE)),
    ("crashed", re.compile("Benchmark failed")),
)


def block_at(text: str, start: int) -> tuple[dict[str, Any], int] | None:
    """Return the JSON result that begins at `start` and its end, or None if it is cut or damaged."""
    try:
        block, length = _DECODER.raw_decode(text[start : start + LONGEST_BLOCK])
    except (ValueError, RecursionError):
        return None
    return (block, start + length) if isinstance(block.get("perf_result"), dict) else None


def unit_times_us(problem: Gemm) -> tuple[float, float]:
    """Return the problem's time at 1 TFLOPS and at 1 GB/s, as CK counts them."""
    m, n, k, batch = problem.sizes
    moved = (m + n) * k * ITEM_BYTES[problem.dtype] + m * n * output_bytes(problem.dtype)
    return 2 * m * n * k * batch / 1e6, moved * batch / 1e3


def precise_time_us(figures: Mapping[str, Any], unit_times: tuple[float, float]) -> float | None:
    """Return the time by whichever figure has the most digits: each has two decimals, so latency is often
    0.00.
    """
    most, time_us = 0, None
    for index, name in enumerate(_FIGURES):
        text = str(figures.get(name, 0))
        try:
            value, digits = float(text), int(text.lower().partition("e")[0].replace(".", ""))
        except ValueError:
            continue
        if value < 0:
            return None
        if digits > most and 0 < value < math.inf:
            most, time_us = digits, unit_times[index - 1] / value if index else value * 1e3
    return time_us


def printed_time_us(stdout: str, problem: Gemm) -> float | None:
    """Read the time from the last JSON result, or else from the text that older builds print."""
    blocks = (block_at(stdout, match.start()) for match in re.finditer(BLOCK_START, stdout))
    if found := [block for block in blocks if block]:
        return precise_time_us(found[-1][0]["perf_result"], unit_times_us(problem))
    printed = zip(_FIGURES, (pattern.findall(stdout) for pattern in _TEXT_FIGURES), strict=True)
    return precise_time_us({name: texts[-1] for name, texts in printed if texts}, unit_times_us(problem))


def from_first_error(output: str) -> str:
    """Return what of a failed build's output is worth a row. Template errors run to megabytes."""
    error = re.search(r"^.*\berror\b|^the build took", output, re.MULTILINE)
    return output[error.start() if error else 0 :].strip()[:LONGEST_REASON]


def stated_failure(text: str) -> tuple[str, str] | None:
    """Return the status that some output announces, and the line that does. The exit code is 0 either way."""
    for status, pattern in _CAUSES:
        for line in text.splitlines():
            if pattern.search(line):
                return status, line.strip()[:500]
    return None
