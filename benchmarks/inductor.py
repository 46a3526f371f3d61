"""Inductor's max-autotune with `install_triton_ranking` and without, each in a new process, with no cache."""

import math
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any

from benchmarks._options import Model, Seed, count_of
from benchmarks._pytorch import place
from benchmarks._unseen_gemms import unseen_gemms
from tilepick.datagen.shapes import ShapeRequest
from tilepick.devices.discovery import local_device
from tilepick.kernels.workers.child import Child
from tilepick.models.ranker import trained_groups
from tilepick.ops.gemm.problem import Gemm
from tilepick.ops.lookup import get_op
from tilepick.selection.locate import default_model, named_model

_SECONDS_A_PROBLEM, _TURNS = 300, 25


def run(
    *, problems: Annotated[int, count_of("GEMMs to compile")] = 10, model: Model = None, seed: Seed = 0
) -> dict[str, Any]:
    """On a CPU Inductor has no Triton configurations, so the two runs do the same."""
    where, op, device = place(), get_op("gemm"), local_device()
    variant = ("fp16" if where.on_gpu else "fp32", "rcr", "none")
    folder = named_model(op, model) or default_model(op, device, variant)
    request = ShapeRequest(op, variant, device, seed + (1 << 35))
    # Inductor pads other sizes, and would spend its time on deciding whether to.
    gemms = unseen_gemms(request, problems, trained_groups(folder) if folder else (), step=8)
    runs = {}
    for name in ("plain", "ranked"):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            caches = {"TORCHINDUCTOR_CACHE_DIR": cache, "TRITON_CACHE_DIR": f"{cache}/triton"}
            with closing(Child(caches)) as child:
                seconds = _SECONDS_A_PROBLEM * (1 + len(gemms))
                runs[name] = child.call(seconds, _compile_each, gemms, name == "ranked", model)
    rows = {str(p): {name: run[index] for name, run in runs.items()} for index, p in enumerate(gemms)}
    return where.facts() | {"problems": rows} | summary(runs["plain"], runs["ranked"])


def summary(plain: Sequence[dict[str, Any]], ranked: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """`speed` is that of what was compiled, which may be ATen. `triton_speed` is the best configuration's."""
    result: dict[str, Any] = {}
    for part in ("compile", "tuning"):
        before, after = (sum(row[f"{part}_s"] for row in rows) for rows in (plain, ranked))
        result[part] = {"plain_s": before, "ranked_s": after, "times_less": before / after if after else None}
    for name, column in (("speed", "time_us"), ("triton_speed", "best_triton_us")):
        pairs = zip(plain, ranked, strict=True)
        if ratios := [
            before[column] / after[column] for before, after in pairs if before[column] and after[column]
        ]:
            result[name] = {"compared": len(ratios), "geomean": geometric_mean(ratios), "worst": min(ratios)}
    return result


def _compile_each(problems: Sequence[Gemm], ranked: bool, model: Path | None) -> list[dict[str, Any]]:
    from tilepick.integrations.inductor import install_triton_ranking

    if ranked:
        install_triton_ranking(model)
    # The first compilation also starts Inductor's workers and loads the model.
    return [_compile(problem) for problem in (Gemm(200, 264, 136), *problems)][1:]


def _compile(p: Gemm) -> dict[str, Any]:
    import torch
    from torch._dynamo.utils import compilation_time_metrics
    from torch._inductor.select_algorithm import (
        TritonTemplateCaller,
        add_feedback_saver,
        clear_feedback_savers,
    )

    from benchmarks._timing import timer, times_us
    from tilepick.kernels.measuring.torch_answer import Answer

    where = place()
    a, b = (torch.randn(rows, p.k, device=where.device, dtype=where.dtype) for rows in (p.m, p.n))
    timings: dict[Any, float] = {}
    torch.compiler.reset()
    compilation_time_metrics.clear()
    clear_feedback_savers()
    add_feedback_saver(lambda measured, *_, **__: timings.update(measured))
    options = {"max_autotune": True} | ({} if where.on_gpu else {"max_autotune_gemm_backends": "ATEN"})
    work = partial(torch.compile(lambda a, b: a @ b.T, dynamic=False, options=options), a, b)
    start = time.perf_counter()
    result = work()
    where.synchronize()
    seconds = time.perf_counter() - start
    clock = timer(where.device).clock({"compiled": [work]})
    tuning = ("_template_precompiling", "_template_autotuning")
    triton = [ms for choice, ms in timings.items() if isinstance(choice, TritonTemplateCaller)]
    return {
        "compile_s": seconds,
        "tuning_s": sum(
            sum(laps) for name, laps in compilation_time_metrics.items() if name.endswith(tuning)
        ),
        "triton_configurations": len(triton),
        "best_triton_us": min((1e3 * ms for ms in triton if math.isfinite(ms)), default=None),
        "time_us": times_us(clock, ["compiled"], _TURNS)["compiled"],
        "error": Answer([a @ b.T]).error([result]),
    }
