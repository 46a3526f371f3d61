"""A gated MLP's gate and up projections as one product. SiLU is its epilogue, and GELU one more kernel."""

import operator
from functools import cache
from types import MethodType
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.compiler import is_compiling

from tilepick.integrations._torch import gemm, layers
from tilepick.integrations._torch.eligibility import DTYPES, objection, observer
from tilepick.integrations._torch.functions import served
from tilepick.integrations._torch.never_lose import always, is_compared
from tilepick.integrations._torch.stats import Outcome, counted
from tilepick.integrations._torch.targets import Target, target_for
from tilepick.integrations._torch.weights import Mover
from tilepick.kernels.harness.auxiliary import Auxiliary
from tilepick.kernels.ops.gemm.triton import gating_launcher

_SILU = ("SiLU", "SiLUActivation")
_ACTIVATIONS = (*_SILU, "GELUTanh")
_GATED = ("down_proj", (operator.mul, ("act_fn", ("gate_proj", "x")), ("up_proj", "x")))


class GatedMLP(layers.Forward):
    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            hidden = _hidden(self.layer(), x)
            if hidden is not None:
                return self.down_proj(hidden)
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


def has_gate_and_up(module: nn.Module) -> bool:
    return "gate_proj" in module._modules and "up_proj" in module._modules


def convert(mlp: nn.Module, mover: Mover) -> str | None:
    """Fuse a module's gate and up projections, or return why they stay apart."""
    gate, up = mlp.gate_proj, mlp.up_proj
    layers.restore(mlp)
    if not (_is_bare(gate) and _is_bare(up)) or gate.weight.shape != up.weight.shape:
        return "its projections have a bias, a hook or another class"
    if objection(gate.weight.data, up.weight.data):
        return "its weights' dtype, device or class"
    if type(getattr(mlp, "act_fn", None)).__name__ not in _ACTIVATIONS:
        return "its activation is neither SiLU nor tanh GELU"
    if layers.has_foreign_forward(mlp) or _formula(mlp) != _GATED:
        return "it is not down_proj(act_fn(gate_proj(x)) * up_proj(x))"
    if why := mover.join(gate, up):
        return why
    GatedMLP(mlp).install()
    return None


def auxiliaries(model: nn.Module, device: torch.device, target: Target) -> list[Auxiliary]:
    """Return a launch of each auxiliary kernel that a model's converted MLPs need on a device."""
    mlps = [module for module in model.modules() if isinstance(layers.installed(module), GatedMLP)]
    weights = [mlp.gate_proj.weight for mlp in mlps if not _is_silu(mlp)]
    dtypes = {weight.dtype for weight in weights if weight.device == device and _has_gating_kernel(target)}
    return [gating_launcher.launch(DTYPES[dtype], 0, 0, 1, 1) for dtype in dtypes]


def fused_product(mlp: nn.Module) -> tuple[Tensor | None, str]:
    """Return the weight and the epilogue of a converted MLP's first product."""
    return gemm.joined(mlp.gate_proj.weight, mlp.up_proj.weight), "swiglu" if _is_silu(mlp) else "none"


def _is_silu(mlp: nn.Module) -> bool:
    return type(mlp.act_fn).__name__ in _SILU


def _hidden(mlp: nn.Module, x: Tensor) -> Tensor | None:
    """Return a gated MLP's hidden state, or None if the projections are left to run one by one."""
    gate, up, act = mlp.gate_proj, mlp.up_proj, mlp.act_fn
    if not (type(act).__name__ in _ACTIVATIONS and _is_bare(gate) and _is_bare(up)) or _is_hooked(act):
        return served("gate_up", "a layer has been hooked or replaced")
    why = objection(x, gate.weight, up.weight)
    if _is_silu(mlp):
        return served("gate_up", why, x, gate.weight, up.weight)
    # A compiler fuses the activation with the multiplication by itself.
    return None if is_compiling() else counted("gate_up", why or observer() or _geglu(mlp, x))


def _geglu(mlp: nn.Module, x: Tensor) -> Outcome:
    if (weight := fused_product(mlp)[0]) is None:
        return gemm.MOVED
    if isinstance(both := gemm.linear(x, weight, None), str):
        return both
    n, target = len(weight) // 2, target_for(x.device)
    if target and _has_gating_kernel(target) and n % gating_launcher.ALIGNMENT == 0:
        hidden = both.new_empty(*both.shape[:-1], n)
        launch = gating_launcher.launch(
            DTYPES[x.dtype], both.data_ptr(), hidden.data_ptr(), hidden.numel(), n
        )
        if target.run_auxiliary(launch):
            return hidden
    return mlp.act_fn(both[..., :n]) * both[..., n:]


@cache
def _has_gating_kernel(target: Target) -> bool:
    return target.on_gpu and (is_compared(target.device) or always())


def _is_bare(layer: nn.Module) -> bool:
    """Say whether calling a layer does nothing but tilepick's product."""
    # Under torch.compile, PyTorch 2.11 gives `getattr` its default in place of `__self__`.
    ours = isinstance(layer.forward, MethodType) and isinstance(layer.forward.__self__, layers.Forward)
    return ours and type(layer) is nn.Linear and layer.bias is None and not _is_hooked(layer)


def _is_hooked(layer: nn.Module) -> bool:
    everywhere = nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks
    return bool(layer._forward_hooks or layer._forward_pre_hooks or everywhere)


class _ChildrenAsLeaves(fx.Tracer):  # type: ignore[misc]
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return True


def _formula(mlp: nn.Module) -> object:
    """Return what the class's `forward` computes, as nested tuples.

    Modules of this shape differ in small ways.
    """

    def nested(node: Any) -> object:
        if not isinstance(node, fx.Node):
            return node
        return (
            node.target if node.op == "placeholder" else (node.target, *map(nested, node.args), *node.kwargs)
        )

    try:
        nodes = list(_ChildrenAsLeaves().trace(mlp).nodes)
    except Exception:  # a forward that cannot be traced may raise anything
        return None
    # The input, five operations and the output. Any other node could have an effect.
    return nested(nodes[-1].args[0]) if len(nodes) == 7 else None
