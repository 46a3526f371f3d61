"""Lays out the aligned copies that repack.cuh makes of unaligned operands."""

import struct

from tilepick.formula import cdiv
from tilepick.kernels.drivers import Placement
from tilepick.kernels.harness.launcher import Workspace
from tilepick.kernels.harness.operands import Buffers
from tilepick.kernels.ops.gemm.operands import shapes
from tilepick.ops.gemm.cuda import REPACKED_LINE, CudaGemm
from tilepick.ops.gemm.problem import Gemm

_REPACKING = struct.Struct("QQqqIIII")
# Those of A and B, the counters, and the number of parts.
REPACK_PARAMETERS = (f"{_REPACKING.size}s", f"{_REPACKING.size}s", "Q", "I")
_ITEM_BYTES, _CHUNK, _COUNTER_BYTES = 2, 8, 12


def repack_workspace(g: CudaGemm, p: Gemm) -> Workspace:
    copies = [shape for shape, repacked in zip(shapes(p), g.repacked, strict=False) if repacked]
    return Workspace(_ITEM_BYTES * sum(map(_elements, copies)), _COUNTER_BYTES if copies else 0)


def repack_arguments(
    g: CudaGemm, a: Placement, b: Placement, buffers: Buffers, parts: int
) -> tuple[Placement, Placement, tuple[int | bytes, ...]]:
    """A and B as TMA will find them, and the values of `REPACK_PARAMETERS`."""
    placed, packed, address = [a, b], [bytes(_REPACKING.size)] * 2, buffers.scratch
    for index, (source, shape, (matrix, line, _)) in enumerate((a, b)):
        if g.repacked[index]:
            _, lines, width = shape
            pitch, elements = _padded(width), _elements(shape)
            placed[index] = Placement(address, shape, (lines * pitch, pitch, 1))
            sizes = width, lines, pitch // _CHUNK, elements // _CHUNK
            packed[index] = _REPACKING.pack(source, address, line, matrix, *sizes)
            address += _ITEM_BYTES * elements
    return placed[0], placed[1], (*packed, buffers.counters, parts)


def _padded(width: int) -> int:
    return cdiv(width, REPACKED_LINE) * REPACKED_LINE


def _elements(shape: tuple[int, ...]) -> int:
    batch, lines, width = shape
    return batch * lines * _padded(width)
