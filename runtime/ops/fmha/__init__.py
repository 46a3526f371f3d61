"""Forward attention as an Op."""

from functools import partial

from tilepick.dtypes import ITEM_BYTES
from tilepick.formula import Number, cdiv, larger
from tilepick.kernel import Kernel, Rule
from tilepick.ops.fmha.geometry import (
    packed_heads,
    split_count,
    stream_rows,
    tile_count,
    visible_area,
    visible_keys,
)
from tilepick.ops.fmha.problem import MASKS, Attention
from tilepick.ops.op import Op, ProblemLike, TraitValues, Work
from tilepick.ops.problem import Variant
from tilepick.plugins import loaded


class AttentionOp(Op):
    default_shapes = "classic,edge,wide:400"
    table_terms = "tilepick.datagen.readers._terms:ATTENTION"
    dtype_follows_device = True

    def __init__(self) -> None:
        super().__init__(
            "fmha",
            Attention,
            # The shape of K and V, which are to attention what the weights are to a GEMM.
            group=("heads", "kv_heads", "head_dim", "seqlen_k"),
            sources="tilepick.ops.fmha.sources:SOURCES",
            oracle="tilepick.kernels.ops.fmha.oracle:ORACLE",
            shape_sets="tilepick.datagen.shapes.fmha:SETS",
        )
        self.reopen = partial(loaded, f"{__name__}:OP")
        self.swept = {"mask": ",".join(MASKS)}
        self.twins = {
            **self.twins,
            "mask": {"top_left": "bottom_right"},
            "layout": {"bhsd": "bshd", "bshd": "bhsd"},
        }
        self.slice_fields = ("seqlen_q", "seqlen_k", "head_dim")
        self.export_fields = ("batch", "heads", "seqlen_q", "seqlen_k", "head_dim", "kv_heads", "v_dim")
        self.free_fields = ("batch", "seqlen_q", "seqlen_k")
        # A tile is tile_m queries by tile_n keys. tile_d and tile_v are what the head sizes are padded to.
        self.assumed_traits = {
            "tile_m": 128,
            "tile_n": 64,
            "tile_d": 1,
            "tile_v": 1,
            "pack_heads": 0,
            "slab_rows": 1,
            "split_blocks": 0,
            "visit_masked": 0,
        }

    def flops(self, p: ProblemLike) -> Number:
        return 2 * p.batch * p.heads * visible_area(p) * (p.head_dim + p.v_dim)

    def bytes_moved(self, p: ProblemLike) -> Number:
        rows = p.heads * p.seqlen_q + p.kv_heads * visible_keys(p)
        return p.batch * rows * (p.head_dim + p.v_dim) * ITEM_BYTES[p.dtype]

    def work(self, p: ProblemLike, traits: TraitValues) -> Work:
        """Describe a kernel's blocks.

        Under a causal mask blocks differ in length, and `steps` is about their mean.
        """
        tile_m, tile_n, item = traits["tile_m"], traits["tile_n"], ITEM_BYTES[p.dtype]
        splits, keys = split_count(p, traits), visible_area(p) / p.seqlen_q
        if p.mask != "none":
            keys = keys + (p.seqlen_k - keys) * traits["visit_masked"]
        padded = larger(traits["tile_d"], p.head_dim) + larger(traits["tile_v"], p.v_dim)
        return Work(
            blocks=tile_count(p, traits) * splits,
            steps=larger((keys + (tile_n * splits - 1)) // (tile_n * splits), 1),
            step_flops=2 * tile_m * tile_n * padded,
            step_bytes=tile_n * (p.head_dim + p.v_dim) * item,
            # Q is read once a block. A split writes its fp32 partial tile, and someone reads it back.
            store_bytes=tile_m * ((p.head_dim + p.v_dim) * item + 8 * p.v_dim * (splits > 1)),
        )

    def as_twin(self, p: ProblemLike, twin: Variant) -> dict[str, Number]:
        """Leave out the keys that no query sees, after which the two causal masks agree."""
        return {} if p.mask in twin else {"seqlen_k": visible_keys(p)}

    def twin_rules(self, kernel: Kernel, variant: Variant, twin: Variant) -> tuple[Rule, ...]:
        if kernel.traits.get("visit_masked") and "top_left" in variant and "top_left" not in twin:
            return (Rule("seqlen_k <= seqlen_q", "it would visit keys that no query sees"),)
        return ()

    def shape_features(self, p: ProblemLike) -> dict[str, Number]:
        group, streams = p.heads // p.kv_heads, p.batch * p.kv_heads
        return {
            "group": group,
            "packed_rows": p.seqlen_q * group,
            "query_rows": p.batch * p.heads * p.seqlen_q,
            "query_streams": p.batch * p.heads,
            "kv_streams": streams,
            "kv_bytes": streams * visible_keys(p) * (p.head_dim + p.v_dim) * ITEM_BYTES[p.dtype],
            "keys_a_query": visible_area(p) / p.seqlen_q,
            "visible_share": visible_area(p) / (p.seqlen_q * p.seqlen_k),
            "k_over_q": p.seqlen_k / p.seqlen_q,
        }

    def tile_features(self, p: ProblemLike, traits: TraitValues) -> dict[str, Number]:
        tile_m, tile_n, splits = traits["tile_m"], traits["tile_n"], split_count(p, traits)
        rows = p.seqlen_q * packed_heads(p, traits)
        return {
            "tile_area": tile_m * tile_n,
            "rows_over_tile": rows / tile_m,
            "row_fill": rows / (cdiv(stream_rows(p, traits), tile_m) * tile_m),
            "key_fill": p.seqlen_k / (cdiv(p.seqlen_k, tile_n * splits) * tile_n * splits),
            "head_fill": p.head_dim / larger(traits["tile_d"], p.head_dim),
            "splits": splits,
            "longest_steps": cdiv(visible_keys(p), tile_n * splits),
        }


OP = AttentionOp()
