"""The same calls as PyTorch operators, which `torch.compile` keeps in its graph without looking inside.

Whether a kernel can run is known only when the tensors exist, so each operator may still end in PyTorch's.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from tilepick.integrations._torch import fmha, gemm


def _define(schema: str, ours: Callable[..., Tensor | None], theirs: Callable[..., Tensor]) -> None:
    """`theirs` gives its result the strides that `ours` does, so it also describes that result to tracers."""

    def run(*arguments: object) -> Tensor:
        result = ours(*arguments)
        return theirs(*arguments) if result is None else result

    name, _, parameters = schema.partition("(")
    torch.library.define(f"tilepick::{name}", f"({parameters} -> Tensor")
    torch.library.impl(f"tilepick::{name}", "default", run)
    torch.library.register_fake(f"tilepick::{name}", theirs)


def _attention(q: Tensor, k: Tensor, v: Tensor, mask: str, scale: float | None, gqa: bool) -> Tensor:
    result = functional.scaled_dot_product_attention(
        q, k, v, is_causal=mask != "none", scale=scale, enable_gqa=gqa
    )
    output = fmha.empty_output(q, v.shape[3]) if result.shape[:-1] == q.shape[:-1] else None
    return result.contiguous() if output is None else output.copy_(result)


_define("matmul(Tensor input, Tensor other)", gemm.matmul, lambda a, b: torch.matmul(a, b).contiguous())
_define(
    "linear(Tensor input, Tensor weight, Tensor? bias)",
    gemm.linear,
    lambda input, weight, bias: functional.linear(input, weight, bias).contiguous(),
)
_define(
    "addmm(Tensor input, Tensor mat1, Tensor mat2, Scalar beta, Scalar alpha)",
    gemm.addmm,
    lambda input, a, b, beta, alpha: torch.addmm(input, a, b, beta=beta, alpha=alpha).contiguous(),
)
_define(
    "attention(Tensor q, Tensor k, Tensor v, str mask, float? scale, bool gqa)", fmha.attention, _attention
)

OPERATORS = torch.ops.tilepick
