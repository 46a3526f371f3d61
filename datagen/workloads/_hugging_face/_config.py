"""Reads a language model's sizes from its config, and shares them among tensor-parallel ranks."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilepick.datagen.readers._text import read_head
from tilepick.errors import InputError
from tilepick.ops.problem import LARGEST_SIZE

ENCODER_DECODER = "it is an encoder-decoder model; record a trace of it instead"
_LARGEST_FILE = 1 << 24
_USUAL_LAYERS, _MOST_LAYERS, _MOST_EXPERTS = 32, 1000, 10_000
_NESTS = ("text_config", "llm_config", "language_config")
_OTHER_NAMES = {
    "hidden_size": ("n_embd", "n_embed", "d_model"),
    "num_attention_heads": ("n_head", "n_heads"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size"),
    "num_experts": ("num_local_experts", "n_routed_experts", "moe_num_experts"),
    "num_experts_per_tok": (
        "experts_per_token",
        "moe_k",
        "moe_topk",
        "top_k_experts",
        "num_experts_per_token",
    ),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "n_shared_experts": ("num_shared_experts", "moe_num_shared_experts"),
    "max_position_embeddings": ("n_positions",),
}


SIZES = (*_OTHER_NAMES, "num_key_value_heads", "head_dim", "moe_intermediate_size", "vocab_size")


def spellings(name: str) -> tuple[str, ...]:
    """Return the keys under which configs state a size."""
    return name, *_OTHER_NAMES.get(name, ())


@dataclass
class Config:
    path: Path
    values: dict[str, Any]  # the language model's
    whole: dict[str, Any]
    tp: int

    @property
    def model_type(self) -> str:
        return re.sub(
            "_text(_model)?$", "", str(self.values.get("model_type") or self.whole.get("model_type", ""))
        )

    @property
    def towers(self) -> list[str]:
        """List the keys that describe a multimodal model's other parts."""
        # Qwen's Omni models have theirs beside the language model, a level down.
        thinker = self.whole.get("thinker_config")
        parts = self.whole | (thinker if isinstance(thinker, dict) else {})
        return [key for key in ("vision_config", "audio_config", "talker_config") if parts.get(key)]

    def error(self, message: str) -> InputError:
        return InputError(f"{self.path}: {message}")

    def states(self, name: str) -> bool:
        """Tell whether the config has a size, even as null, which differs from leaving it to its default."""
        return any(key in self.values for key in spellings(name))

    def listed(self, name: str) -> list[Any]:
        return value if isinstance(value := self.values.get(name), list) else []

    def optional(self, name: str) -> int:
        """Return a size, or 0 where the config has none."""
        for key in spellings(name):
            if (value := self.values.get(key)) is not None:
                if type(value) not in (int, float) or not 0 <= value <= LARGEST_SIZE or value % 1:
                    raise self.error(f"{key} is {json.dumps(value)[:40]}; it must be a whole number")
                return int(value)
        return 0

    def size(self, name: str) -> int:
        if not (value := self.optional(name)):
            raise self.error(f"{name} is missing or 0; give a transformer's config.json that states it")
        return value

    def share(self, name: str, total: int) -> int:
        """Return one rank's part of `total`."""
        if total % self.tp:
            raise self.error(f"--tp {self.tp} does not divide {name} ({total}); choose a degree that does")
        return total // self.tp

    def share_or_copy(self, kv_heads: int) -> int:
        """Return one rank's K/V heads. With more ranks than heads, each rank keeps a copy of one."""
        return 1 if self.tp % kv_heads == 0 else self.share("num_key_value_heads", kv_heads)

    def layer_count(self) -> int:
        return self.optional("num_hidden_layers") or len(self.listed("layer_types")) or _USUAL_LAYERS

    def experts(self) -> int:
        """Return the number of routed experts, which is 0 for a dense model."""
        if self.values.get("enable_moe_block") is False:
            return 0
        return count if (count := self.optional("num_experts")) > 1 else 0


def load_config(path: Path, tp: int, notes: list[str]) -> Config:
    values = _parsed(path)
    if nest := next((key for key in _NESTS if isinstance(values.get(key), dict)), None):
        shared: tuple[str, ...] = ("torch_dtype", "dtype", "quantization_config", "vocab_size")
        # A language model's sizes may stand at the top beside a nest that only names its type.
        flat = (
            not any(key in values[nest] for key in spellings("hidden_size"))
            and "num_attention_heads" in values
        )
        shared += tuple(key for key in values if flat and key not in (nest, "model_type", "architectures"))
        text = values[nest] | {
            key: values[key] for key in shared if values.get(key) and not values[nest].get(key)
        }
    else:
        text = values
    if text.get("is_encoder_decoder"):
        raise InputError(f"{path}: {ENCODER_DECODER}")
    config = Config(path, text, values, tp)
    if config.towers:
        notes.append(f"left out {' and '.join(config.towers)}: only the language model is read")
    if config.layer_count() > _MOST_LAYERS or (
        not config.listed("num_experts") and config.experts() > _MOST_EXPERTS
    ):
        raise config.error(f"it has over {_MOST_LAYERS} layers or {_MOST_EXPERTS} experts; check those sizes")
    return config


def without_remarks(text: str) -> str:
    """Empty the comment lines and code fences of a pasted config. Its other lines keep their numbers."""
    return re.sub(r"(?m)^[ \t]*(?://|#|```).*", "", text)


def _untagged(mapping: dict[str, Any]) -> Any:
    """Restore a float that JSON lacks, which transformers 5 saves as {"__float__": "Infinity"}."""
    tag = mapping.get("__float__")
    return float(tag) if len(mapping) == 1 and tag in ("Infinity", "-Infinity", "NaN") else mapping


def _parsed(path: Path) -> dict[str, Any]:
    text = read_head(path, _LARGEST_FILE)
    if len(text) == _LARGEST_FILE:
        raise InputError(f"{path} is too large to be a model's config.json")
    try:
        values = json.loads(without_remarks(text), object_hook=_untagged)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}); correct it") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} is nested too deeply or has too long a number for a config.json") from None
    return values if isinstance(values, dict) else {}
