"""One layer's operands, its right answer, and how tilepick and each peer compute it."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import torch
from torch.nn import functional

from benchmarks import _cublaslt
from tilepick.devices.discovery import local_device
from tilepick.dtypes import ITEM_BYTES, SCALE_BLOCK, SCALED
from tilepick.formula import cdiv
from tilepick.integrations import torch as tp
from tilepick.kernels.ops.gemm.torch import size_steps
from tilepick.ops.gemm.problem import Gemm

# From a weight to the layer's output.
Launch = Callable[[Any], Any]

_VALUES, _ALGORITHMS, _CACHES = 1 << 29, 8, 3
# Keeps a gate near 1, where SiLU bends.
_BF16_DEVIATION = 0.125
# Inductor then times its own launch settings, and takes none that was timed beside other processes.
_INDUCTOR = {"autotune_local_cache": False, "compile_threads": 1}


def random_values(dtype: str, count: int = _VALUES) -> Any:
    values = torch.randn(count, device="cuda", dtype=torch.bfloat16)
    return values.to(torch.float8_e4m3fn) if dtype in SCALED else values.mul_(_BF16_DEVIATION)


class Layer:
    """`weights` has one for each launch. They take turns at enough copies that none stays in the L2."""

    def __init__(self, p: Gemm, values: Any, launches: int, per_tensor: bool = False) -> None:
        size = p.n * p.k
        copies = min(cdiv(_CACHES * local_device().cache_bytes, size * ITEM_BYTES[p.dtype]), launches)
        distinct = [weight.detach() for weight in values[: copies * size].view(copies, p.n, p.k)]
        self.p, self.x = p, values[-p.m * p.k :].view(p.m, p.k).clone()
        self.weights = [distinct[launch % copies] for launch in range(launches)]
        self.scales = _scales(p, per_tensor, values.device) if p.dtype in SCALED else []

    def expected(self) -> Any:
        """In fp32, with the first weight."""
        x, weight = self.x.float(), self.weights[0].float().T
        if self.scales:
            scale_x, scale_weight = self.scales
            if self.p.dtype == "fp8_block":
                scale_x = scale_x.repeat_interleave(SCALE_BLOCK, 1)
                scale_weight = scale_weight.repeat_interleave(SCALE_BLOCK, 0).repeat_interleave(
                    SCALE_BLOCK, 1
                )
            x, weight = x * scale_x, weight * scale_weight
        return _gated(x @ weight) if self.p.epilogue == "swiglu" else x @ weight

    def ours(self, weight: Any) -> Any:
        if self.scales:
            return tp.scaled_mm(self.x, weight.T, *self.scales)
        if self.p.epilogue == "swiglu":
            return tp.linear(self.x, weight, activation="swiglu")
        return tp.linear(self.x, weight)


def _scales(p: Gemm, per_tensor: bool, device: Any) -> list[Any]:
    """Blocks lie as PyTorch and DeepGEMM want them, so that neither has to transpose them first."""

    def drawn(*shape: int) -> Any:
        return torch.rand(shape, device=device) + 0.5

    if p.dtype == "fp8_block":
        depth = p.k // SCALE_BLOCK
        return [drawn(depth, p.m).T, drawn(p.n // SCALE_BLOCK, depth).T]
    return [drawn(), drawn()] if per_tensor else [drawn(p.m, 1), drawn(1, p.n)]


def _gated(both: Any) -> Any:
    gate, up = both.chunk(2, -1)
    return functional.silu(gate) * up


def _gate_up(x: Any, weight: Any) -> Any:
    return _gated(functional.linear(x, weight))


@cache
def _compiled_gate_up() -> Any:
    return torch.compile(_gate_up, fullgraph=True, dynamic=False, options=_INDUCTOR)


def _torch_compile(layer: Layer) -> list[Launch]:
    """As engines compile a model: in the default mode, for the weight's sizes and any number of tokens."""
    if layer.p.m > 1:
        torch._dynamo.mark_dynamic(layer.x, 0)
    launch = partial(_compiled_gate_up(), layer.x)
    with torch._dynamo.config.patch(recompile_limit=64):
        launch(layer.weights[0])
    return [launch]


def _scaled_mm(layer: Layer) -> list[Launch]:
    if layer.p.k % size_steps(layer.p.dtype)["k"]:
        return []
    return [lambda weight: torch._scaled_mm(layer.x, weight.T, *layer.scales, out_dtype=torch.bfloat16)]


def _deep_gemm(layer: Layer) -> list[Launch]:
    import deep_gemm

    scale_x, scale_weight = layer.scales
    output = layer.x.new_empty(layer.p.m, layer.p.n, dtype=torch.bfloat16)

    def launch(weight: Any) -> Any:
        deep_gemm.fp8_gemm_nt((layer.x, scale_x), (weight, scale_weight.T), output)
        return output

    return [launch]


# Each gives its ways of computing a layer; none if it does not take such sizes.
PEERS: dict[str, Callable[[Layer], list[Launch]]] = {
    "F.linear": lambda layer: [partial(functional.linear, layer.x)],
    "cuBLASLt": lambda layer: _cublaslt.algorithms(layer.x, layer.p.n, _ALGORITHMS),
    "eager": lambda layer: [partial(_gate_up, layer.x)],
    "torch.compile": _torch_compile,
    "torch._scaled_mm": _scaled_mm,
    "DeepGEMM": _deep_gemm,
}


def fill_cache(peer: str, problems: list[Gemm]) -> None:
    """For another process: has a peer compile what it needs into its cache on disk."""
    warnings.simplefilter("ignore")
    values = random_values(problems[0].dtype, max(max(p.m, p.n) * p.k for p in problems))
    # The race meets any failure again, and reports it.
    with suppress(Exception), torch.no_grad():
        for p in problems:
            for launch in PEERS[peer](layer := Layer(p, values, 1)):
                launch(layer.weights[0])
        torch.cuda.synchronize()
