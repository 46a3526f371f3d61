"""Where each engine keeps its kernel and its tuned files. Nothing here imports an engine."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tilepick.errors import InputError, unknown
from tilepick.home import write_atomically
from tilepick.ops.lookup import open_op
from tilepick.ops.op import Op

Config = dict[str, Any]

# Those of the engines' own tuners.
TOKEN_COUNTS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)


@dataclass(frozen=True)
class Engine:
    name: str  # of its package
    title: str
    kernel_file: str  # within the package
    variable: str  # names the folder in which it looks for tuned files

    @property
    def op_name(self) -> str:
        return f"{self.name}_moe"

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

    def op(self) -> Op:
        self.kernel_source()
        return open_op(str(Path(__file__).with_name(f"{self.name}_op.py")))

    def adapter(self) -> Any:
        """Imports the engine, which takes seconds and may open the GPU."""
        return import_module(f"{__package__}._{self.name}")

    def file_name(self, layer: Any, card: str) -> str:
        """The engine's name for the file, for when it has no such card to ask."""
        card, block = card.replace(" ", "_"), "[128, 128]"
        if self.name == "vllm":
            card, block = "NVIDIA_H200" if "H200" in card.split("_") else card.replace("/", "_"), "[128,128]"
        suffix = {"fp8": ",dtype=fp8_w8a8", "fp8_block": f",dtype=fp8_w8a8,block_shape={block}"}
        return f"E={layer.experts},N={layer.width},device_name={card}{suffix.get(layer.dtype, '')}.json"

    def write(self, folder: Path, name: str, toolchain: str, entries: Mapping[int, Config]) -> Path:
        """Writes a tuned file. For SGLang, the Triton version in the timings' `toolchain` names a folder."""
        if self.name == "sglang":
            if not (version := re.search(r"triton (\d+(?:\.\d+)*)", toolchain)):
                raise InputError("these timings name no version of Triton; measure with `tilepick moe`")
            folder = folder / "configs" / f"triton_{version[1].replace('.', '_')}"
        text = json.dumps({str(tokens): entries[tokens] for tokens in sorted(entries)}, indent=4)
        write_atomically(folder / name, f"{text}\n".encode())
        return folder / name


ENGINES = {
    "vllm": Engine(
        "vllm", "vLLM", "model_executor/layers/fused_moe/fused_moe.py", "VLLM_TUNED_CONFIG_FOLDER"
    ),
    "sglang": Engine(
        "sglang", "SGLang", "kernels/ops/moe/fused_moe_triton_kernels.py", "SGLANG_MOE_CONFIG_DIR"
    ),
}


def find_engine(name: str | None) -> Engine:
    """Returns the named engine, or without a name the one that is installed."""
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
