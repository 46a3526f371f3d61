"""On PYTHONPATH, it lets vLLM and SGLang be imported from their unpacked wheels, in the folder $ENGINES.

Their kernels, launchers, defaults and file lookups are the real source. Their compiled helpers and their
view of the platform are stood in for, and every other module of theirs is a mock.
"""

import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

VLLM, SGLANG = "vllm.model_executor.layers.fused_moe", "sglang.srt.layers.moe.moe_runner.triton_utils"
REAL = {
    f"{VLLM}.fused_moe",
    f"{VLLM}.moe_align_block_size",
    f"{VLLM}.utils",
    "vllm.triton_utils.allocation",
    "vllm.utils.math_utils",
    "vllm.utils.platform_utils",
    f"{SGLANG}.fused_moe_triton_config",
    f"{SGLANG}.moe_align_block_size",
    "sglang.kernels.numerics",
    "sglang.kernels.ops.moe.fused_moe_triton_kernels",
    "sglang.kernels.ops.quantization.fp8_utils",
}
# These choose a server's kernel. Only the tests of that choice wait for them to be imported.
if os.environ.get("ENGINE_ORACLES"):
    EXPERTS = (
        "triton_moe flashinfer_cutedsl_sm90_moe flashinfer_cutlass_moe trtllm_fp8_moe lora_experts_mixin"
    )
    REAL |= {f"{VLLM}.experts.{name}" for name in EXPERTS.split()}
    REAL |= {f"{VLLM}.{name}" for name in ("activation", "config", "modular_kernel")}
    REAL |= {f"{VLLM}.oracle.{name}" for name in ("base", "fp8", "unquantized")}
    REAL |= {f"vllm.model_executor.layers.quantization.{name}" for name in ("fp8", "utils.quant_utils")}


class Finder:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] not in ("vllm", "sglang"):
            return None
        place = Path(os.environ["ENGINES"], *name.split("."))
        if name in REAL:
            return spec_from_file_location(name, place.with_suffix(".py"))
        spec = ModuleSpec(name, self, is_package=True)
        spec.submodule_search_locations = [str(place)]
        return spec

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        from unittest.mock import MagicMock

        from engine_helpers import STAND_INS

        def missing(name):
            if name.startswith("__") or f"{module.__name__}.{name}" in STAND_INS.keys() | REAL:
                raise AttributeError(name)
            return MagicMock(name=name)

        vars(module).update(STAND_INS.get(module.__name__, {}), __getattr__=missing)


sys.meta_path.insert(0, Finder())
