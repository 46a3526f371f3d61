"""Reads one rank's routed experts from a model's config.json."""

from pathlib import Path
from typing import NamedTuple

from tilepick.datagen.workloads._hugging_face import recognises
from tilepick.datagen.workloads._hugging_face._built_in import with_defaults
from tilepick.datagen.workloads._hugging_face._config import Config, load_config
from tilepick.dtypes import DTYPE_SPELLINGS, SCALE_BLOCK
from tilepick.errors import InputError

_ACTIVATIONS = ("mlp_hidden_act", "hidden_act")


class ExpertLayer(NamedTuple):
    experts: int
    top_k: int
    hidden: int
    width: int  # this rank's share
    projections: int  # into an expert: 2 with a gate, 1 without
    dtype: str
    shared: int = 0  # further experts that every token visits

    def with_shared_fused(self) -> "ExpertLayer":
        """Return the layer as an engine runs it that counts the shared experts among the routed ones."""
        return self._replace(experts=self.experts + self.shared, top_k=self.top_k + self.shared, shared=0)


def read_config(path: Path, tp: int) -> Config:
    """Read a model's config.json, or that of a folder."""
    path = path / "config.json" if path.is_dir() else path
    if not recognises(path):
        raise InputError(f"{path} is not a model's config.json; give that file, or its folder")
    return with_defaults(load_config(path, tp, []))


def expert_layer(config: Config, dtype: str | None = None) -> ExpertLayer:
    """Return one rank's routed experts. The dtype defaults to the checkpoint's."""
    if not (experts := config.experts()):
        raise config.error("it states no routed experts; give the config.json of a mixture of experts")
    if (top_k := config.size("num_experts_per_tok")) > experts:
        raise config.error(f"num_experts_per_tok is {top_k}, of {experts} experts; correct it")
    width = config.optional("moe_intermediate_size") or config.size("intermediate_size")
    # A shared expert of another width cannot be fused.
    shared = config.optional("n_shared_experts") or int(
        config.optional("shared_expert_intermediate_size") == width
    )
    return ExpertLayer(
        experts,
        top_k,
        hidden=config.optional("moe_latent_size") or config.size("hidden_size"),
        width=config.share("an expert's width", width),
        projections=1 if any(config.values.get(name) == "relu2" for name in _ACTIVATIONS) else 2,
        dtype=dtype or _dtype(config),
        shared=shared,
    )


def _dtype(config: Config) -> str:
    if not (scheme := config.values.get("quantization_config")):
        stated = config.values.get("dtype") or config.values.get("torch_dtype")
        return "fp16" if DTYPE_SPELLINGS.get(str(stated)) == "fp16" else "bf16"
    is_fp8 = isinstance(scheme, dict) and scheme.get("quant_method") == "fp8"
    # Such a checkpoint may keep its experts in four bits.
    if is_fp8 and config.values.get("expert_dtype") in (None, "fp8"):
        if (block := scheme.get("weight_block_size")) is None:
            return "fp8"
        if block == [SCALE_BLOCK, SCALE_BLOCK]:
            return "fp8_block"
    raise config.error(
        "its experts are quantised, and not as fp8 with a scale for each tensor or 128 × 128 block; "
        "give --dtype if they are served in bf16, fp16, fp8 or fp8_block"
    )
