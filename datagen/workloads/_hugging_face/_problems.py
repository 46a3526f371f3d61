"""Lists the problems that a model's layers meet, each with its calls in one step."""

from collections.abc import Iterator, Sequence
from typing import Any

from tilepick.datagen.workloads._hugging_face._config import Config
from tilepick.datagen.workloads._hugging_face._layers import Layers
from tilepick.datagen.workloads._hugging_face._quantisation import quantised_dtypes, unquantised_widths
from tilepick.datagen.workloads.workload import Fields, Workload, WorkloadSettings
from tilepick.dtypes import SCALED
from tilepick.errors import InputError

_TOKENS, _IMAGES, _CONTEXT = (1, 16, 64, 256, 1024, 4096), (1, 8, 64), (1024, 8192)
# A step with more tokens than this is a prompt, not one token each for so many sequences.
_MOST_SEQUENCES = 256
# Settings of attention that no problem describes.
_NOT_APPLIED = (
    "sliding_window",
    "attention_chunk_size",
    "local_attention",
    "attn_logit_softcapping",
    "alibi",
)

Calls = Iterator[tuple[Fields, int]]


def _add_gemms(workload: Workload, layers: Layers, config: Config, settings: WorkloadSettings) -> None:
    problems, scheme = _gemm_problems(layers, settings), config.values.get("quantization_config")
    if scheme and "dtype" not in settings.chosen:
        dtype = _fp8_dtype(scheme)
        if dtype and settings.has_kernels((dtype, *workload.op.default_variant[1:])):
            problems = _quantised(problems, config, dtype)
        else:
            workload.notes.append("quantization_config is not applied, for want of such kernels")
    _add(workload, config, problems)
    if any(projection.experts for projection in layers.projections) and not layers.experts_per_token:
        workload.notes.append("left out the experts' mean load: num_experts_per_tok is missing")


def _fp8_dtype(scheme: Any) -> str | None:
    """Return the dtype of a checkpoint whose weights and activations are all 8-bit floats."""
    dtypes = quantised_dtypes(scheme)
    return dtypes[0] if len(dtypes) == 1 and dtypes[0] in SCALED else None


def _quantised(problems: Calls, config: Config, dtype: str) -> Calls:
    """Give the layers' GEMMs a dtype. Routers and the vocabulary projection keep the checkpoint's own."""
    unquantised = unquantised_widths(config)
    for fields, calls in problems:
        yield fields if fields["n"] in unquantised else fields | {"dtype": dtype}, calls


def _add_attention(workload: Workload, layers: Layers, config: Config, settings: WorkloadSettings) -> None:
    _add(workload, config, _attention_problems(layers, config, settings))
    workload.suggested["mask"] = "bottom_right" if layers.causal else "none"
    workload.notes += _attention_notes(config, layers)


def _add(workload: Workload, config: Config, problems: Calls) -> None:
    for fields, calls in problems:
        try:
            workload.add(fields, calls)
        except InputError as error:
            raise config.error(str(error)) from None


def _gemm_problems(layers: Layers, settings: WorkloadSettings) -> Calls:
    tokens = _tokens(layers, settings)
    for (n, k, batch, _), count in layers.projections.items():
        # For an expert, this is the busiest that it can be.
        yield from (({"m": m, "n": n, "k": k, "batch": batch}, count) for m in tokens)
    for (n, k, _, experts), count in layers.projections.items():
        if experts and layers.experts_per_token:
            for routed in (m * layers.experts_per_token for m in tokens):
                yield {"m": -(-routed // experts), "n": n, "k": k, "batch": 1}, count * min(routed, experts)


def _attention_problems(layers: Layers, config: Config, settings: WorkloadSettings) -> Calls:
    longest = layers.image_tokens or config.optional("max_position_embeddings")
    context = settings.context or dict.fromkeys(min(length, longest or length) for length in _CONTEXT)
    for heads, count in layers.attention.items():
        for tokens in _tokens(layers, settings):
            steps = [(1, tokens, tokens)]
            if layers.causal and tokens <= _MOST_SEQUENCES:
                steps += [(tokens, 1, length) for length in context]
            elif not layers.causal and longest and tokens % longest == 0:
                steps = [(tokens // longest, longest, longest)]
            for step in steps:
                yield heads._asdict() | dict(zip(("batch", "seqlen_q", "seqlen_k"), step, strict=True)), count


def _tokens(layers: Layers, settings: WorkloadSettings) -> Sequence[int]:
    if settings.tokens:
        return settings.tokens
    if layers.image_tokens:
        return [images * layers.image_tokens for images in _IMAGES]
    return _TOKENS if layers.causal else _TOKENS[1:]


def _attention_notes(config: Config, layers: Layers) -> list[str]:
    notes = [] if layers.attention else ["it has no softmax attention that is understood"]
    if config.values.get("kv_lora_rank"):
        notes.append("latent attention is listed with K and V expanded, not in its absorbed form")
    unused = {"sliding_window"} if config.values.get("use_sliding_window") is False else set()
    if stated := [name for name in _NOT_APPLIED if config.values.get(name) and name not in unused]:
        notes.append(f"{' and '.join(stated)} is not applied: every layer is listed as full attention")
    return notes


ADD_PROBLEMS = {"gemm": _add_gemms, "fmha": _add_attention}
