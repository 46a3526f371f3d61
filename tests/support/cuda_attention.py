"""What the CUDA attention kernel computes from its packed arguments, for the test double of the driver."""

import ctypes
import math
import struct

import numpy as np

from support.cuda_gemm import _array

# What the double leaves in a descriptor: the address, four sizes, and three strides in bytes.
_MAP = struct.Struct("8Q")


def run(parameters, defines, blocks, arguments):
    table = (ctypes.c_uint64 * len(parameters)).from_address(arguments)
    values = [
        struct.unpack(code, ctypes.string_at(address, struct.calcsize(code)))[0]
        for code, address in zip(parameters, table, strict=True)
    ]
    q, k, v, o = map(_mapped, values[:4])
    (o_base, *o_strides), (*ranges, counter) = values[4:8], values[8:12]
    batch, kv_heads, group, queries, keys, v_dim, diagonal, tiles_a_stream, tiles, band, scale = values[12:23]
    assert (q.shape[:3], v.shape) == ((batch, kv_heads * group, queries), (batch, kv_heads, keys, v_dim))
    assert (o.ctypes.data, o.strides[:3]) == (o_base, tuple(2 * stride for stride in o_strides))
    assert tiles_a_stream == math.ceil(math.ceil(queries / 64) * group / defines["CONSUMERS"])
    assert 0 < blocks <= tiles == batch * kv_heads * tiles_a_stream and band > 0
    assert _array(counter, np.int32, (1,), (1,)) == 0
    if defines["RANGES"]:
        visible = _in_ranges(*ranges, batch, queries, keys)[:, None]
    else:
        visible = np.arange(keys) <= np.arange(queries)[:, None] + diagonal
    k, v = (np.repeat(x.astype(float), group, 1) for x in (k, v))
    with np.errstate(invalid="ignore"):
        scores = np.where(visible, q.astype(float) @ k.swapaxes(2, 3) * scale, -np.inf)
        weights = np.exp2(scores - scores.max(3, keepdims=True, initial=-1e300))
        o[...] = weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-300)


def _in_ranges(address, batch_stride, row_stride, batch, queries, keys):
    def entries(size):
        return _array(address, np.int32, (batch, queries, size), (batch_stride, row_stride, 1))

    key, (start, stop, gaps) = np.arange(keys), np.split(entries(3), 3, axis=2)
    shown = entries(3 + math.ceil(keys / 32))[..., 3 + key // 32] >> key % 32 & 1 if gaps.any() else 1
    return (start <= key) & (key < stop) & (shown == 1)


def _mapped(descriptor):
    address, *numbers = _MAP.unpack_from(descriptor)
    return _array(address, np.float16, numbers[3::-1], [*(size // 2 for size in numbers[:3:-1]), 1])
