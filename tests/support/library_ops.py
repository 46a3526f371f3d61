"""Ops of flash-linear-attention, Mamba-2 and Liger, each with its inputs and its reference.

They share one dtype and one head size, since compiling is nearly all of their cost.
"""

# ruff: noqa: E402

import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec, module_from_spec
from typing import NamedTuple

import torch
from torch.nn import functional

# The package's __init__ imports its CUDA extension, which the Triton ops do not need, so it is never run.
sys.modules["mamba_ssm"] = module_from_spec(find_spec("mamba_ssm"))

from fla import ops as fla
from fla.modules.causal_conv1d.ops import causal_conv1d
from fla.modules.norm import fused_norm_gate, l2norm, layernorm
from fla.modules.rotary import ops as rotary
from fla.ops.delta_rule.naive import delta_rule_recurrence
from fla.ops.gated_delta_rule.naive import naive_recurrent_gated_delta_rule
from fla.ops.gla.naive import naive_recurrent_gla
from fla.ops.hgrn import chunk_hgrn
from fla.ops.hgrn.naive import naive_recurrent_hgrn
from fla.ops.kda.naive import naive_recurrent_kda
from liger_kernel.ops.dyt import LigerDyTFunction
from liger_kernel.ops.fused_moe import LigerFusedMoEFunction
from liger_kernel.ops.mlp import LigerMLPFunction
from mamba_ssm.ops.triton import k_activations, layer_norm, ssd_combined, ssd_state_passing

DEVICE, DTYPE = "cuda", torch.float16
BATCH, HEADS, HEAD_SIZE, CHUNK, EXPERTS = 2, 4, 64, 64, 4
WIDTH = HEADS * HEAD_SIZE
# DyT's configurations cut this into one to three blocks, so their partial sums differ.
DYT_WIDTH = 2304


class Case(NamedTuple):
    """`inputs` takes a length. `run` and `reference` take its tensors, and return one or several."""

    run: Callable
    reference: Callable
    inputs: Callable


def normal(*shape, scale=1.0, dtype=DTYPE):
    return (scale * torch.randn(shape, device=DEVICE)).to(dtype).requires_grad_()


def drawn_as(function, *shape, dtype=DTYPE):
    return function(torch.randn(shape, device=DEVICE)).to(dtype).requires_grad_()


def qkv(length):
    """The delta rule diverges unless keys have unit length."""
    shape = BATCH, length, HEADS, HEAD_SIZE
    return [*(drawn_as(partial(functional.normalize, dim=-1), *shape) for _ in "qk"), normal(*shape)]


def log_decay(*shape, dtype=torch.float32):
    """It is mild, so that a chunk's result depends on the chunks before it."""
    return drawn_as(lambda x: functional.logsigmoid(x) / 16, *shape, dtype=dtype)


def beta(length):
    return drawn_as(torch.sigmoid, BATCH, length, HEADS)


def rows(length, width=WIDTH):
    return normal(BATCH, length, width)


def gla_inputs(length):
    return [*qkv(length), log_decay(BATCH, length, HEADS, HEAD_SIZE)]


def heads_first(reference):
    return lambda *inputs: reference(*(x.transpose(1, 2) for x in inputs)).transpose(1, 2)


def with_state(function):
    return partial(function, output_final_state=True)


