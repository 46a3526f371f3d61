"""Builds ahead of time what later calls would build one at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import joblib
import torch

from tilepick.errors import InputError
from tilepick.integrations._torch.eligibility import DTYPES, has_kernels
from tilepick.integrations._torch.fmha import likely_mask, usual_mask
from tilepick.integrations._torch.gated import GatedMLP, fused_product
from tilepick.integrations._torch.layers import installed, is_conv1d
from tilepick.integrations._torch.picks import Request
from tilepick.integrations._torch.targets import target_for
from tilepick.ops.fmha.problem import Attention
from tilepick.ops.gemm.problem import Gemm
from tilepick.ops.problem import checked_size


def build_for(
    module: torch.nn.Module, tokens: Iterable[int], attention: Iterable[Attention], products: Iterable[Gemm]
) -> None:
    counts = {checked_size("a token count", count) for count in tokens}
    listed = [request for problem in attention for request in _attention_requests(problem)]
    listed += map(_product_request, products)
    layers: dict[torch.device, set[tuple[int, int, str, str, str]]] = defaultdict(set)
    for layer in module.modules():
        weight, epilogue = _product(layer)
        if weight is not None and has_kernels(weight) and weight.numel():
            (n, k), layout = weight.shape, "rcr" if weight.stride(1) == 1 else "rrr"
            layers[weight.device].add((n, k, DTYPES[weight.dtype], layout, epilogue))
    if not layers:
        raise InputError(
            "the module has no linear layer that tilepick has kernels for; "
            "first move it to a GPU in float16 or bfloat16, or to the CPU in float32"
        )
    for device, distinct in layers.items():
        if target := target_for(device):
            target.prepare([*_linear_requests(distinct, counts), *listed], joblib.cpu_count())


def _product(layer: torch.nn.Module) -> tuple[torch.Tensor | None, str]:
    """Return the weight as `linear` would take it, and the epilogue."""
    if isinstance(installed(layer), GatedMLP):
        return fused_product(layer)
    epilogue = "none" if getattr(layer, "bias", None) is None else "bias"
    if is_conv1d(layer):
        return layer.weight.T, epilogue
    return layer.weight if isinstance(layer, torch.nn.Linear) else None, epilogue


def _linear_requests(layers: set[tuple[int, int, str, str, str]], counts: set[int]) -> Iterator[Request]:
    for n, k, dtype, layout, epilogue in layers:
        yield from (("gemm", (m, n, k, 1), (dtype, layout, epilogue), ()) for m in counts)


def _product_request(p: Gemm) -> Request:
    if not isinstance(p, Gemm):
        raise InputError(f"products takes problems such as tilepick.Gemm(16, 4096, 4096), not {p!r}")
    return "gemm", p.sizes, p.variant, ()


def _attention_requests(p: Attention) -> list[Request]:
    """Return a problem's requests without and with key ranges."""
    if not isinstance(p, Attention):
        raise InputError(
            f"attention takes problems such as tilepick.Attention(1, 32, 1, 4096, 128), not {p!r}"
        )
    plain = usual_mask(p.mask, p.seqlen_q, p.seqlen_k)
    ranged = likely_mask(p.seqlen_q, p.seqlen_k)
    return [
        ("fmha", p.sizes, (p.dtype, mask, p.layout), (has_ranges,))
        for mask, has_ranges in ((plain, False), (ranged, True))
    ]
