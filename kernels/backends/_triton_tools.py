"""Helper kernels for measuring on a GPU."""

import triton
import triton.language as tl


@triton.jit
def compare(
    output: tl.tensor,
    reference: tl.tensor,
    result: tl.tensor,
    count: tl.tensor,
    guard: tl.tensor,
    typical: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    worst = tl.zeros((BLOCK,), tl.float32)
    first = tl.program_id(0).to(tl.int64) * BLOCK
    for start in range(first, count + guard, tl.num_programs(0).to(tl.int64) * BLOCK):
        at = tl.multiple_of(start, BLOCK) + tl.arange(0, BLOCK)
        if start + BLOCK <= count:  # without a mask the loads are vectorised
            got = tl.load(output + at).to(tl.float32)
            wanted = tl.load(reference + at)
        else:
            got = tl.load(output + at, mask=at < count + guard, other=float("nan")).to(tl.float32)
            wanted = tl.load(reference + at, mask=at < count, other=0.0)
            got = tl.where(at < count, got, tl.where(got != got, 0.0, float("nan")))
        error = tl.abs(got - wanted) / (tl.abs(wanted) + typical)
        worst = tl.maximum(worst, tl.where(error == error, error, float("inf")))
    # Floats that are not negative order as their bits do.
    tl.atomic_max(result, tl.max(worst).to(tl.int32, bitcast=True), sem="relaxed")


@triton.jit
def read_through(words: tl.tensor, blocks: tl.tensor, BLOCK: tl.constexpr) -> None:
    if tl.program_id(0) < blocks:
        at = words + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        # No word is zero, so nothing is stored; the compiler cannot know that and keeps the loads.
        loaded = tl.load(at)
        tl.store(at, loaded + 1, mask=tl.min(loaded) == 0)


@triton.jit
def increment(values: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = values + tl.arange(0, BLOCK)
    tl.store(at, tl.load(at) + 1)
