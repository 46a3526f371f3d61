"""Defines the named sets of GEMM problems."""

import random
from collections.abc import Iterable, Iterator

from tilepick.datagen.shapes import ShapeRequest, ShapeSet
from tilepick.datagen.shapes.sampling import log_uniform, nearest_power_of_two, rounded
from tilepick.dtypes import SCALED
from tilepick.ops.problem import Problem

# Hidden size, fused QKV width, feed-forward size, vocabulary, and the tensor-parallel degrees served.
_LANGUAGE_MODELS = {
    "GPT-2": (768, 2304, 3072, 50257, (1,)),
    "Qwen2 7B": (3584, 4608, 18944, 152064, (1,)),
    "Llama 2 13B": (5120, 15360, 13824, 32000, (1, 2)),
    "Llama 3 8B": (4096, 6144, 14336, 128256, (1, 4)),
    "Llama 3 70B": (8192, 10240, 28672, 128256, (2, 8)),
}
_TOKENS = (1, 16, 64, 256, 2048)
_LAYER_STEPS = (64, 128, 256, 512, 512, 1024)


def _problems(request: ShapeRequest, sizes: Iterable[tuple[int, int, int]]) -> list[Problem]:
    return list(dict.fromkeys(request.problem(m=m, n=_columns(request, n), k=k) for m, n, k in sizes))


def _columns(request: ShapeRequest, n: int) -> int:
    """Round n to an even number where the epilogue is SwiGLU, which needs one."""
    return n + n % 2 if "swiglu" in request.variant else n


def classic(request: ShapeRequest) -> list[Problem]:
    sizes = [(2**power,) * 3 for power in range(6, 14)]
    sizes += [(m, 4096, 4096) for m in (1, 8, 32, 128)]
    sizes += [(m, *nk) for nk in ((4096, 11008), (11008, 4096), (8192, 8192), (8192, 28672)) for m in (1, 32)]
    sizes += [(1024, 4096, 1024), (4096, 1024, 4096), (2048, 8192, 2048), (256, 256, 8192), (8192, 8192, 256)]
    return _problems(request, sizes)


def llm(request: ShapeRequest) -> list[Problem]:
    """List each projection of a few language models, from decoding to prefill."""
    sizes = []
    for hidden, qkv, inner, vocabulary, degrees in _LANGUAGE_MODELS.values():
        for tp in degrees:
            layers = [
                (qkv // tp, hidden),
                (hidden, hidden // tp),
                (2 * inner // tp, hidden),
                (hidden, inner // tp),
            ]
            sizes += [(m, n, k) for n, k in layers for m in _TOKENS]
            sizes += [(m, vocabulary // tp, hidden) for m in _TOKENS[:3]]
    return _problems(request, sizes)


def edge(request: ShapeRequest) -> list[Problem]:
    """List ones, primes, and sizes just off a tile or a vector."""
    sizes = [(m, n, k) for m in (1, 1024) for n in (1, 1024) for k in (1, 1024)][:-1]
    sizes += [(prime,) * 3 for prime in (2, 3, 7, 31, 127, 257, 1021, 2053)]
    for odd in (63, 65, 1022, 1028, 2047, 2056):
        sizes += [(odd, 2048, 2048), (512, odd, 2048), (512, 2048, odd), (8, 4096, odd)]
    sizes += [
        (128, 1024, 3),
        (1024, 128, 1),
        (128, 1024, 133),
        (1, 1, 65536),
        (16, 16, 65537),
        (65537, 16, 16),
    ]
    return _problems(request, sizes)


def wide(request: ShapeRequest) -> Iterator[Problem]:
    """Sample log-uniform sizes with the alignments that real workloads have, and now and then a batch."""
    rng = request.generator()
    dtype, layout, *_ = request.variant
    # Where m is contiguous in memory, people pad it more often.
    padded_share = 0.4 if layout[0] == "r" else 0.75
    while True:
        m = log_uniform(rng, 1, 16384 if rng.random() < 0.9 else 131072)
        if rng.random() < padded_share:
            m = rng.choice([nearest_power_of_two(m), rounded(m, 16)])
        batch = log_uniform(rng, 2, 128) if rng.random() < 0.08 else 1
        n, k = _width(rng, 131072), _width(rng, 65536)
        if dtype in SCALED:  # quantised layers are single and aligned
            n, k, batch = rounded(n, 16), rounded(k, 16), 1
        problem = request.problem(m=m, n=_columns(request, n), k=k, batch=batch)
        if request.affordable(problem, rng):
            yield problem


def layers(request: ShapeRequest) -> Iterator[Problem]:
    """Sample sizes like those of language models' projections, at any number of tokens."""
    rng = request.generator()
    while True:
        m = log_uniform(rng, *rng.choices([(1, 64), (65, 1024), (1025, 16384)], [30, 50, 20])[0])
        if rng.random() < 0.5:
            m = rounded(m, min(rng.choice([8, 32, 128]), nearest_power_of_two(m)))
        n, k = (
            rounded(
                log_uniform(rng, *rng.choices([(1536, 16384), ends], [75, 25])[0]), rng.choice(_LAYER_STEPS)
            )
            for ends in ((128, 65536), (256, 32768))
        )
        if request.affordable(problem := request.problem(m=m, n=n, k=k), rng):
            yield problem


def _width(rng: random.Random, most: int) -> int:
    low, high = rng.choices([(512, 16384), (64, 32768), (8, most)], [45, 40, 15])[0]
    size = log_uniform(rng, low, high)
    step = rng.choices([0, 256, 128, 64, 16, 8, 2, 1], [15, 20, 20, 18, 10, 6, 4, 7])[0]
    return rounded(size, min(step, nearest_power_of_two(size))) if step else nearest_power_of_two(size)


SETS: dict[str, ShapeSet] = {"classic": classic, "llm": llm, "edge": edge, "wide": wide, "layers": layers}
