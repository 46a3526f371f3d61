"""Derives a model's layers from its config alone, fused and split among ranks as vLLM does it."""

from collections import Counter
from dataclasses import replace
from functools import reduce
from operator import or_

from tilepick.datagen.workloads._hugging_face._config import Config
from tilepick.datagen.workloads._hugging_face._known_types import FOURFOLD, KNOWN_TYPES, KnownType
from tilepick.datagen.workloads._hugging_face._layers import Heads, Layers, Projection

# Settings that give away layers of a kind that is not read here.
_OTHER_LAYERS = (
    "mamba",
    "ssm_",
    "linear_",
    "index_",
    "compress_",
    "cross_attention_layers",
    "attn_output_gate",
    "hidden_size_per_layer_input",
    "num_kv_shared_layers",
    "per_layer_config",
)
_ACTIVATIONS = ("hidden_act", "hidden_activation", "activation_function", "mlp_hidden_act")
# Models have these both with a gate and without. Any other activation is taken to have one.
_MAYBE_UNGATED = ("gelu", "relu")
_REMEDY = "a transformers that knows it would give its shapes"


def with_defaults(config: Config) -> Config:
    defaults = known.defaults if (known := KNOWN_TYPES.get(config.model_type)) else {}
    omitted = {name: value for name, value in defaults.items() if not config.states(name)}
    return replace(config, values=config.values | omitted)


