"""Small modules to switch over."""

import copy

import torch
from torch import nn

from support.torch_cases import launches
from tilepick.integrations import torch as ours


class GELUTanh(nn.Module):
    def forward(self, x):
        return nn.functional.gelu(x, approximate="tanh")


class MLP(nn.Module):
    def __init__(self, activation=None, inner=48):
        super().__init__()
        self.gate_proj, self.up_proj = (nn.Linear(32, inner, bias=False) for _ in range(2))
        self.down_proj, self.act_fn = nn.Linear(inner, 32, bias=False), activation or nn.SiLU()

    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


def gated_mlp(activation, device="cpu", dtype=torch.half):
    """The hidden values are compared, since the down projection would blur a wrong activation."""
    torch.manual_seed(0)
    mlp, hidden = MLP(activation, 1032).to(device, dtype), []
    mlp.down_proj.register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0]))
    x = 3 * torch.randn(2, 3, 32, device=device, dtype=dtype)
    with torch.no_grad():
        exact = copy.deepcopy(mlp).double()
        expected = exact.act_fn(exact.gate_proj(x.double())) * exact.up_proj(x.double())
        mlp(x)
        ours.patch(mlp)
        with launches() as seen:
            mlp(x)
    assert len(seen) == (2 if isinstance(activation, nn.SiLU) else 3)
    step = torch.finfo(dtype).eps
    # SwiGLU rounds once, where PyTorch and the GELU kernel take rounded projections.
    expected = expected.to(dtype) if isinstance(activation, nn.SiLU) else hidden[0]
    torch.testing.assert_close(hidden[1], expected, rtol=4 * step, atol=step)
