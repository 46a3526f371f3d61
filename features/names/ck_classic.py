"""Names of classic CK GEMM instances, as PyTorch Inductor lists them, and the problems that each one fits."""

import math
import re
from collections.abc import Mapping
from typing import Any

from tilepick.dtypes import ITEM_BYTES
from tilepick.features.split_k import without_split_k
from tilepick.formula import cdiv
from tilepick.kernel import Kernel, Rule, Trait, multiple_of
from tilepick.ops.gemm.problem import contiguous_sizes

_PREFIXES = {
    "ck_devicegemm_multid_xdl_shuffle_v3_": "gemm",
    "ck_device_batched_gemm_multi_d_xdl_c_shuffle_v3_": "batched_gemm",
}
_TOKEN = re.compile(r"_K([a-z0-9]+)V")
_DTYPES = {"F16": "fp16", "F8": "fp8", "F32": "fp32", "F64": "fp64", "I8": "int8"}
_LAYOUTS = {"Row": "r", "Col": "c"}
_WAVE = 64
_TENSOR_LIMIT = 2**31
# How many tiles of k a pipeline fetches ahead. v2 fetches enough for a CU to have this many bytes in flight.
_PREFETCH_STAGES, _V2_BYTES_IN_FLIGHT = {"v1": 0, "v3": 2, "v4": 3, "v5": 3}, 32768
_MOST_STAGES = 8
# Traits take the tile engine's names where they mean the same, so that one model can rank both kinds.
_SIZES = {
    "tile_m": "m_per_block",
    "tile_n": "n_per_block",
    "tile_k": "k_per_block",
    "warp_tile_m": "m_per_xdl",
    "warp_tile_n": "n_per_xdl",
    "block_size": "block_size",
    "vec_a": "a_block_transfer_src_scalar_per_vector",
    "vec_b": "b_block_transfer_src_scalar_per_vector",
    "vec_c": "c_shuffle_block_transfer_scalar_per_vector_n_per_block",
}


def parse(name: str) -> Kernel | None:
    own_name, split_k = without_split_k(name)
    prefix = next((prefix for prefix in _PREFIXES if own_name.startswith(prefix)), None)
    if prefix is None:
        return None
    stated = stated_fields(name)
    fields = dict(stated)
    try:
        traits = {"family": "ck_classic", "op": _PREFIXES[prefix], **_take_known(fields), "split_k": split_k}
        rules = _size_rules(traits, stated) + _depth_rules(traits, stated)
    except (KeyError, ValueError):
        return None
    others = {field: int(text) if _is_size(text) else text for field, text in fields.items()}
    return Kernel(name, others | traits, tuple({rule.test: rule for rule in rules}.values()))


def stated_fields(name: str) -> dict[str, str]:
    """Return the template's arguments as a name spells them, by field in lower case without underscores."""
    _, *parts = _TOKEN.split(without_split_k(name)[0])
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _is_size(text: str) -> bool:
    return re.fullmatch("[0-9]{1,6}", text) is not None


def _dtype(text: str) -> str:
    return _DTYPES.get(text, text.lower())


def _bytes(text: str) -> int:
    return ITEM_BYTES.get(_dtype(text), 1)


def _take_known(fields: dict[str, str]) -> dict[str, Trait]:
    """Removes the fields that tilepick understands, and gives their traits."""

    def take(field: str) -> str:
        return fields.pop(field.replace("_", ""))

    # An instance with D tensors has a vector size for each. C's is the first.
    sizes = {trait: take(field).partition("x")[0] for trait, field in _SIZES.items()}
    if not all(_is_size(text) and int(text) for text in sizes.values()):
        raise ValueError
    a, b, c = (_dtype(take(f"{tensor}_element_dtype")) for tensor in "abc")
    padded = re.fullmatch(r"(?:GemmSpecialization)?([MNK]+)Padding", take("gemm_specialization"))
    return {
        "dtype": a if a == b else f"{a}x{b}",
        "out_dtype": c,
        "layout": "".join(_LAYOUTS[take(f"{tensor}_layout")] for tensor in "abc"),
        "pipeline": take("block_gemm_pipeline_version").removeprefix("BlockGemmPipelineVersion"),
        "scheduler": take("block_gemm_pipeline_scheduler").removeprefix("BlockGemmPipelineScheduler").lower(),
        **{f"pad_{size}": padded is not None and size.upper() in padded[1] for size in "mnk"},
        **{trait: int(text) for trait, text in sizes.items()},
        "num_warps": max(1, int(sizes["block_size"]) // _WAVE),
    }


def _size_rules(traits: Mapping[str, Any], fields: Mapping[str, str]) -> list[Rule]:
    """Return Inductor's rules, which ask more of an unpadded m and n than CK does, and CK's tensor limit."""
    rules, split_k = [], traits["split_k"]
    for size in "mnk":
        if not traits[f"pad_{size}"]:
            step = traits[f"tile_{size}"] * (split_k if size == "k" else 1)
            rules += multiple_of(size, step, f"it does not pad {size}")
    for tensor, size in zip("abc", contiguous_sizes(traits["layout"]), strict=True):
        rules += multiple_of(size, traits[f"vec_{tensor}"], "its loads and stores are vectors")
    if traits["op"] == "gemm":
        rules.append(Rule("batch == 1", "it is not a batched kernel"))
    for tensor, elements in zip("abc", ("m * k", "n * k", "m * n"), strict=True):
        # CK counts elements in 32 bits.
        most = min(_TENSOR_LIMIT // _bytes(fields[f"{tensor}elementdtype"]), _TENSOR_LIMIT - 1)
        rules.append(Rule(f"{elements} <= {most}", "no tensor may exceed 2 GiB"))
    return rules


def _depth_rules(traits: Mapping[str, Any], fields: Mapping[str, str]) -> list[Rule]:
    """Return what CK's CheckValidity asks of k, and Inductor's filter does not."""
    rules, split_k = [], traits["split_k"]
    if stages := _prefetch_stages(traits, fields):
        shortest = stages * traits["tile_k"] * split_k
        rules.append(Rule(f"k > {shortest}", f"its pipeline fetches {stages} tiles of k ahead"))
    if traits["pad_k"] and split_k > 1:
        read = math.lcm(int(fields["ak1"]), int(fields["bk1"]))
        before_last = f"(k + {split_k * read - 1}) // {split_k * read} * {read * (split_k - 1)}"
        rules.append(Rule(f"{before_last} < k", "every split needs a part of k"))
    return rules


def _prefetch_stages(traits: Mapping[str, Any], fields: Mapping[str, str]) -> int:
    """Return how many tiles a pipeline fetches ahead.

    An unknown one gets the most that any has, which errs toward refusing.
    """
    if traits["pipeline"] != "v2":
        return _PREFETCH_STAGES.get(traits["pipeline"], _MOST_STAGES)
    # Tiles are held in the compute types: by default C's for A, and A's for B.
    a, b = (fields.get(f"{tensor}computedtype", "None") for tensor in "ab")
    a = fields["celementdtype"] if a == "None" else a
    b = a if b == "None" else b
    tile_bytes = (traits["tile_m"] * _bytes(a) + traits["tile_n"] * _bytes(b)) * traits["tile_k"]
    blocks_a_unit = max(1, 4 * _WAVE // traits["block_size"])
    return min(max(cdiv(_V2_BYTES_IN_FLIGHT // blocks_a_unit, tile_bytes), 2), _MOST_STAGES)
