"""Reads a checkpoint's `quantization_config`, in its own, compressed-tensors', Quark's or ModelOpt's form."""

import re
from collections.abc import Iterator
from typing import Any

from tilepick.datagen.workloads._hugging_face._config import Config
from tilepick.dtypes import SCALE_BLOCK

_METHODS = {"fp8": "fp8", "fbgemm_fp8": "fp8", "w8a8_fp8": "fp8", "w8a8_int8": "int8"}
_TYPES = {"fp8_e4m3": "fp8", "float8": "fp8", "int8": "int8", "fp4": "fp4", "float4": "fp4"}
# MXFP4 has a scale for so many values. NVFP4 has one for 16, and no dtype here.
_FP4_GROUP = 32
_EXCLUSIONS = ("ignore", "ignored_layers", "exclude", "exclude_modules", "modules_to_not_convert")
_NEVER_QUANTISED = re.compile(r"(lm_head|embed\w*|gate|router|norm|bias)\W*$")


def quantised_dtypes(scheme: Any) -> list[str]:
    """List the dtypes that a scheme gives both weights and activations: fp8_row, fp8_block, int8 or fp4."""
    dtypes = (_scaled(dtype, block) for dtype, block in _operands(scheme))
    return list(dict.fromkeys(filter(None, dtypes)))


def unquantised_widths(config: Config) -> tuple[int, ...]:
    """Return the N of routers and of the vocabulary projection, which keep the checkpoint's own dtype."""
    return 1, config.experts(), -(-config.optional("vocab_size") // config.tp)


def excludes_layers(scheme: Any) -> bool:
    """Say whether a scheme leaves more unquantised than those."""
    listed = (name for key in _EXCLUSIONS if isinstance(scheme.get(key), list) for name in scheme[key])
    return any(not _NEVER_QUANTISED.search(str(name)) for name in listed)


def _scaled(dtype: str, block: Any) -> str | None:
    if not block:
        return "fp8_row" if dtype == "fp8" else dtype
    return "fp8_block" if dtype == "fp8" and block == [SCALE_BLOCK, SCALE_BLOCK] else None


def _operands(scheme: Any) -> Iterator[tuple[str, Any]]:
    """Yield the dtype and the scale block of each group of layers, at whatever depth it is described."""
    if not isinstance(scheme, dict):
        return
    if dtype := _METHODS.get(str(scheme.get("quant_algo") or scheme.get("quant_method")).lower()):
        yield dtype, scheme.get("weight_block_size")
    weights: Any = scheme.get("weights") or scheme.get("weight")
    inputs = scheme.get("input_activations") or scheme.get("input_tensors")
    if (dtype := _dtype_of(weights)) and dtype == _dtype_of(inputs):
        yield dtype, weights.get("block_structure") or weights.get("block_size")
    for part in scheme.values():
        yield from _operands(part)


def _dtype_of(operand: Any) -> str | None:
    if not isinstance(operand, dict):
        return None
    dtype = _TYPES.get(str(operand.get("dtype") or f"{operand.get('type')}{operand.get('num_bits')}"))
    return None if dtype == "fp4" and operand.get("group_size") != _FP4_GROUP else dtype
