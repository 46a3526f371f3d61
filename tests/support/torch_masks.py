"""Attention with masks, key ranges and extreme scores, checked on any device."""

import math

import torch

import tilepick
from support.torch_cases import assert_right
from support.torch_on_double import pin_one
from tilepick.integrations import torch as ours

# Sequences, query heads, queries, keys, head size, K/V heads, and V's size if it differs.
PREFILL, DECODE = (3, 2, 40, 300, 64, 1), (3, 2, 1, 300, 64, 1)
KINDS = [
    (DECODE, {"pipeline": "ptr", "split": True}),
    (DECODE, {"pipeline": "tma", "tile_m": 16}),
    (PREFILL, {"pipeline": "ptr", "tile_m": 64, "visit_masked": 1}),
    (PREFILL, {"pipeline": "tma", "loop": "peel"}),
    (PREFILL, {"pipeline": "tma", "loop": "overlap"}),
    (PREFILL, {"pipeline": "tma", "tile_m": 64, "split": True}),
]


def pin(sizes, traits):
    for mask in ("none", "bottom_right"):
        pin_one(tilepick.Attention(*sizes, mask=mask), **traits)


def operands(sizes, device, dtype):
    torch.manual_seed(0)
    batch, heads, queries, keys, size, kv_heads, v_size = (*sizes, sizes[4])[:7]
    shapes = [(batch, queries, heads, size), (batch, keys, kv_heads, size), (batch, keys, kv_heads, v_size)]
    return [torch.randn(shape, device=device, dtype=dtype).transpose(1, 2) for shape in shapes]


def served(*arguments, **keywords):
    ours.stats(reset=True)
    result = ours.attention(*arguments, **keywords, enable_gqa=True)
    assert ours.stats() == {"run": {"attention": 1}, "left_to_pytorch": {}}
    return result


def assert_masked(result, tensors, mask):
    assert_right(result, "attention", [*tensors, mask], {"enable_gqa": True, "scale": 0.4})


def boolean_masks(queries, keys):
    """For three sequences. Some queries see nothing, and some steps are seen whole, in part or not at all."""
    query, key = torch.arange(queries)[:, None] + keys - queries - 9, torch.arange(keys)
    causal, nothing = key <= query, key < query - keys
    yield [causal & (key >= 67), causal & (key >= keys - 40), causal & (key > query - 33)]
    yield [causal & ((key < 31) | (key > 161)), nothing, causal & (key % 32 != 31) & (key // 64 != 2)]


def masks_hold(sizes, traits=None, device="cpu", dtype=torch.half):
    if traits:
        pin(sizes, traits)
    tensors = operands(sizes, device, dtype)
    for rows in boolean_masks(*sizes[2:4]):
        mask = torch.stack(rows)[:, None].to(device)
        assert_masked(served(*tensors, mask, scale=0.4), tensors, mask)


def visible(queries, keys, start, end, causal, window, first_query=0):
    """One sequence's mask, written out key by key."""
    offset = first_query if causal == "top_left" else end - queries

    def sees(position, key):
        near = window is None or abs(position - key) < window
        return start <= key < end and near and not (causal and key > position)

    return torch.tensor([[sees(query + offset, key) for key in range(keys)] for query in range(queries)])


def lengths_hold(causal, window, device="cpu", dtype=torch.half):
    tensors = operands((3, 2, 5, 80, 64, 1), device, dtype)
    starts, ends = [0, 3, 50], [80, 37, 53]
    given = {"starts": torch.tensor(starts, device=device), "causal": causal, "window": window}
    ranges = ours.padded_mask(5, torch.tensor(ends, device=device), **given)
    mask = torch.stack([visible(5, 80, *edges, causal, window) for edges in zip(starts, ends, strict=True)])
    assert_masked(served(*tensors, ranges, scale=0.4), tensors, mask[:, None])


def packing_holds(causal, window, device="cpu", dtype=torch.half):
    """One sequence is empty, and the last two queries belong to none."""
    tensors = operands((1, 2, 32, 80, 64, 1), device, dtype)
    queries, keys = [0, 7, 7, 8, 30], [0, 7, 7, 50, 77]
    edges = (torch.tensor(x, device=device, dtype=torch.int32) for x in (queries, keys))
    ranges, mask = ours.packed_mask(32, *edges, causal=causal, window=window), torch.zeros(32, 80).bool()
    for top, bottom, start, end in zip(queries, queries[1:], keys, keys[1:], strict=False):
        if top < bottom:
            mask[top:bottom] = visible(bottom - top, 80, start, end, causal, window, start)
    assert_masked(served(*tensors, ranges, scale=0.4), tensors, mask)


def large_scores_hold(sizes, traits=None, device="cpu", dtype=torch.half):
    if traits:
        pin(sizes, traits)
    q, k, v = operands(sizes, device, dtype)
    for size in (300, 10_000):
        tensors = [q * size, k * size, v]
        assert_right(served(*tensors, scale=1), "attention", tensors, {"enable_gqa": True, "scale": 1})


def low_scores_give_the_mean(sizes, traits=None, device="cpu", dtype=torch.half):
    """Every score is −6.4e31. fp16 gets there by its scale."""
    if traits:
        pin(sizes, traits)
    q, k, v = operands(sizes, device, dtype)
    size, scale = (100, 1e26) if dtype == torch.half else (1e15, 1)
    result = served(q.fill_(size), k.fill_(-size), v, scale=scale)
    assert_right(result, "attention", [q * 0, k * 0, v], {"enable_gqa": True})


def nan_spreads(sizes, traits=None, device="cpu", dtype=torch.half):
    if traits:
        pin(sizes, traits)
    q, k, v = operands(sizes, device, dtype)
    q[0, 0, 0, 0], q[0, 1, 0, 5], k[1, 0, 77, 0], k[2, -1, 299, 1] = math.nan, math.inf, math.nan, math.inf
    # The infinite key scores +inf with one head and -inf, which is no NaN, with the other.
    q[2, -1, 0, 1], q[2, -2, 0, 1] = 1, -1
    scores = q.double() @ k.double().repeat_interleave(2, 1).mT
    expected = scores.softmax(-1).isnan().any(-1, keepdim=True).expand_as(q)
    assert torch.equal(served(q, k, v).isnan(), expected) and expected.any() and not expected.all()


EXTREMES = [large_scores_hold, low_scores_give_the_mean, nan_spreads]
SETTINGS = [(False, None), (True, None), ("top_left", None), (True, 9), (False, 4)]
