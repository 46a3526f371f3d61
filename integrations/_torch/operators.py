"""The same calls as PyTorch operators, which `torch.compile` keeps in its graph without looking inside.

Whether a kernel can run is known only when the tensors exist, so each operator may still end in PyTorch's.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from tilepick.integrations._torch import fmha, gemm, masks, originals, scaled
from tilepick.integrations._torch.stats import Outcome, counted

KERNELS: dict[str, Callable[..., Outcome]] = {}


def _define(schema: str, ours: Callable[..., Outcome], theirs: Callable[..., Tensor]) -> None:
    """Define a custom operator.

    `theirs` gives its result the strides that `ours` does, so it also describes that result to tracers.
    """
    name, _, parameters = schema.partition("(")

    def run(*arguments: object) -> Tensor:
        result = counted(name, ours(*arguments))
        return theirs(*arguments) if result is None else result

    KERNELS[name] = ours
    torch.library.define(f"tilepick::{name}", f"({parameters} -> Tensor")
    torch.library.impl(f"tilepick::{name}", "default", run)
    torch.library.register_fake(f"tilepick::{name}", theirs)


def activated(x: Tensor, activation: str | None) -> Tensor:
    if activation == "swiglu":
        gate, up = x.tensor_split(2, -1)
        return functional.silu(gate) * up
    return functional.gelu(x, approximate="none" if activation == "gelu" else "tanh") if activation else x


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None = None) -> Tensor:
    return activated(originals.linear(input, weight, bias), activation).contiguous()


def _gate_up(input: Tensor, gate: Tensor, up: Tensor) -> Tensor:
    return (functional.silu(originals.linear(input, gate)) * originals.linear(input, up)).contiguous()


def _attention(
    q: Tensor, k: Tensor, v: Tensor, mask: str, scale: float | None, gqa: bool, visible: Tensor | None = None
) -> Tensor:
    if visible is not None:
        visible = visible if visible.dtype == torch.bool else masks.dense(visible, k)
        if gqa and 0 < k.shape[1] == v.shape[1] < q.shape[1]:
            # Most of PyTorch's fused kernels take a mask or grouped heads, but not both.
            k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    result = originals.attention(q, k, v, visible, is_causal=mask != "none", scale=scale, enable_gqa=gqa)
    if result.shape[:-1] != q.shape[:-1]:
        return result.contiguous()
    output = fmha.empty_output(q, v.shape[3])
    return result if result.stride() == output.stride() else output.copy_(result)


_define("matmul(Tensor input, Tensor other)", gemm.matmul, lambda a, b: originals.matmul(a, b).contiguous())
_define("linear(Tensor input, Tensor weight, Tensor? bias, str? activation=None)", gemm.linear, _linear)
_define("gate_up(Tensor input, Tensor gate, Tensor up)", gemm.swiglu, _gate_up)
_define(
    "addmm(Tensor input, Tensor mat1, Tensor mat2, Scalar beta, Scalar alpha)",
    gemm.addmm,
    lambda input, a, b, beta, alpha: originals.addmm(input, a, b, beta=beta, alpha=alpha).contiguous(),
)
_define(
    "attention(Tensor q, Tensor k, Tensor v, str mask, float? scale, bool gqa, Tensor? visible=None)",
    fmha.attention,
    _attention,
)
_define(
    "scaled_mm(Tensor a, Tensor b, Tensor scale_a, Tensor scale_b, Tensor? bias, ScalarType out_dtype)",
    scaled.scaled_mm,
    scaled.by_pytorch,
)

OPERATORS = torch.ops.tilepick
