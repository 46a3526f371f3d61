"""How much of the score matrix is visible, and how kernels cut it up. Operators only."""

from tilepick.formula import Number, cdiv, smaller
from tilepick.ops.op import ProblemLike, TraitValues

# One block merges all the splits of a tile, so more than this would cost more than they save.
_MOST_SPLITS = 64


def visible_area(p: ProblemLike) -> Number:
    """Return the (query, key) pairs of one head that the mask lets through."""
    if p.mask == "none":
        return p.seqlen_q * p.seqlen_k
    side = smaller(p.seqlen_q, p.seqlen_k)
    # A rectangle less the triangle above the diagonal.
    length = p.seqlen_q if p.mask == "top_left" else p.seqlen_k
    return side * (2 * length + 1 - side) // 2


def visible_keys(p: ProblemLike) -> Number:
    """Return the keys that at least one query sees."""
    return smaller(p.seqlen_q, p.seqlen_k) if p.mask == "top_left" else p.seqlen_k


def packed_heads(p: ProblemLike, traits: TraitValues) -> Number:
    """Return the query heads whose rows share a tile."""
    pack = traits["pack_heads"]
    if isinstance(pack, int | float):
        return p.heads // p.kv_heads if pack else 1
    return 1 + pack * (p.heads // p.kv_heads - 1)


def stream_rows(p: ProblemLike, traits: TraitValues) -> Number:
    """Return the rows that one run of tiles covers, where each head's queries are padded to whole slabs."""
    slab = traits.get("slab_rows", 1)
    unpadded = isinstance(slab, int | float) and slab == 1
    return (p.seqlen_q if unpadded else cdiv(p.seqlen_q, slab) * slab) * packed_heads(p, traits)


def tile_count(p: ProblemLike, traits: TraitValues) -> Number:
    return p.batch * (p.heads // packed_heads(p, traits)) * cdiv(stream_rows(p, traits), traits["tile_m"])


def split_count(p: ProblemLike, traits: TraitValues) -> Number:
    """Return the blocks that share one tile's keys: as many as keep the launch within `split_blocks`."""
    budget = traits["split_blocks"]
    if isinstance(budget, int | float) and not budget:
        return 1
    # `smaller` and `larger` repeat their arguments, so nesting them deeper would make a formula too long.
    tiles = tile_count(p, traits)
    return smaller(
        budget // tiles + (tiles > budget), smaller(cdiv(p.seqlen_k, traits["tile_n"]), _MOST_SPLITS)
    )
