"""A repertoire is the kernels that are built ahead for a layer: those picked for a spread of its calls.

A call that falls between those takes the best-ranked kernel of the repertoire, so it never waits for a
compiler. The spread follows from the layer alone, so a call's kernel does not depend on what ran before it.
"""

from collections.abc import Callable, Hashable, Iterator
from itertools import product

from tilepick.ops.problem import Sizes, Variant

# The op's name, the sizes, the variant, and what else the recipe takes: whether attention has key ranges.
Request = tuple[str, Sizes, Variant, tuple[bool, ...]]

# Every count up to 128, and then 16 in each doubling, on a tile's edge and just beyond it.
TOKEN_COUNTS = sorted(
    {*range(1, 129)}
    | {(16 + step << shift) + over for shift in range(3, 13) for step in range(16) for over in (0, 1)}
)
_HEADS = ((32, 8), (16, 16))  # for queries, and for keys
_BATCHES = (1, 4, 16, 64)
# The numbers of queries and of keys: in decoding, in a prompt, and in a part of a prompt.
_LENGTHS = (
    *((1, keys) for keys in (40, 150, 600, 2500, 10_000)),
    *((length, length) for length in (10, 30, 100, 300, 1000, 4000)),
    *((queries, 2000) for queries in (4, 30, 300)),
)
_LAYOUTS = ("bshd", "bhsd")


def product_calls(n: int, k: int, variant: Variant) -> Iterator[Request]:
    """Yield a spread of the calls to a linear layer."""
    return (("gemm", (m, n, k, 1), variant, ()) for m in TOKEN_COUNTS)


def attention_calls(dtype: str, head_dim: int, v_dim: int) -> Iterator[Request]:
    """Yield a spread of the calls to an attention layer, whose number of heads may depend on its rank."""
    for (heads, kv_heads), batch, (queries, keys) in product(_HEADS, _BATCHES, _LENGTHS):
        sizes = (batch, heads, queries, keys, head_dim, kv_heads, v_dim)
        masks = ("none", "bottom_right") if queries > 1 else ("none",)
        for mask, layout, has_ranges in product(masks, _LAYOUTS, (False, True)):
            yield "fmha", sizes, (dtype, mask, layout), (has_ranges,)


def layer_of(request: Request) -> Hashable:
    """Return what all of a layer's calls have in common."""
    op, sizes, variant, options = request
    return op, _FIXED[op](sizes, variant), options


def _fixed_in_a_product(sizes: Sizes, variant: Variant) -> Hashable:
    # The layout's first letter is the input's, which the caller chooses.
    dtype, layout, epilogue = variant
    return sizes[1:], dtype, layout[1:], epilogue


def _fixed_in_attention(sizes: Sizes, variant: Variant) -> Hashable:
    *_, head_dim, _, v_dim = sizes
    return head_dim, v_dim, variant[0]


_FIXED: dict[str, Callable[[Sizes, Variant], Hashable]] = {
    "gemm": _fixed_in_a_product,
    "fmha": _fixed_in_attention,
}
