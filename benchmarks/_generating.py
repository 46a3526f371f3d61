"""The process in which one contender of the `generate` suite holds its model and answers requests."""

import time
from types import SimpleNamespace
from typing import Any

import torch
import transformers

from benchmarks._llama_steps import llama, with_random_weights
from benchmarks._pytorch import place
from tilepick.home import home
from tilepick.integrations import torch as ours

_held = SimpleNamespace(model=None, cache=None, binaries=0)


def start(network: str, layers: int, shrink: int, seed: int, patched: bool) -> dict[str, Any]:
    torch.manual_seed(seed)
    model = _held.model = {"llama-3-8b": llama, "qwen2.5-0.5b": _qwen}[network](layers, shrink, place())
    facts = {"dtype": str(model.dtype), "transformers": transformers.__version__, "layers": layers}
    if not patched:
        return facts
    place().synchronize()
    began = time.perf_counter()
    report = ours.patch(model)
    seconds, _held.binaries = time.perf_counter() - began, _binaries()
    return facts | {"patch": str(report), "patch_seconds": seconds, "built_by_patch": _held.binaries}


def _qwen(layers: int, shrink: int, where: Any) -> Any:
    config = transformers.Qwen2Config(
        vocab_size=151936 // shrink,
        hidden_size=896 // shrink,
        intermediate_size=4864 // shrink,
        num_hidden_layers=layers,
        num_attention_heads=14,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    )
    return with_random_weights(config, where)


def use_cache(kind: str, length: int) -> None:
    """One static cache serves every length, as in a server, so that its step is compiled once."""
    torch.compiler.reset()
    _held.cache = (
        transformers.StaticCache(_held.model.config, max_cache_len=length) if kind == "static" else None
    )


def answer(batch: int, length: int, new_tokens: int) -> tuple[float, Any]:
    """Return a request's seconds and tokens. Each prompt but the first is up to half padding."""
    model, cache = _held.model, _held.cache
    draw = torch.Generator().manual_seed(length)
    padding = torch.arange(batch) * length // (2 * batch)
    present = (torch.arange(length) >= padding[:, None]).long()
    prompts = torch.randint(1, model.config.vocab_size, (batch, length), generator=draw) * present
    began = time.perf_counter()
    if cache is not None:
        cache.reset()
    output = model.generate(
        prompts.to(model.device),
        attention_mask=present.to(model.device),
        past_key_values=cache,
        min_new_tokens=new_tokens,
        max_new_tokens=new_tokens,
        do_sample=False,
        pad_token_id=0,
    )
    tokens = output[:, length:].tolist()
    return time.perf_counter() - began, tokens


def finish() -> dict[str, Any]:
    return {"built_during_requests": _binaries() - _held.binaries} | ours.stats()


def _binaries() -> int:
    return len([*home().glob("kernels/*")])
