"""The op file of SGLang's fused MoE kernel on ROCm."""

import triton  # noqa: F401  # so that its version is stored, and its compiling is spread over the cores

from tilepick.integrations.moe.declaration import declare

OP = declare("sglang", on_rocm=True)