def built_in_layers(config: Config) -> Layers:
    known = KNOWN_TYPES.get(config.model_type)
    hidden, layers = config.size("hidden_size"), Layers(causal=not known or known.causal)
    fused = _fused_inputs(config, known, layers)
    for index in range(config.layer_count()):
        heads = _heads(config, index)
        layers.attention[heads] += 1
        layers.projections.update(_attention(config, hidden, heads))
        ways = (Counter(_feed_forward(config, hidden, count, index)) for count in fused)
        layers.projections.update(reduce(or_, ways, Counter()))
    if config.experts():
        layers.experts_per_token = config.optional("num_experts_per_tok")
    if config.model_type == "vit":
        layers.image_tokens = (config.size("image_size") // config.size("patch_size")) ** 2 + 1
        layers.note("left out the patch embedding and any classifier", "gemm")
    else:
        _add_vocabulary(config, hidden, layers)
    if others := [key for key, value in config.values.items() if value and key.startswith(_OTHER_LAYERS)]:
        layers.note(f"left out what these describe: {', '.join(others)}")
    return layers


def _fused_inputs(config: Config, known: KnownType | None, layers: Layers) -> tuple[int, ...]:
    """Return how many projections may lead into a feed-forward layer: 2 with a gate, 1 without, or either."""
    if known:
        return (2,) if known.gated else (1,)
    unknown = f"model_type {config.model_type[:40]!r} is not known"
    layers.note(f"{unknown}, so its attention is read as Llama's, and as causal; {_REMEDY}", "fmha")
    if any(word in str(config.values.get(name)) for name in _ACTIVATIONS for word in _MAYBE_UNGATED):
        if not (config.optional("intermediate_size") or config.experts()):
            layers.note(f"left out the feed-forward layers, whose width is not stated; {_REMEDY}", "gemm")
            return ()
        layers.note(
            f"{unknown}, so its feed-forward layers are listed with a gate and without; {_REMEDY}", "gemm"
        )
        return 2, 1
    layers.note(f"{unknown}, so its layers are read as Llama's, with a gated feed-forward; {_REMEDY}", "gemm")
    return (2,)


def _heads(config: Config, index: int) -> Heads:
    total = config.size("num_attention_heads")
    heads = config.share("num_attention_heads", total)
    if config.optional("kv_lora_rank"):
        head_dim = config.size("qk_nope_head_dim") + config.size("qk_rope_head_dim")
        return Heads(heads, heads, head_dim, config.size("v_head_dim"))
    kv_heads = config.optional("num_key_value_heads")
    if not kv_heads and config.values.get("new_decoder_architecture"):
        kv_heads = config.optional("num_kv_heads") or total
    kv_heads = kv_heads or (1 if config.values.get("multi_query") or config.optional("o_groups") else total)
    if not (head_dim := config.optional("head_dim")):
        head_dim, rest = divmod(config.size("hidden_size"), total)
        if rest:
            raise config.error("head_dim is missing and does not follow from hidden_size; add it")
    if config.optional("global_head_dim") and _is_global(config, index):
        head_dim = config.size("global_head_dim")
        if config.values.get("attention_k_eq_v"):
            kv_heads = config.optional("num_global_key_value_heads") or kv_heads
    return Heads(heads, config.share_or_copy(kv_heads), head_dim, config.optional("v_head_dim") or head_dim)


def _is_global(config: Config, index: int) -> bool:
    """Tell whether a layer of Gemma attends globally. The last does, and by default every sixth."""
    kinds = config.listed("layer_types")
    stated = kinds[index] == "full_attention" if index < len(kinds) else index % 6 == 5
    return stated or index == config.layer_count() - 1


def _attention(config: Config, hidden: int, shape: Heads) -> list[Projection]:
    heads, kv_heads, head_dim, v_dim = shape
    output = [Projection(hidden, heads * v_dim)]
    if groups := config.optional("o_groups"):
        rank, groups = config.size("o_lora_rank"), config.share("o_groups", groups)
        output = [Projection(rank, heads * v_dim // groups, groups), Projection(hidden, groups * rank)]
    # Every rank computes the whole of the low-rank projections, and expands them for its own heads.
    q_rank, kv_rank = config.optional("q_lora_rank"), config.optional("kv_lora_rank")
    query = Projection(heads * head_dim, q_rank or hidden)
    if kv_rank:
        rope = config.size("qk_rope_head_dim")
        up = Projection(heads * (head_dim - rope + v_dim), kv_rank)
        return [Projection(q_rank + kv_rank + rope, hidden), query, up, *output]
    if q_rank:
        return [Projection(q_rank + head_dim, hidden), query, *output]
    return [Projection(query.n + kv_heads * (head_dim + v_dim), hidden), *output]


def _feed_forward(config: Config, hidden: int, fused: int, index: int) -> list[Projection]:
    def pair(width: int, experts: int = 0) -> list[Projection]:
        share = config.share("the feed-forward width", width)
        return [Projection(fused * share, hidden, 1, experts), Projection(hidden, share, 1, experts)]

    experts = config.experts()
    if not experts or _is_dense(config, index):
        if config.model_type in FOURFOLD:
            return pair(config.optional("intermediate_size") or 4 * hidden)
        return pair(config.optional("intermediate_size_mlp") or config.size("intermediate_size"))
    width = config.optional("moe_intermediate_size") or config.size("intermediate_size")
    found = [Projection(experts, hidden), *pair(width, experts)]
    if shared := config.optional("shared_expert_intermediate_size"):
        return [*found, *pair(shared), Projection(1, hidden)]
    if config.values.get("enable_moe_block"):  # Gemma's experts stand beside its dense layer
        return found + pair(config.size("intermediate_size"))
    return found + pair(shared * width) if (shared := config.optional("n_shared_experts")) else found


def _is_dense(config: Config, index: int) -> bool:
    """Tell whether a layer of a mixture has no experts."""
    if index < config.optional("first_k_dense_replace") or index in config.listed("mlp_only_layers"):
        return True
    if sparse := config.listed("moe_layers"):
        return index not in sparse
    if pattern := config.listed("moe_layer_freq"):
        return not pattern[index % len(pattern)]
    step = config.optional("decoder_sparse_step") or config.optional("interleave_moe_layer_step") or 1
    return bool((index + 1) % step or index % (config.optional("moe_layer_freq") or 1))


def _add_vocabulary(config: Config, hidden: int, layers: Layers) -> None:
    width = config.optional("word_embed_proj_dim") or hidden
    if width != hidden:
        layers.projections.update([Projection(hidden, width), Projection(width, hidden)])
    if not layers.causal:  # a masked language model transforms its last state first
        layers.projections[Projection(hidden, hidden)] += 1
    if vocabulary := config.optional("vocab_size"):
        layers.projections[Projection(-(-vocabulary // config.tp), width)] += 1
    else:
        layers.note("left out the vocabulary projection: vocab_size is missing", "gemm")