def rotary_inputs(length):
    angles = torch.randn(length, HEAD_SIZE // 2, device=DEVICE)
    return normal(BATCH, length, HEADS, HEAD_SIZE), angles.cos().to(DTYPE), angles.sin().to(DTYPE)


def convolved(x, weight):
    padded = functional.pad(x.transpose(1, 2), (weight.shape[1] - 1, 0))
    return functional.silu(functional.conv1d(padded, weight[:, None], groups=len(weight))).transpose(1, 2)


def swiglu(gate, up):
    return functional.silu(gate) * up


def ssd_inputs(length):
    """Returns x, dt, A, B and C. The reference takes only whole chunks."""
    length = -(-length // CHUNK) * CHUNK
    return (
        normal(BATCH, length, HEADS, HEAD_SIZE),
        drawn_as(lambda x: functional.softplus(x - 4), BATCH, length, HEADS, dtype=torch.float32),
        drawn_as(lambda x: -0.5 - x.sigmoid(), HEADS, dtype=torch.float32),
        normal(BATCH, length, 1, HEAD_SIZE),
        normal(BATCH, length, 1, HEAD_SIZE),
    )


def state_passing_inputs(length):
    chunks = -(-length // CHUNK)
    return normal(BATCH, chunks, HEADS, HEAD_SIZE**2, dtype=torch.float32), log_decay(BATCH, HEADS, chunks)


def weight(*shape):
    return normal(*shape, scale=shape[-1] ** -0.5)


def mlp(x, gate, up, down):
    return swiglu(x @ gate.T, x @ up.T) @ down.T


def moe_inputs(length):
    shares, experts = torch.randn(length, EXPERTS, device=DEVICE).softmax(-1).topk(2)
    weights = weight(EXPERTS, 2 * WIDTH, WIDTH), weight(EXPERTS, WIDTH, WIDTH)
    return normal(length, WIDTH), *weights, experts.int(), shares.to(DTYPE).requires_grad_()


def moe(x, gate_up, down, experts, shares):
    each = torch.stack([mlp(x, *gate_up[e].chunk(2), down[e]) for e in range(EXPERTS)], 1)
    return (each.take_along_dim(experts.long()[..., None], 1) * shares[..., None]).sum(1)


CASES = {
    "fla.gla": Case(with_state(fla.chunk_gla), with_state(naive_recurrent_gla), gla_inputs),
    "fla.kda": Case(
        with_state(fla.chunk_kda), with_state(naive_recurrent_kda), lambda t: [*gla_inputs(t), beta(t)]
    ),
    "fla.gated_delta_rule": Case(
        with_state(fla.chunk_gated_delta_rule),
        lambda q, k, v, g, b: naive_recurrent_gated_delta_rule(q, k, v, b, g, output_final_state=True),
        lambda t: [*qkv(t), log_decay(BATCH, t, HEADS), beta(t)],
    ),
    "fla.delta_rule": Case(
        lambda *inputs: fla.chunk_delta_rule(*inputs)[0],
        heads_first(lambda *inputs: delta_rule_recurrence(*inputs)[0]),
        lambda t: [*qkv(t), beta(t)],
    ),
    "fla.recurrent_gla": Case(
        with_state(fla.fused_recurrent_gla), with_state(naive_recurrent_gla), gla_inputs
    ),
    "fla.hgrn": Case(
        lambda x, g: chunk_hgrn(x, g)[0],
        lambda x, g: naive_recurrent_hgrn(x, g)[0],
        lambda t: [rows(t), log_decay(BATCH, t, WIDTH, dtype=DTYPE)],
    ),
    "fla.l2norm": Case(l2norm.l2norm, partial(functional.normalize, dim=-1), lambda t: [rows(t)]),
    "fla.layer_norm": Case(
        layernorm.layer_norm, layernorm.layer_norm_ref, lambda t: [rows(t), normal(WIDTH), normal(WIDTH)]
    ),
    "fla.rms_norm_gated": Case(
        partial(fused_norm_gate.rms_norm_gated, bias=None),
        lambda x, gate, scale: swiglu(gate, layernorm.rms_norm_ref(x, scale, None, eps=1e-6)),
        lambda t: [rows(t), rows(t), normal(WIDTH)],
    ),
    "fla.rotary": Case(rotary.rotary_embedding, rotary.rotary_embedding_ref, rotary_inputs),
    "fla.causal_conv1d": Case(
        lambda *inputs: causal_conv1d(*inputs, activation="silu")[0],
        convolved,
        lambda t: [rows(t), weight(WIDTH, 4)],
    ),
    "mamba.chunk_scan": Case(
        partial(ssd_combined.mamba_chunk_scan_combined, chunk_size=CHUNK),
        partial(ssd_combined.ssd_chunk_scan_combined_ref, chunk_size=CHUNK),
        ssd_inputs,
    ),
    "mamba.state_passing": Case(
        ssd_state_passing.state_passing, ssd_state_passing.state_passing_ref, state_passing_inputs
    ),
    "mamba.rms_norm": Case(
        partial(layer_norm.rms_norm_fn, bias=None),
        partial(layer_norm.rms_norm_ref, bias=None),
        lambda t: [rows(t), normal(WIDTH)],
    ),
    "mamba.swiglu": Case(
        k_activations.swiglu, lambda both: swiglu(*both.chunk(2, -1)), lambda t: [rows(t, 2 * WIDTH)]
    ),
    "liger.dyt": Case(
        LigerDyTFunction.apply,
        lambda x, alpha, gamma, bias: gamma * torch.tanh(alpha * x) + bias,
        lambda t: [rows(t, DYT_WIDTH), drawn_as(torch.sigmoid, 1), normal(DYT_WIDTH), normal(DYT_WIDTH)],
    ),
    "liger.mlp": Case(
        LigerMLPFunction.apply, mlp, lambda t: [rows(t), *(weight(WIDTH, WIDTH) for _ in "gud")]
    ),
    "liger.moe": Case(LigerFusedMoEFunction.apply, moe, moe_inputs),
}
