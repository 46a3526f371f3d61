"""Checks an attention kernel against numpy over its whole output."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from support import SUPPORT
from tilepick import Attention
from tilepick.kernels.harness.encoding import decode, encode
from tilepick.kernels.ops.fmha.operands import measuring_scale, shapes
from tilepick.kernels.ops.fmha.oracle import ORACLE
from tilepick.kernels.ops.fmha.run import run_on
from tilepick.ops.lookup import get_op
from tilepick.selection import locate
from tilepick.selection.select import forget_models

FMHA = get_op("fmha")
MASKS = ["none", "top_left", "bottom_right"]
LAYOUTS = ["bshd", "bhsd"]


def visible(seqlen_q, seqlen_k, mask):
    everything = np.ones((seqlen_q, seqlen_k), bool)
    if mask == "none":
        return everything
    return np.tril(everything) if mask == "top_left" else np.triu(everything)[::-1, ::-1]


def plain_attention(q, k, v, mask, scale):
    """BHSD, in float64, sharing nothing with the product."""
    k, v = (np.repeat(x, q.shape[1] // k.shape[1], axis=1) for x in (k, v))
    weights = np.exp(q @ k.swapaxes(2, 3) * scale) * visible(q.shape[2], k.shape[2], mask)
    return weights @ v / np.maximum(weights.sum(axis=3, keepdims=True), 1e-300)


def in_layout(bhsd, layout):
    return bhsd.swapaxes(1, 2) if layout == "bshd" else bhsd


def random_inputs(problem, device):
    rng, dtype = np.random.default_rng(0), problem.dtype
    return [
        decode(encode(rng.standard_normal(shape), dtype, device), dtype, device).reshape(shape)
        for shape in shapes(problem)[:3]
    ]


def error_over_tolerance(driver, kernel, problem):
    inputs, scale = random_inputs(problem, driver.device), measuring_scale(problem)
    expected = in_layout(plain_attention(*inputs, problem.mask, scale), problem.layout)
    laid_out = tuple(in_layout(x, problem.layout) for x in inputs)
    result = run_on(driver, kernel, laid_out, problem.mask, scale, problem.layout)
    tolerance = ORACLE.outputs(problem)["o"].tolerance
    return np.max(np.abs(result - expected) / (np.abs(expected) + tolerance.typical)) / tolerance.bound


def interpreted_error(kernel, problem):
    from support.interpreter import InterpreterDriver

    return error_over_tolerance(InterpreterDriver(), kernel, problem)


@contextmanager
def whole_pool():
    """Lets any kernel of the pool be pinned, where a model offers only those that it was trained on."""
    with patch.object(locate, "SHIPPED", SUPPORT):
        forget_models()
        yield
    forget_models()


def of_family(family, kernels):
    return [kernel for kernel in kernels if kernel.traits["family"] == family]


def one_of_each_kind(kernels):
    """The smallest kernel for each code path through the Triton source."""
    kinds, kernels = {}, of_family("triton", kernels)
    for kernel in sorted(kernels, key=lambda k: (k.traits["tile_m"] * k.traits["tile_n"], k.name)):
        t = kernel.traits
        path = [t[name] for name in ("pipeline", "loop", "pack_heads", "visit_masked", "align")]
        kinds.setdefault((*path, t["split_blocks"] > 0, t["tile_m"] >= 64), kernel)
    return list(kinds.values())


def ragged_problem(kernel, mask, layout="bshd"):
    """Two tiles of rows and several steps, none of them full at the edge, with a padded head."""
    t = kernel.traits
    seqlen_q = t["tile_m"] // (3 if t["pack_heads"] else 1) + 3
    heads = (t["tile_d"] - t["align"], 2 if t["pack_heads"] else 1, t["tile_v"] - t["align"])
    return Attention(1, 3 * heads[1], seqlen_q, 2 * t["tile_n"] + 5, *heads, t["dtype"], mask, layout)
