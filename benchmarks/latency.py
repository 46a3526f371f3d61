"""How long a pick takes: from Python, from the C header, and from a cold start, each beside its baseline."""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

import tilepick
from benchmarks._options import Model, Seed, count_of
from tilepick.datagen.shapes import ShapeRequest, problems_in
from tilepick.errors import InputError
from tilepick.integrations.export.c_header import c_header
from tilepick.ops.lookup import get_op
from tilepick.selection.select import selector_for
from tilepick.selection.selector import TreeSelector

Size = tuple[int, ...]
_ROUNDS = 5
_C_LOOP = r"""
#include <stdio.h>
#include <time.h>
#include "select.h"
static long long sizes[COUNT][3];
int main(void) {
    const char *volatile name;
    for (int i = 0; i < COUNT; i++)
        if (scanf("%lld %lld %lld", &sizes[i][0], &sizes[i][1], &sizes[i][2]) != 3) return 1;
    clock_t start = clock();
    for (int round = 0; round < 50; round++)
        for (int i = 0; i < COUNT; i++) name = tilepick_select(sizes[i][0], sizes[i][1], sizes[i][2]);
    printf("%f\n", 1e6 * (clock() - start) / CLOCKS_PER_SEC / 50 / COUNT);
}
"""
_PEAK_MEMORY = "; print([line for line in open('/proc/self/status') if 'VmHWM' in line][0].split()[1])"


def run(
    *,
    problems: Annotated[int, count_of("problems to pick for")] = 10_000,
    model: Model = None,
    device: Annotated[str | None, typer.Option(help="A card. Default: the model's, or else h100.")] = None,
    seed: Seed = 0,
) -> dict[str, Any]:
    folder = str(model) if model else None
    device = device or (None if model else "h100")
    selector = selector_for("gemm", (None, None), device, folder)
    if not isinstance(selector, TreeSelector):
        raise InputError("this suite needs a model; pass --model, or a --device that has one")
    request = ShapeRequest(get_op("gemm"), selector.variant, selector.device, seed + (1 << 32))
    drawn = problems_in(f"wide:{problems}", [request])
    sizes = list(
        dict.fromkeys(
            p.sizes[:3] for p in drawn if next(selector.candidates((*p.sizes[:3], 1)), None) is not None
        )
    )

    def pick(m: int, n: int, k: int) -> object:
        return tilepick.select_kernel(m, n, k, device=device, model=folder)

    peers = _peer_modes()
    # Each round has problems of its own, so none is cached, and everyone takes a turn in each.
    times: dict[str, list[float]] = {name: [] for name in ("tilepick", *peers)}
    for index in range(_ROUNDS):
        for name, function in {"tilepick": pick, **peers}.items():
            times[name] += _each_us(function, sizes[index::_ROUNDS])
    unseen = {name: statistics.median(values) for name, values in times.items()}
    in_c = _c_header_us(selector, sizes)
    result: dict[str, Any] = {"kernels": len(selector.names), "unseen_us": unseen, "c_header_us": in_c}
    if peers:
        fastest = min(unseen[name] for name in peers)
        result |= {"peer_over_python": fastest / unseen["tilepick"], "peer_over_c_header": fastest / in_c}
    return result | {
        "repeated": _repeated(sizes[0], device, folder),
        "cold_start": _cold_start(sizes[0], device, folder),
    }


def _each_us(function: Callable[..., object], sizes: Sequence[Size]) -> list[float]:
    times = []
    for m, n, k in sizes:
        start = time.perf_counter_ns()
        function(m, n, k)
        times.append((time.perf_counter_ns() - start) / 1e3)
    return times


def _peer_modes() -> dict[str, Callable[..., object]]:
    """nvidia-matmul-heuristics with its quickest settings, if it is installed."""
    try:
        import nvMatmulHeuristics as peer
    except ImportError:
        return {}

    def mode(flags: Any) -> Callable[..., object]:
        target, gpu = peer.NvMatmulHeuristicsTarget.CUTLASS3, peer.NvMatmulHeuristicsNvidiaGpu.H100_SXM
        interface = peer.NvMatmulHeuristicsInterfaceEx(target, flags=flags, gpu=gpu)
        layout = peer.NvMatmulHeuristicsMatmulLayout.TN_ROW_MAJOR
        return lambda m, n, k: interface.get(
            interface.makeNvMatmulHeuristicsProblem(m, n, k, layout), 1, "HSH"
        )

    names = ("NONE", "DISABLE_OPT_PIPELINE", "REDUCE_OUTPUT_SPACE")
    return {f"nvidia-matmul-heuristics {name}": mode(peer.NvMatmulHeuristicsFlags[name]) for name in names}


def _repeated(size: Size, device: str | None, model: str | None) -> dict[str, float]:
    names = {"cached": functools.lru_cache(lambda m, n, k: m), "select_kernel": tilepick.select_kernel}
    calls = f"select_kernel(m, n, k, device={device!r}, model={model!r})", "cached(m, n, k)"
    timers = [timeit.Timer(call, f"m, n, k = {size}", globals=names) for call in calls]
    ours, bare = map(
        min, zip(*([timer.timeit(20_000) / 2e-5 for timer in timers] for _ in range(25)), strict=True)
    )
    return {"tilepick_ns": ours, "lru_cache_ns": bare, "ratio": ours / bare}


def _c_header_us(selector: TreeSelector, sizes: Sequence[Size]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "select.h").write_text(c_header(selector))
        (Path(folder) / "loop.c").write_text(_C_LOOP)
        subprocess.run(["cc", "-O2", f"-DCOUNT={len(sizes)}", "loop.c", "-o", "loop"], cwd=folder, check=True)
        lines = "\n".join(" ".join(map(str, size)) for size in sizes)
        return float(subprocess.check_output([f"{folder}/loop"], input=lines, text=True))


def _cold_start(size: Size, device: str | None, model: str | None) -> dict[str, float]:
    first_pick = f"import tilepick; tilepick.select_kernel(*{size}, device={device!r}, model={model!r})"
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

    def milliseconds(code: str) -> float:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True, env=environment)
        return (time.perf_counter() - start) * 1e3

    rounds = ([milliseconds(first_pick), milliseconds("import json, dataclasses")] for _ in range(21))
    ours, bare = map(statistics.median, zip(*rounds, strict=True))
    kilobytes = int(subprocess.check_output([sys.executable, "-c", first_pick + _PEAK_MEMORY]))
    return {
        "tilepick_ms": ours,
        "bare_python_ms": bare,
        "ratio": ours / bare,
        "resident_mb": kilobytes / 1024,
    }
