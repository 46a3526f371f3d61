"""Names of aiter's GEMM kernels. They give tiles but no rules: aiter pads or refuses a problem at launch."""

import re
from typing import Any

from tilepick.kernel import Kernel

_SIZE = r"[1-9]\d{0,5}"
_FAMILY = r"(?P<aiter_op>(?:a\d{1,2}w\d{1,2}|bf16)(?:_(?!cktile)[a-z]+)+)"
_TILE = rf"(?P<tile_m>{_SIZE})x(?P<tile_n>{_SIZE})x(?P<tile_k>{_SIZE})"
_GRAMMARS = {
    "ck": rf"{_FAMILY}(?:_\d+x\d+x\d+)?_(?P<threads>{_SIZE})x{_TILE}(?:_[\dx]+)+"
    r"_(?P<scheduler>int(?:ra|er)wave)_(?P<pipeline>v\d)",
    "cktile": rf"{_FAMILY}_cktile(?:_\d+(?:x\d+){{3,}})?_{_TILE}_(?P<warp_m>{_SIZE})x(?P<warp_n>{_SIZE})x\d+"
    rf"_(?P<warp_tile_m>{_SIZE})x(?P<warp_tile_n>{_SIZE})x(?P<warp_tile_k>{_SIZE})_(?P<scheduler>[a-z]+)"
    r"(?:_[\dx]+_(?P<blocks_a_unit>\d)(?:_(?P<scales>aqrm))?)?",
    "asm": rf"_ZN5aiter\d+\w{{1,5}}gemm_\w{{1,80}}?_(?P<tile_m>{_SIZE})x(?P<tile_n>{_SIZE})(?:_\w+)?E",
    "flydsl": rf"flydsl_\w{{1,80}}?_t?{_TILE}_\w+",
    "opus": rf"opus_\w{{1,80}}?_(?P<threads>{_SIZE})x{_TILE}_\w+",
}
_NAMES = {library: re.compile(grammar, re.ASCII) for library, grammar in _GRAMMARS.items()}
# Plain a8w8 may be int8 or fp8.
_DTYPES = {
    "fp4": r"a4w4_|(?<!f\d)f4gemm_",
    "fp8": r"a8w8_(?:blockscale|bpreshuffle|mx)|\dfp8gemm_|_F8_F8_|flydsl_mxfp8_",
    "int8": "I8gemm_|_I8_I8_",
    "bf16": "bf16_(?:(?:un)?tuned|batched)|bf16gemm_|_abf16_wbf16_",
}
# Operands of six bits, or of two widths.
_NO_DTYPE = re.compile(r"(?<![a-z\d])a(?:6w6|(4|6|8|16)w(?!\1)(?:4|6|8))(?=_)|f[468]f[468](?=gemm_)")
# splitK is a logarithm, except for these, which count: FlyDSL's, OPUS's, and assembly kernels but for fp4's.
_COUNTS_SPLITS = re.compile(r"flydsl_|opus_|_ZN5aiter\d+(?!\d|f4gemm)")
_WAVE = 64
# These libraries are called by number, and what stands in kernelName is no name of theirs.
CALLED_BY_NUMBER = ("hipblaslt", "rocblas", "skinny", "torch")


def parse(name: str) -> Kernel | None:
    """Parse the name of one of aiter's kernels.

    Settings that follow a comma, such as splitK, are stated beside the name when it is imported.
    """
    for library, grammar in _NAMES.items():
        if match := grammar.fullmatch(name.partition(",")[0]):
            found = {trait: text for trait, text in match.groupdict().items() if text}
            traits: dict[str, Any] = {t: int(text) if text.isdigit() else text for t, text in found.items()}
            traits["libtype"] = library
            if "threads" in traits:
                traits["num_warps"] = -(-traits.pop("threads") // _WAVE)
            elif "warp_m" in traits:
                traits["num_warps"] = traits["warp_m"] * traits["warp_n"]
            return Kernel(name, traits)
    return None


def dtype_in(text: str) -> str | None:
    """Return the operands' dtype, where the name of one of aiter's tables or kernels settles it.

    >>> dtype_in("a8w8_blockscale_tuned_gemm.csv"), dtype_in("a8w8_tuned_gemm.csv")
    ('fp8', None)
    """
    return next((dtype for dtype, mark in _DTYPES.items() if re.search(mark, text)), None)


def unknown_operands(text: str) -> str | None:
    """Return the part of such a name that stands for operands which no dtype describes.

    >>> unknown_operands("a6w4_asm_tuned_gemm.csv"), unknown_operands("a16w16_tuned_gemm.csv")
    ('a6w4', None)
    """
    return found[0] if (found := _NO_DTYPE.search(text)) else None


def counts_splits(name: str) -> bool:
    return bool(_COUNTS_SPLITS.match(name))


def gemm_of(name: str) -> str | None:
    """Return which of aiter's GEMMs a kernel belongs to, if its name settles that."""
    kernel = parse(name)
    gemm = kernel and kernel.traits.get("aiter_op")
    # The tile kernels of the blockscale GEMM have the same names in its preshuffled form.
    return str(gemm) if gemm and not name.startswith("a8w8_blockscale_cktile") else None
