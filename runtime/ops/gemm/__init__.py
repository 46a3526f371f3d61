"""GEMM as an Op."""

from functools import partial
from math import prod

from tilepick.dtypes import ITEM_BYTES
from tilepick.formula import Number, cdiv, smaller
from tilepick.kernel import Kernel
from tilepick.ops.amd_tuning import split_tuning
from tilepick.ops.gemm.problem import (
    WITH_BIAS,
    Gemm,
    contiguous_sizes,
    epilogue_suffix,
    output_columns,
    output_dtype,
)
from tilepick.ops.op import Op, ProblemLike, TraitValues, Work
from tilepick.ops.problem import Variant
from tilepick.plugins import loaded

_STREAMED_STEPS = 8
_TILING = {
    "tile_m": 128,
    "tile_n": 128,
    "tile_k": 64,
    "split_k": 1,
    "cluster_m": 1,
    "cluster_n": 1,
    "stream_k": 0,
}
_WIDEST_VECTOR_BYTES = 16


class GemmOp(Op):
    default_shapes = "classic,llm,edge,wide"
    table_terms = "tilepick.datagen.readers._gemm_terms:TERMS"
    dtype_follows_device = True
    vendor_prefix = "torch_gemm_"

    def __init__(self) -> None:
        super().__init__(
            "gemm",
            Gemm,
            group=("n", "k"),
            sources="tilepick.ops.gemm.sources:SOURCES",
            oracle="tilepick.kernels.ops.gemm.oracle:ORACLE",
            shape_sets="tilepick.datagen.shapes.gemm:SETS",
        )
        self.reopen = partial(loaded, f"{__name__}:OP")
        epilogues = {"gelu": "gelu_tanh", "gelu_tanh": "bias", "bias": "none", "swiglu": "none"}
        self.twins = {**self.twins, "epilogue": epilogues}
        self.slice_fields = ("m", "k")
        self.export_fields = self.free_fields = ("m", "n", "k")
        self.assumed_traits = {**_TILING, "align_m": 1, "align_n": 1, "align_k": 1, "swap": 0}

    def flops(self, p: ProblemLike) -> Number:
        return 2 * p.m * p.n * p.k * p.batch

    def bytes_moved(self, p: ProblemLike) -> Number:
        inputs = (p.m + p.n) * p.k * ITEM_BYTES[p.dtype]
        rows = p.m + 1 if p.epilogue in WITH_BIAS else p.m
        return (inputs + rows * output_columns(p.n, p.epilogue) * ITEM_BYTES[output_dtype(p.dtype)]) * p.batch

    def work(self, p: ProblemLike, traits: TraitValues) -> Work:
        tile_m, tile_n, tile_k, split_k, down, across, stream_k = (traits[name] for name in _TILING)
        # Blocks come in whole clusters, even where some lie beyond the edge.
        tiles = cdiv(p.m, tile_m * down) * cdiv(p.n, tile_n * across) * (down * across)
        # A split writes its fp32 partial tile, and someone reads it back.
        bytes_per_sum = output_columns(ITEM_BYTES[output_dtype(p.dtype)], p.epilogue) + 8 * (split_k > 1)
        # Stream-K evens out the blocks' steps, as if each tile were cut into short runs.
        plain = isinstance(stream_k, int) and not stream_k
        runs = 1 if plain else 1 + stream_k * (p.k // (tile_k * _STREAMED_STEPS))
        return Work(
            blocks=tiles * p.batch * split_k * runs,
            steps=cdiv(p.k, tile_k * split_k * runs),
            step_flops=2 * tile_m * tile_n * tile_k,
            step_bytes=(tile_m + tile_n) * tile_k * ITEM_BYTES[p.dtype],
            store_bytes=tile_m * tile_n * bytes_per_sum / runs,
        )

    def cluster_blocks(self, kernel: Kernel) -> int:
        """Return the cluster's size.

        The CUDA GEMM multicasts, and adds up a tile's splits, within a cluster.
        """
        sides = (int(kernel.traits.get(name, 1)) for name in ("cluster_m", "cluster_n", "split_k"))
        return prod(sides) if kernel.traits.get("family") == "cuda" else 1

    def twin_name(self, name: str, theirs: Variant, ours: Variant) -> str:
        name = super().twin_name(name, theirs[:2], ours[:2])
        if theirs[2] == ours[2]:
            return name
        stem = split_tuning(name)[0]
        return stem.removesuffix(epilogue_suffix(theirs[2])) + epilogue_suffix(ours[2]) + name[len(stem) :]

    def overridden_by(self, variant: Variant) -> Variant:
        """Drop a bias, so that a layer's kernel can be pinned or denied whether or not it has one."""
        return (*variant[:2], "none", *variant[3:]) if "bias" in variant else variant

    def shape_features(self, p: ProblemLike) -> dict[str, Number]:
        features = {
            "outputs": p.m * p.n * p.batch,
            "a_bytes": p.m * p.k * p.batch * ITEM_BYTES[p.dtype],
            "b_bytes": p.n * p.k * p.batch * ITEM_BYTES[p.dtype],
            "m_over_n": p.m / p.n,
            "k_over_outputs": p.k / (p.m * p.n * p.batch),
        }
        # Vector loads, sectors and cache lines each want rows that start on their own boundary.
        for name in ("m", "n", "k"):
            size = getattr(p, name)
            features[f"{name}_alignment"] = sum(size % step < 1 for step in (2, 4, 8, 16, 32, 64))
        return features

    def tile_features(self, p: ProblemLike, traits: TraitValues) -> dict[str, Number]:
        rows, columns = traits["tile_m"], traits["tile_n"]
        features = {
            "tile_area": rows * columns,
            "mma_n": columns + traits["swap"] * (rows - columns),
            "loads_after_multicast": (rows / traits["cluster_n"] + columns / traits["cluster_m"])
            / (rows + columns),
        }
        for name in ("m", "n", "k"):
            size, tile = getattr(p, name), traits[f"tile_{name}"]
            features[f"{name}_over_tile"] = size / tile
            features[f"{name}_fill"] = size / (cdiv(size, tile) * tile)
            # A last tile that is mostly padding can be slower than a full one.
            features[f"{name}_last_fill"] = ((size - 1) % tile + 1) / tile
        # By operand rather than by size, so that what one layout teaches holds for the others.
        dtypes = p.dtype, p.dtype, output_dtype(p.dtype)
        for operand, name, dtype in zip("abc", contiguous_sizes(p.layout), dtypes, strict=True):
            line, vector = (ITEM_BYTES[dtype] * x for x in (getattr(p, name), traits[f"align_{name}"]))
            features[f"{operand}_k_major"] = int(name == "k")
            features[f"{operand}_vector_bytes"] = smaller(vector, _WIDEST_VECTOR_BYTES)
            features[f"{operand}_line_alignment"] = sum(line % step < 1 for step in (4, 8, 16, 32, 64, 128))
        return features


OP = GemmOp()
