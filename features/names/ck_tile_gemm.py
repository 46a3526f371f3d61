"""Names of the GEMM kernels of CK's tile engine, and the problems that CK lets each one run."""

import re
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from tilepick.dtypes import ITEM_BYTES
from tilepick.features.split_k import without_split_k
from tilepick.kernel import Kernel, Rule, multiple_of
from tilepick.ops.gemm.problem import contiguous_sizes, output_dtype
from tilepick.ops.naming import SIZE, match_traits

_VECTOR_BYTES = 16
_TENSOR_LIMIT = 2**31
_DOUBLE_BUFFERED = re.compile("compv4|preshufflev2|async|tdm")
_FLAGS = ("pad_m", "pad_n", "pad_k", "persistent")


def _triple(stem: str) -> str:
    return "x".join(f"(?P<{stem}_{axis}>{SIZE})" for axis in "mnk")


# Categories are open, as CK adds to them. Only a pipeline's name may hold underscores.
_NAME = re.compile(
    r"(?P<op>(?:[a-z]+_){0,3}gemm(?:_[a-z]+){0,3})_(?P<dtype>[a-z]+[0-9][a-z0-9]{0,12})"
    r"_(?P<layout>[rc]{3})(?P<layout_d>[rc])?"
    r"_(?P<pipeline>[a-z][a-z0-9_]{0,60})_(?P<epilogue>[a-z][a-z0-9]*)_(?P<scheduler>[a-z][a-z0-9]*)"
    r"_(?P<flags>(?:(?:True|False)_){3,4})"
    rf"{_triple('tile')}_{_triple('warp')}_{_triple('warp_tile')}(?P<rest>(?:_\w{{1,100}})?)",
    re.ASCII,
)
_VECTORS = re.compile(r"_vec([0-9]{1,3})_([0-9]{1,3})_([0-9]{1,3})(?=_|\Z)")


def output_bytes(dtype: str) -> int:
    """Return the size of an element of C. CK multiplies int8 into int32."""
    return 4 if dtype == "int8" else ITEM_BYTES.get(output_dtype(dtype), 2)


def dispatcher_name(name: str) -> str:
    """Spell a kernel's name as the dispatcher does, with gemm where newer executables say gemm_universal."""
    return re.sub("^gemm_universal_", "gemm_", name)


def parse(name: str) -> Kernel | None:
    own_name, split_k = without_split_k(name)
    if not (match := _NAME.fullmatch(own_name)):
        return None
    traits: dict[str, Any] = {"family": "ck_tile", **match_traits(match), "split_k": split_k}
    del traits["flags"], traits["rest"]
    # Batched kernels may leave out the last flag.
    flags = zip_longest(_FLAGS, re.findall("True|False", match["flags"]))
    traits |= {flag: word == "True" for flag, word in flags}
    traits |= _vector_sizes(traits, match["rest"])
    if suffix := _VECTORS.sub("", match["rest"], count=1)[1:]:
        traits["suffix"] = suffix
    traits["num_warps"] = traits["warp_m"] * traits["warp_n"] * traits["warp_k"]
    buffers = 2 if _DOUBLE_BUFFERED.search(traits["pipeline"]) else 1
    tiles = (traits["tile_m"] + traits["tile_n"]) * traits["tile_k"]
    traits["shared_bytes"] = buffers * tiles * _input_bytes(traits)
    return Kernel(name, traits, tuple(_rules(traits)))


def _input_bytes(traits: Mapping[str, Any]) -> int:
    return ITEM_BYTES.get(traits["dtype"], 1)


def _vector_sizes(traits: Mapping[str, Any], rest: str) -> dict[str, int]:
    """Return each tensor's vector size in elements.

    Where the name does not say, it is the widest that CK may choose, which errs toward refusing.
    """
    load = _VECTOR_BYTES // _input_bytes(traits)
    store = 1 if traits["epilogue"] == "default" else _VECTOR_BYTES // output_bytes(traits["dtype"])
    stated = map(int, match.groups()) if (match := _VECTORS.search(rest)) else (0, 0, 0)
    sizes = zip("abc", stated, (load, load, store), strict=True)
    return {f"vec_{tensor}": size or usual for tensor, size, usual in sizes}


def _rules(traits: Mapping[str, Any]) -> list[Rule]:
    """Return a kernel's rules. CK checks only the size along which each tensor is contiguous."""
    rules, split_k = [], traits["split_k"]
    contiguous = contiguous_sizes(traits["layout"])
    for size in contiguous:
        if not traits[f"pad_{size}"]:
            step = traits[f"tile_{size}"] * (split_k if size == "k" else 1)
            rules += multiple_of(size, step, f"it does not pad {size}")
    for tensor, size in zip("abc", contiguous, strict=True):
        rules += multiple_of(size, traits[f"vec_{tensor}"], "its loads and stores are vectors")
    if split_k > 1:
        rules.append(Rule(f"k > {(split_k - 1) * traits['warp_tile_k']}", "every split needs a part of k"))
    batched = "batched" in traits["op"]
    if not batched:
        rules.append(Rule("batch == 1", "it is not a batched kernel"))
    load, store = _input_bytes(traits), output_bytes(traits["dtype"])
    for elements, size_bytes in (("m * k", load), ("n * k", load), ("m * n", store)):
        test = f"{elements}{' * batch' * batched} < {_TENSOR_LIMIT // size_bytes}"
        rules.append(Rule(test, "each tensor must be under 2 GiB"))
    return list({rule.test: rule for rule in rules}.values())
