"""Names of tilepick's own GEMM kernels."""

import re
from typing import Any

from tilepick.kernel import Kernel
from tilepick.ops.amd_tuning import split_tuning
from tilepick.ops.gemm.cpu import CpuGemm
from tilepick.ops.gemm.cuda import CudaGemm
from tilepick.ops.gemm.problem import EPILOGUES, epilogue_suffix, offered
from tilepick.ops.gemm.triton import TritonGemm
from tilepick.ops.lookup import get_op
from tilepick.ops.naming import SIZE, match_traits

_VARIANT = r"(?P<dtype>fp16|bf16|fp8(?:_row|_block)?|bf8|fp32)_(?P<layout>[rc][rc]r)"
_TILE = rf"(?P<tile_m>{SIZE})x(?P<tile_n>{SIZE})x(?P<tile_k>{SIZE})"
_GPU = (
    rf"{_TILE}_w(?P<num_warps>{SIZE})_s(?P<num_stages>{SIZE})_sk(?P<split_k>{SIZE})"
    rf"_al(?P<align_m>{SIZE})x(?P<align_n>{SIZE})x(?P<align_k>{SIZE})"
    r"(?P<persistent>_persistent)?(?P<swap>_swap)?"
)
_TRITON = re.compile(
    rf"triton_gemm_{_VARIANT}_(?P<pipeline>ptr|tma)_{_GPU}(?:_i(?P<index_bits>64))?", re.ASCII
)
_CUDA = re.compile(
    rf"cuda_gemm_(?!fp32){_VARIANT}_(?P<pipeline>cooperative|pingpong)_{_GPU}"
    r"(?:_c(?!1x1)(?P<cluster_m>[1-8])x(?P<cluster_n>[1-8]))?(?P<stream_k>_streamk)?",
    re.ASCII,
)
_CPU = re.compile(
    rf"cpu_gemm_{_VARIANT}_(?P<pipeline>packed|dot|axpy)_{_TILE}"
    rf"_b(?P<block_m>{SIZE})x(?P<block_n>{SIZE})_v(?P<vector_width>{SIZE})",
    re.ASCII,
)


def _traits(grammar: re.Pattern[str], name: str) -> dict[str, Any] | None:
    epilogue = next((x for x in EPILOGUES[1:] if name.endswith(epilogue_suffix(x))), "none")
    if not (match := grammar.fullmatch(name.removesuffix(epilogue_suffix(epilogue)))):
        return None
    return (
        match_traits(match) | {"epilogue": epilogue}
        if offered(match["dtype"], match["layout"], epilogue)
        else None
    )


def parse_triton(name: str) -> Kernel | None:
    stem, tuning = split_tuning(name)
    if not (traits := _traits(_TRITON, stem)):
        return None
    kernel = TritonGemm(**traits).kernel()
    return tuning.apply(kernel, get_op("gemm")) if tuning else kernel


def parse_cuda(name: str) -> Kernel | None:
    return CudaGemm(**traits).kernel() if (traits := _traits(_CUDA, name)) else None


def parse_cpu(name: str) -> Kernel | None:
    return CpuGemm(**traits).kernel() if (traits := _traits(_CPU, name)) else None
