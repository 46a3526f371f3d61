"""Names the fastest kernel for a problem, in microseconds, with the standard library alone.

The public surface is `__all__` here, in `tilepick.models` and in `tilepick.kernels`, and the command line.
"""

from tilepick.errors import (
    DeviceError,
    InputError,
    ModelError,
    NoKernelError,
    TilepickError,
    TilepickWarning,
)
from tilepick.installing import install
from tilepick.kernel import Kernel, Pick
from tilepick.ops.fmha.problem import Attention
from tilepick.ops.gemm.problem import Gemm
from tilepick.ops.op import Op
from tilepick.ops.torch_op import TorchOp
from tilepick.selection.select import deny, pin, reset, select, select_attention_kernel, select_kernel

__version__ = "0.1.0"
__all__ = [
    "Attention",
    "DeviceError",
    "Gemm",
    "InputError",
    "Kernel",
    "ModelError",
    "NoKernelError",
    "Op",
    "Pick",
    "TilepickError",
    "TilepickWarning",
    "TorchOp",
    "deny",
    "install",
    "pin",
    "reset",
    "select",
    "select_attention_kernel",
    "select_kernel",
]
