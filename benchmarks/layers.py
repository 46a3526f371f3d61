"""Real models' projections through `tp.linear` and `tp.scaled_mm`, beside peers, as a network runs them."""

import multiprocessing
import random
import sys
import time
from collections.abc import Iterable, Mapping, Set
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from benchmarks._layer_speedups import against, label, share_of_bandwidth, summary
from benchmarks._options import CORES, Jobs, Model, Seed, count_of
from benchmarks._pytorch import always_serving, place, serving_from
from benchmarks._real_layers import GATE_UP, LAYERS, TOKENS
from tilepick.devices.description import Device
from tilepick.devices.discovery import local_device
from tilepick.dtypes import SCALE_BLOCK
from tilepick.errors import DeviceError, unknown
from tilepick.formula import cdiv
from tilepick.models.ranker import trained_groups
from tilepick.ops.gemm import OP
from tilepick.ops.gemm.problem import Gemm
from tilepick.selection.locate import default_model, named_model

_COMPILING_S = 120


class Section(NamedTuple):
    dtype: str
    peers: tuple[str, ...]  # the first is what a call that is left to PyTorch runs
    every: int = 1  # each layer takes one in this many of the token counts
    epilogue: str = "none"
    per_tensor: bool = False


# The least tried peer is last, since a fault on the GPU ends everything after it.
SECTIONS = {
    "bf16": Section("bf16", ("F.linear", "cuBLASLt")),
    "gate-up with SwiGLU": Section("bf16", ("eager", "torch.compile"), epilogue="swiglu"),
    "fp8 by tensor": Section("fp8_row", ("torch._scaled_mm",), every=2, per_tensor=True),
    "fp8 by row": Section("fp8_row", ("torch._scaled_mm",), every=2),
    "fp8 by block": Section("fp8_block", ("torch._scaled_mm", "DeepGEMM"), every=2),
}


def run(
    *,
    problems: Annotated[
        int | None, count_of("problems of each section, drawn at random. Default: all")
    ] = None,
    section: Annotated[
        list[str] | None, typer.Option(help=f"Run only this; repeatable. One of: {', '.join(SECTIONS)}.")
    ] = None,
    details: Annotated[
        bool, typer.Option("--details", help="Also print every problem's times and pick.")
    ] = False,
    model: Model = None,
    jobs: Jobs = CORES,
    seed: Seed = 0,
) -> dict[str, Any]:
    """Speed-ups are the peer's time over ours."""
    if strangers := set(section or ()) - set(SECTIONS):
        raise unknown("section", min(strangers), SECTIONS)
    sections = {name: SECTIONS[name] for name in section or SECTIONS}
    if not (where := place()).on_gpu:
        raise DeviceError("this suite needs a GPU")
    import torch

    from benchmarks._layer_race import race_layers
    from benchmarks._timing import read_bandwidth

    start, rows, results = time.monotonic(), {}, {}
    with serving_from(model), torch.no_grad():
        seen = seen_layers(sections.values(), model, local_device())
        work = {each: unseen_problems(each, seen, problems, seed) for each in sections.values()}
        _compile_all(work, jobs)
        seconds, bandwidth = {"compiling": time.monotonic() - start}, read_bandwidth()
        for name, each in sections.items():
            start, rows[name] = time.monotonic(), race_layers(work[each], each.peers, each.per_tensor)
            results[name], seconds[name] = summary(rows[name], each.peers), time.monotonic() - start
            results[name]["share of the bandwidth, m <= 64"] = share_of_bandwidth(rows[name], bandwidth)
            print(f"{name}: {len(rows[name])} problems in {seconds[name]:.0f} s", file=sys.stderr)
    scaled = [row for name, own in rows.items() if sections[name].dtype != "bf16" for row in own]
    return {
        "device": local_device().card,
        "versions": where.facts()["versions"],
        "measured read bandwidth, TB/s": bandwidth / 1e6,
        "layers left out as seen in training": len(seen),
        **results,
        "fp8, all scalings": {"against torch._scaled_mm": against(scaled, "torch._scaled_mm")},
        "seconds": seconds,
        **(
            {"details": {name: {label(row): row for row in own} for name, own in rows.items()}}
            if details
            else {}
        ),
    }


def seen_layers(sections: Iterable[Section], model: Path | None, device: Device) -> set[tuple[int, int]]:
    """Return the layers that a model which serves one of the sections was trained on."""
    variants = {Gemm(1, 1, 1, dtype=each.dtype, epilogue=each.epilogue).variant for each in sections}
    folders = (named_model(OP, model) or default_model(OP, device, variant) for variant in variants)
    return {layer for folder in folders if folder for layer in LAYERS & trained_groups(folder)}


def unseen_problems(
    section: Section, seen: Set[tuple[int, int]], most: int | None = None, seed: int = 0
) -> list[Gemm]:
    """Most tokens first, so that memory is reused and Inductor compiles with a full batch in mind."""
    # cuBLAS takes only whole blocks, and lines of scales that are multiples of 16 bytes.
    step, rows = (SCALE_BLOCK, 4) if section.dtype == "fp8_block" else (1, 1)
    layers = sorted((GATE_UP if section.epilogue == "swiglu" else LAYERS) - seen)
    whole = [(n, k) for n, k in layers if n % step == k % step == 0]
    problems = [
        Gemm(cdiv(m, rows) * rows, n, k, dtype=section.dtype, epilogue=section.epilogue)
        for (i, (n, k)), (j, m) in product(enumerate(whole), enumerate(TOKENS))
        if (i + j) % section.every == 0
    ]
    count = min(most or len(problems), len(problems))
    return sorted(random.Random(seed).sample(problems, count), key=lambda p: p.sizes, reverse=True)


def _compile_all(work: Mapping[Section, list[Gemm]], jobs: int) -> None:
    """Ours here, and meanwhile the peers' in other processes, which must end before anything is timed."""
    import torch

    from benchmarks._layer_peers import fill_cache
    from tilepick.integrations import torch as tp

    shares = []
    for section, problems in work.items():
        if "torch.compile" in section.peers:
            # One graph serves a layer's token counts, but for m = 1.
            distinct = {(p.n, p.k, p.m > 1): p for p in reversed(problems)}
            shares += [
                ("torch.compile", some) for some in _cut([*map(distinct.get, sorted(distinct))], jobs // 3)
            ]
        if "DeepGEMM" in section.peers and find_spec("deep_gemm"):
            # Problems with the same m share kernels.
            shares += [("DeepGEMM", some) for some in _cut(problems, jobs * 2 // 3)]
    context, deadline = multiprocessing.get_context("spawn"), time.monotonic() + _COMPILING_S
    children = [context.Process(target=fill_cache, args=share) for share in shares]
    for child in children:
        child.start()
    try:
        with always_serving(True):
            everything = [p for problems in work.values() for p in problems]
            tp.warm_up(torch.nn.Linear(1, 1, device="cuda", dtype=torch.bfloat16), [], products=everything)
        if any(peer == "torch.compile" for peer, _ in shares):
            import_module("torch._inductor.compile_fx")  # takes seconds, which would go on waiting
        for child in children:
            child.join(max(deadline - time.monotonic(), 0))
    finally:
        for child in children:
            child.kill()
            child.join()


def _cut(items: list[Any], parts: int) -> list[list[Any]]:
    step = max(cdiv(len(items), max(parts, 1)), 1)
    return [items[first : first + step] for first in range(0, len(items), step)]
