"""A configuration of the Triton GEMM."""

from dataclasses import dataclass

from tilepick.ops.gemm.gpu import GpuGemm


@dataclass(frozen=True)
class TritonGemm(GpuGemm):
    """This configures the Triton GEMM. Its `pipeline` is "ptr", which loads through pointers, or "tma"."""

    family = "triton"
