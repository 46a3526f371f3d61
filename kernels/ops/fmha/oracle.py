"""Attention's operands and its right answer."""

import numpy as np

from tilepick.kernels.harness.encoding import Array
from tilepick.kernels.harness.launcher import Oracle, ReadInput
from tilepick.kernels.harness.operands import Input, Output
from tilepick.kernels.measuring.verifier import ROUNDING, Tolerance
from tilepick.kernels.ops.fmha.operands import dense_strides, measuring_scale, shapes
from tilepick.ops.fmha.problem import Attention

# The softmax weights are rounded to the dtype, and then so is the output. In fp32, the exponential errs more.
_ROUNDINGS = {"fp32": 16, "fp16": 2, "bf16": 2}
# One output takes all of a head's K from the host, so long problems get fewer probes.
_PROBED_ELEMENTS = 1 << 20
_KEYS_AT_ONCE = 512


class AttentionOracle:
    def inputs(self, problem: Attention) -> dict[str, Input]:
        # K and V count as cold, as a K/V cache is. Where they were just written, arithmetic sets the time.
        stored = zip("qkv", _stored(problem), strict=False)
        return {name: Input(shape, problem.dtype, activation=name == "q") for name, shape in stored}

    def outputs(self, problem: Attention) -> dict[str, Output]:
        probes = min(max(_PROBED_ELEMENTS // (problem.seqlen_k * problem.head_dim), 2), 16)
        # An output is a weighted mean of V, whose elements are about 1.
        tolerance = Tolerance(_ROUNDINGS[problem.dtype] * ROUNDING[problem.dtype], 1.0, probes)
        return {"o": Output(_stored(problem)[3], problem.dtype, tolerance)}

    def expected(self, problem: Attention, read: ReadInput, output: str, positions: Array) -> Array:
        return np.array([_one_output(problem, read, int(position)) for position in positions])


def _stored(p: Attention) -> list[tuple[int, ...]]:
    """The shapes of Q, K, V and O, with their axes in the layout's order."""
    return [tuple(shape["bhsd".index(axis)] for axis in p.layout) for shape in shapes(p)]


def _one_output(p: Attention, read: ReadInput, position: int) -> float:
    q, k, v, o = dense_strides(p)
    sequence, column = position // o.batch, position % p.v_dim
    head, query = position // o.head % p.heads, position // o.row % p.seqlen_q
    kv_head, depths = head // (p.heads // p.kv_heads), np.arange(p.head_dim)
    keys = np.arange(min(query + p.diagonal + 1, p.seqlen_k))
    if not len(keys):
        return 0.0
    vector = read("q", sequence * q.batch + head * q.head + query * q.row + depths)
    starts = sequence * k.batch + kv_head * k.head + keys[:, None] * k.row
    parts = np.split(starts, range(_KEYS_AT_ONCE, len(keys), _KEYS_AT_ONCE))
    scores = np.concatenate([np.einsum("kd,d->k", read("k", part + depths), vector) for part in parts])
    weights = np.exp((scores - scores.max()) * measuring_scale(p))
    values = read("v", sequence * v.batch + kv_head * v.head + keys * v.row + column)
    return float((weights * values).sum() / weights.sum())


ORACLE: Oracle = AttentionOracle()
