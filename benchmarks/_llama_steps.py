"""transformers' Llama 3 8B with random weights, and one step of it on a static cache."""

from functools import cache, partial
from typing import Any

import torch
import transformers
from transformers.masking_utils import create_causal_mask

from benchmarks._pytorch import Place


def llama(layers: int, shrink: int, where: Place) -> Any:
    """`shrink` divides the widths and the vocabulary."""
    config = transformers.LlamaConfig(
        vocab_size=128256 // shrink,
        hidden_size=4096 // shrink,
        intermediate_size=14336 // shrink,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
        rms_norm_eps=1e-5,
        rope_parameters={"rope_type": "default", "rope_theta": 500_000.0},
    )
    return with_random_weights(config, where)


def with_random_weights(config: Any, where: Place) -> Any:
    dtype = torch.bfloat16 if where.on_gpu else where.dtype
    with torch.device(where.device):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


class Step:
    """New tokens that fill the cache to its end, so that PyTorch spends nothing on empty places."""

    def __init__(self, model: Any, batch: int, tokens: int, past: int) -> None:
        config = model.config
        self._model, self._past = model, past
        self._tokens = torch.randint(config.vocab_size, (batch, tokens), device=model.device)
        self._cache = transformers.StaticCache(config, max_cache_len=past + tokens)
        self._cache.early_initialization(
            batch, config.num_key_value_heads, config.head_dim, model.dtype, model.device
        )
        for layer in self._cache.layers:
            layer.keys.normal_()
            layer.values.normal_()
        self.rewind()

    def rewind(self) -> None:
        lengths = [layer.cumulative_length for layer in self._cache.layers]
        torch._foreach_zero_(lengths)
        torch._foreach_add_(lengths, self._past)

    def eager(self, mask: Any = None) -> Any:
        return self._model(self._tokens, mask, past_key_values=self._cache, logits_to_keep=1).logits

    def as_captured(self) -> Any:
        """Under a capture transformers always makes a mask. This makes it outside one too, for a warm-up."""
        like = self._tokens.new_empty((*self._tokens.shape, 0))
        return self.eager(
            create_causal_mask(self._model.config, like, None, self._cache, allow_is_causal_skip=False)
        )


def compile_layers(model: Any, compiled: bool) -> None:
    """The layers share one graph, which compiles in seconds where the whole model takes minutes."""
    for index, layer in enumerate(model.model.layers):
        vars(layer).pop("forward", None)
        # A graph is specialised on this number, so each layer is handed its own part of the cache instead.
        layer.self_attn.layer_idx = 0 if compiled else index
        if compiled:
            layer.forward = partial(_compiled_layer, layer, index)


def _compiled_layer(layer: Any, index: int, *arguments: Any, past_key_values: Any, **options: Any) -> Any:
    own = past_key_values.layers[index]
    return _compiled(type(layer).forward)(layer, *arguments, past_key_values=own, **options)


@cache
def _compiled(forward: Any) -> Any:
    return torch.compile(forward, fullgraph=True, dynamic=False)
