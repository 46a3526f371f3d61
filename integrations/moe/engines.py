"""Where each engine keeps its kernel and its tuned files. Nothing here imports an engine."""

import math
import re
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tilepick.devices.discovery import host_gpu
from tilepick.dtypes import SCALE_BLOCK
from tilepick.errors import InputError, unknown
from tilepick.ops.lookup import open_op
from tilepick.ops.op import Op

Config = dict[str, Any]
# The rows and columns of a weight that share one scale.
Block = list[int]

# Those of the engines' own tuners.
TOKEN_COUNTS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
# An fp8 matrix instruction takes this much of k at once.
_FINEST_BLOCK = 32


@dataclass(frozen=True)
class Engine:
    name: str  # of its package
    title: str
    kernel_file: str  # within the package
    variable: str  # names the folder in which it looks for tuned files
    own_files: str  # the folder within the package that it looks in otherwise
    triton_flag: str  # makes its server run the Triton kernel
    on_rocm: bool = False

    @property
    def op_name(self) -> str:
        return f"{self.name}_moe{'_rocm' * self.on_rocm}"

    @property
    def is_installed(self) -> bool:
        return find_spec(self.name) is not None

    def kernel_source(self) -> Path:
        if not (spec := find_spec(self.name)):
            raise InputError(f"{self.title} is not installed; run this in the environment that serves it")
        places = (Path(folder, self.kernel_file) for folder in spec.submodule_search_locations or ())
        if not (source := next((place for place in places if place.is_file()), None)):
            raise InputError(f"this {self.title} has no {self.kernel_file}; see docs/engines.md for versions")
        return source

    def own_folder(self) -> Path:
        return self.kernel_source().parents[self.kernel_file.count("/")] / self.own_files

    def op(self) -> Op:
        self.kernel_source()
        return open_op(str(Path(__file__).with_name(f"{self.name}{'_rocm' * self.on_rocm}_op.py")))

    def adapter(self) -> Any:
        """Imports the engine, which takes seconds and may open the GPU."""
        return import_module(f"{__package__}._{self.name}")

    def scale_blocks(self, hidden: int, width: int) -> tuple[Block, Block]:
        """Return the blocks of a block-fp8 layer's first and second GEMM. The first names its file.

        Where a rank's width cuts through the blocks of the scales, both engines repeat them on finer ones.
        """
        if width % SCALE_BLOCK == 0:
            return [SCALE_BLOCK, SCALE_BLOCK], [SCALE_BLOCK, SCALE_BLOCK]
        finer = math.gcd(SCALE_BLOCK, width, hidden if self.name == "vllm" else 0)
        if finer < _FINEST_BLOCK:
            raise InputError(
                f"{self.title} cannot split block-fp8 scales for a rank's width of {width}, which is not a "
                f"multiple of {_FINEST_BLOCK}; give a smaller --tp"
            )
        if self.name == "vllm":
            return [finer, finer], [finer, finer]
        return [finer, SCALE_BLOCK], [SCALE_BLOCK, finer]

    def quantisation(self, layer: Any) -> tuple[str | None, Block | None]:
        """Spell a layer's or a problem's dtype and block as the engine's lookup takes them."""
        block = self.scale_blocks(layer.hidden, layer.width)[0] if layer.dtype == "fp8_block" else None
        return "fp8_w8a8" if layer.dtype.startswith("fp8") else None, block

    def file_name(self, layer: Any, card: str) -> str:
        """Return the engine's name for the file, for when it has no such card to ask."""
        card, (dtype, block) = card.replace(" ", "_"), self.quantisation(layer)
        suffix = (f",dtype={dtype}" if dtype else "") + (f",block_shape={block}" if block else "")
        if self.name == "vllm":
            card = "NVIDIA_H200" if "H200" in card.split("_") else card.replace("/", "_")
            card, suffix = re.sub(r"(MI3(00|25)X)_(VF|OAM)$", r"\1", card), suffix.replace(" ", "")
        return f"E={layer.experts},N={layer.width},device_name={card}{suffix}.json"


ENGINES = {
    "vllm": Engine(
        "vllm",
        "vLLM",
        kernel_file="model_executor/layers/fused_moe/fused_moe.py",
        variable="VLLM_TUNED_CONFIG_FOLDER",
        own_files="model_executor/layers/fused_moe/configs",
        triton_flag="--moe-backend triton",
    ),
    "sglang": Engine(
        "sglang",
        "SGLang",
        kernel_file="kernels/ops/moe/fused_moe_triton_kernels.py",
        variable="SGLANG_MOE_CONFIG_DIR",
        own_files="srt/layers/moe/moe_runner/triton_utils",
        triton_flag="--moe-runner-backend triton",
    ),
}


def find_engine(name: str | None) -> Engine:
    """Return the named engine, or without a name the one that is installed, for this host's GPU."""
    gpu = host_gpu()
    return replace(_named_or_installed(name), on_rocm=gpu is not None and gpu.vendor == "amd")


def _named_or_installed(name: str | None) -> Engine:
    if name is not None:
        if name.lower() not in ENGINES:
            raise unknown("engine", name, ENGINES)
        return ENGINES[name.lower()]
    installed = [engine for engine in ENGINES.values() if engine.is_installed]
    if not installed:
        raise InputError("neither vLLM nor SGLang is installed; run this in the environment that serves")
    if len(installed) > 1:
        raise InputError("vLLM and SGLang are both installed; give --engine vllm or --engine sglang")
    return installed[0]
