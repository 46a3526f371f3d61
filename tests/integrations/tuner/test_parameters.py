"""Which integers are sizes, and which tensors are only written, as a kernel's source shows."""

import pytest
import triton
import triton.language as tl

from tilepick.integrations.tuner.parameters import size_parameters, uses


@triton.jit
def summed(x, count, BLOCK: tl.constexpr):
    total = tl.zeros((BLOCK,), tl.float32)
    for step in range(tl.cdiv(count, BLOCK)):
        total += tl.load(x + step * BLOCK + tl.arange(0, BLOCK))
    return total


def dropout(x, out, n, seed, offset, step):
    at = offset + tl.program_id(0) * 64 + tl.arange(0, 64)
    inside = at < offset + n
    kept = tl.rand(seed, at) > 0.5
    if step % 10 == 0:
        tl.store(out + at, tl.where(kept, tl.load(x + at, inside), 0) / (1 - 0.9**step), mask=inside)


def through_a_helper(x, out, length, stride, first):
    tl.store(out + tl.arange(0, 64), summed(x + (first + tl.program_id(0)) * stride, count=length, BLOCK=64))


def split(x, out, n, parts):
    share = tl.cdiv(n, parts)
    at = tl.program_id(0) * share + tl.arange(0, 64)
    tl.atomic_add(out, tl.sum(tl.load(x + at, at < n)))


def blocks(x, out, T, H, position, rows_for_the_grid, rng_seed):
    source = tl.make_block_ptr(x, (T, 64), (H * 64, 1), (position, 0), (16, 64), (1, 0))
    target = tl.make_block_ptr(
        base=out, shape=(T, 64), strides=(64, 1), offsets=(0, 0), block_shape=(16, 64), order=(1, 0)
    )
    tl.store(target, tl.load(source))


@pytest.mark.parametrize(
    ("kernel", "sizes", "only_written"),
    [
        (dropout, {"n"}, {"out"}),
        (through_a_helper, {"length"}, {"out"}),
        (split, {"n"}, set()),
        (blocks, {"T", "rows_for_the_grid"}, {"out"}),
    ],
)
def test_a_size_ends_a_loop_or_a_mask(kernel, sizes, only_written):
    assert size_parameters(kernel) == sizes
    assert (uses(kernel).stored - uses(kernel).loaded) & {"x", "out"} == only_written
