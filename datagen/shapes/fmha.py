"""Defines the named sets of attention problems."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from tilepick.datagen.shapes import ShapeRequest, ShapeSet
from tilepick.datagen.shapes.sampling import log_uniform, nearest_power_of_two, rounded
from tilepick.ops.problem import Problem

# head_dim and v_dim, with how often samplers draw them.
_HEAD_SIZES = {
    (128, 128): 44,
    (64, 64): 22,
    (256, 256): 10,
    (192, 128): 8,
    (32, 32): 6,
    (96, 96): 5,
    (80, 80): 5,
}
# Those of vision and diffusion models, toys, and a few that are not aligned.
_RARE_HEAD_SIZES = {
    (size, size): 1 for size in (8, 16, 20, 24, 40, 48, 56, 72, 88, 100, 104, 112, 120, 144, 160, 192, 224)
}
_GROUPS = {1: 30, 2: 6, 3: 2, 4: 25, 5: 3, 6: 3, 7: 4, 8: 17, 12: 2, 16: 6, 32: 2}
_KV_HEADS = {1: 14, 2: 14, 3: 2, 4: 20, 5: 2, 8: 40, 10: 2, 16: 6}
_UNGROUPED_HEADS = (1, 2, 4, 6, 8, 8, 12, 12, 16, 16, 20, 24, 32, 32, 40, 64, 128)
_MOST_HEADS = 128
_LONGEST_CACHE = 131072
# On a CPU the exponentials and the reference keep attention far below the roofline that limits a sampler.
_MOST_CPU_FLOPS = 2e7

Choice = TypeVar("Choice")
# Draws a batch, seqlen_q and seqlen_k.
Lengths = Callable[[random.Random, str], tuple[int, int, int]]


def _problem(request: ShapeRequest, *sizes: int) -> Problem:
    return request.problem(**dict(zip(request.op.problem.size_fields, sizes, strict=False)))


def classic(request: ShapeRequest) -> list[Problem]:
    sizes = [
        (batch, 8, length, length, 128)
        for batch in (1, 2, 4, 8)
        for length in (128, 256, 512, 1024, 2048)
        if batch * length <= 2048
    ]
    sizes += [(2, 8, 128, 128, head_dim) for head_dim in (32, 64, 256)]
    return [_problem(request, *row) for row in sizes]


def edge(request: ShapeRequest) -> list[Problem]:
    """List ones, primes, lengths on and just off a tile, unequal lengths both ways, and odd heads."""
    lengths = [(1, 1), (1, 2), (2, 1), (7, 7), (63, 65), (65, 63), (127, 127), (129, 129), (128, 256)]
    lengths += [(256, 128), (1, 4099), (16, 1021), (17, 1024), (1021, 1), (1021, 257), (257, 1021)]
    sizes: list[tuple[int, ...]] = [(2, 4, q, k, 128, 2) for q, k in lengths]
    for q, k in ((3, 521), (131, 131)):
        sizes += [
            (1, 6, q, k, head_dim, 2) for head_dim in (1, 8, 20, 32, 40, 64, 80, 96, 100, 160, 250, 256)
        ]
        sizes += [(1, 4, q, k, 192, 4, 128), (1, 4, q, k, 64, 4, 128), (1, 71, q, k, 64, 1)]
    return [_problem(request, *row) for row in sizes]


def prefill(request: ShapeRequest) -> Iterator[Problem]:
    """Sample whole prompts, and now and then a chunk of one or cross-attention."""
    return _sample(request, "prefill", [_prefill_lengths])


def decode(request: ShapeRequest) -> Iterator[Problem]:
    """Sample steps of one to 16 new tokens against a cache of up to 128k."""
    return _sample(request, "decode", [_decode_lengths])


def wide(request: ShapeRequest) -> Iterator[Problem]:
    """Sample prefill, decode, and lengths that have nothing to do with each other."""
    return _sample(request, "wide", [_prefill_lengths, _decode_lengths] * 2 + [_any_lengths])


def rare(request: ShapeRequest) -> Iterator[Problem]:
    """Sample prefill and decode with the head sizes that the other samplers never draw."""
    return _sample(request, "rare", [_prefill_lengths, _decode_lengths], _RARE_HEAD_SIZES)


def _sample(
    request: ShapeRequest,
    name: str,
    kinds: Sequence[Lengths],
    head_sizes: dict[tuple[int, int], int] = _HEAD_SIZES,
) -> Iterator[Problem]:
    rng = random.Random(f"{name} {request.generator().random()}")
    _, mask, _ = request.variant
    while True:
        # The kind is drawn once for each problem, or the cheapest would crowd out the others.
        lengths = rng.choice(kinds)
        for _ in range(100):
            (head_dim, v_dim), (heads, kv_heads) = _draw(rng, head_sizes), _heads(rng)
            batch, seqlen_q, seqlen_k = lengths(rng, mask)
            problem = _problem(request, batch, heads, seqlen_q, seqlen_k, head_dim, kv_heads, v_dim)
            # A top-left mask hides the keys beyond the last query, but they take memory all the same.
            hides_keys = mask == "top_left" and seqlen_k > seqlen_q
            judged = request.problem(**problem.as_dict() | {"mask": "none"}) if hides_keys else problem
            quick = request.device.vendor != "cpu" or request.op.flops(judged) <= _MOST_CPU_FLOPS
            if quick and request.affordable(judged, rng):
                yield problem
                break


def _draw(rng: random.Random, weights: dict[Choice, int]) -> Choice:
    return rng.choices(list(weights), list(weights.values()))[0]


def _heads(rng: random.Random) -> tuple[int, int]:
    group = _draw(rng, _GROUPS)
    kv_heads = min(_draw(rng, _KV_HEADS), _MOST_HEADS // group) if group > 1 else rng.choice(_UNGROUPED_HEADS)
    return group * kv_heads, kv_heads


def _size(rng: random.Random, low: int, high: int) -> int:
    size = log_uniform(rng, low, high)
    return rng.choices(
        [nearest_power_of_two(size), rounded(size, 64) if size > 64 else size, size], [3, 2, 5]
    )[0]


def _prefill_lengths(rng: random.Random, mask: str) -> tuple[int, int, int]:
    batch, length = 1 if rng.random() < 0.3 else _size(rng, 1, 64), _size(rng, 64, 32768)
    if rng.random() < 0.75:
        return batch, length, length
    return batch, length, _size(rng, 64, 8192) if mask == "none" else length + _size(rng, 64, 32768)


def _decode_lengths(rng: random.Random, mask: str) -> tuple[int, int, int]:
    return _size(rng, 1, 256), 1 if rng.random() < 0.6 else rng.randint(2, 16), _size(rng, 64, _LONGEST_CACHE)


def _any_lengths(rng: random.Random, mask: str) -> tuple[int, int, int]:
    return _size(rng, 1, 128), _size(rng, 1, 8192), _size(rng, 1, 32768)


SETS: dict[str, ShapeSet] = {
    "classic": classic,
    "prefill": prefill,
    "decode": decode,
    "edge": edge,
    "wide": wide,
    "rare": rare,
}
