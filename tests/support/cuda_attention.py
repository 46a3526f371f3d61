"""What the CUDA attention kernels compute from their packed arguments, for the test double of the driver."""

import math
import struct

import numpy as np

from support.cuda_gemm import _array, unpacked

# What the double leaves in a descriptor: the address, four sizes, and three strides in bytes.
_MAP = struct.Struct("8Q")


def run(parameters, defines, blocks, arguments):
    model = _prefill if "CONSUMERS" in defines else _decode
    model(unpacked(parameters, arguments), defines, blocks)


def _prefill(values, defines, blocks):
    q, k, v, o = map(_mapped, values[:4])
    (o_base, *o_strides), (*ranges, counter) = values[4:8], values[8:12]
    batch, kv_heads, group, queries, keys, v_dim, diagonal, tiles_a_stream, tiles, band, scale = values[12:23]
    assert (q.shape[:3], v.shape) == ((batch, kv_heads * group, queries), (batch, kv_heads, keys, v_dim))
    assert (o.ctypes.data, o.strides[:3]) == (o_base, tuple(2 * stride for stride in o_strides))
    assert tiles_a_stream == math.ceil(math.ceil(queries / 64) * group / defines["CONSUMERS"])
    assert 0 < blocks <= tiles == batch * kv_heads * tiles_a_stream and band > 0
    assert _array(counter, np.int32, (1,), (1,)) == 0
    _attend(q, k, v, o, defines["RANGES"] and ranges, diagonal, scale)


def _decode(values, defines, blocks):
    tiles, tiles_a_stream, kv_heads, group, splits = (struct.unpack("I8x", each)[0] for each in values[:5])
    queries, keys, head_dim, v_dim, diagonal = values[5:10]
    *ranges, _, partials, arrivals, scale = values[26:33]
    batch, heads = tiles // tiles_a_stream // kv_heads, kv_heads * group
    assert blocks == tiles * splits and tiles_a_stream == math.ceil(queries * group / 16)
    shapes = [
        (heads, queries, head_dim),
        (kv_heads, keys, head_dim),
        (kv_heads, keys, v_dim),
        (heads, queries, v_dim),
    ]
    tensors = [
        _array(values[10 + index], np.float16, (batch, *shape), (*values[14 + 3 * index :][:3], 1))
        for index, shape in enumerate(shapes)
    ]
    if splits > 1:
        assert not _array(arrivals, np.int32, (tiles,), (1,)).any()
        _array(partials, np.float32, (blocks * 16 * (defines["TILE_V"] + 8),), (1,))[:] = np.nan
    _attend(*tensors, defines["RANGES"] and ranges, diagonal, scale)


def _attend(q, k, v, o, ranges, diagonal, scale):
    (batch, heads, queries, _), (_, kv_heads, keys, _) = q.shape, k.shape
    if ranges:
        visible = _in_ranges(*ranges, batch, queries, keys)[:, None]
    else:
        visible = np.arange(keys) <= np.arange(queries)[:, None] + diagonal
    k, v = (np.repeat(x.astype(float), heads // kv_heads, 1) for x in (k, v))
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
