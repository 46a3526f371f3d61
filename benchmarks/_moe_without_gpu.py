"""Fills Triton's cache with what launches on a GPU would compile. It takes over its process."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
import triton
from torch.overrides import TorchFunctionMode
from triton.backends.compiler import GPUTarget

from tilepick.integrations.moe import _gemms
from tilepick.integrations.moe.engines import ENGINES, Config

Fields = Mapping[str, Any]  # of a problem

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp8": torch.float8_e4m3fn}


class _OnMeta(TorchFunctionMode):  # type: ignore[misc]
    """Weights and activations take no memory: only their shapes and alignment reach the compiler."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if function is torch.randn:
            return torch.empty(*arguments, **keywords | {"device": "meta"})
        return function(*arguments, **keywords)


class _AsIfOnGpu(TorchFunctionMode):  # type: ignore[misc]
    """vLLM loads through TMA only from a tensor that says it is on the GPU."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if function == torch.Tensor.device.__get__:
            return torch.device("cuda", 0)
        return function(*arguments, **keywords | ({"device": "meta"} if "device" in keywords else {}))


def compile_launches(engine: str, arch: str, sizes: Sequence[Fields], config: Config, afresh: bool) -> float:
    """Compiles a configuration, and returns the CPU seconds. `afresh` ignores what the cache holds."""
    only_compile_for(arch)
    triton.knobs.compilation.always_compile = afresh
    inputs = [_arguments(engine, **fields) for fields in sizes]
    started = sum(os.times()[:4])
    with _AsIfOnGpu():
        for arguments in inputs:
            _gemms.launch(ENGINES[engine], config, *arguments)
    return sum(os.times()[:4]) - started


@cache
def only_compile_for(arch: str) -> None:
    is_amd, run = arch.startswith("gfx"), triton.JITFunction.run
    target = GPUTarget("hip", arch, 64) if is_amd else GPUTarget("cuda", int(arch.removeprefix("sm_")), 32)
    driver = SimpleNamespace(
        get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target
    )
    triton.runtime.driver.set_active(driver)
    # It hashes all of Triton, once.
    triton.runtime.cache.triton_key()
    triton.JITFunction.run = lambda *given, **named: run(*given, **named | {"warmup": True})


@cache
def _arguments(engine: str, dtype: str, **sizes: int) -> tuple[Any, ...]:
    torch.set_num_threads(1)
    p = SimpleNamespace(**sizes, dtype=_DTYPES.get(dtype, dtype), device=torch.device("cpu"))
    with _OnMeta():
        return _gemms.inputs(ENGINES[engine], p)
