"""The ranker's columns in model folders of format 1, which do not name them."""

from collections.abc import Mapping
from typing import Any

from tilepick.ops.declaration import Declaration

_SHAPE = {
    "gemm": "outputs a_bytes b_bytes m_over_n k_over_outputs m_alignment n_alignment k_alignment",
    "fmha": "group packed_rows query_rows query_streams kv_streams kv_bytes keys_a_query visible_share "
    "k_over_q",
}
_MACHINE = (
    "blocks_a_unit waves rounds one_round one_wave resident unit_fill wave_fill steps steps_a_stage "
    "useful_flops step_intensity step_flops_a_warp reloads store_share bytes_in_flight compute_over_roofline "
    "load_over_roofline latency_over_roofline estimate_over_roofline"
)
_TILE = {
    "gemm": "tile_area m_over_tile m_fill m_last_fill n_over_tile n_fill n_last_fill k_over_tile k_fill "
    "k_last_fill",
    "fmha": "tile_area rows_over_tile row_fill key_fill head_fill splits longest_steps",
}


def column_names(op: Declaration, ranker: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the entries that a later ranker file would have."""
    problem = [
        *op.sizes,
        *f"flops bytes intensity {_SHAPE[op.name]} roofline_us cache_footprint item_bytes".split(),
        *(f"{name}={value}" for name, value in ranker["variant_columns"]),
    ]
    pair = [
        *problem,
        *f"{_MACHINE} {_TILE[op.name]}".split(),
        *(f"kernel {name}" if x is None else f"kernel {name}={x}" for name, x in ranker["trait_columns"]),
        *(f"signature {index}" for index in range(len(next(iter(ranker["signatures"].values()), ())))),
    ]
    return {"problem_names": problem, "pair_names": pair}
