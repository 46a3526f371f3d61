"""Reads a model's layers from transformers' modules, fused and split among ranks as vLLM does it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tilepick.datagen.workloads._hugging_face import _module_attention as attention
from tilepick.datagen.workloads._hugging_face._config import Config
from tilepick.datagen.workloads._hugging_face._layers import Heads, Layers, Projection

# Siblings that read the same input, and are served as one GEMM.
_FUSED = [("gate_proj", "up_proj"), ("w1", "w3"), ("q_a_proj", "kv_a_proj_with_mqa"), ("q_a_proj", "kv_proj")]
_FUSED += [("in_proj_qkv", "in_proj_z"), ("in_proj_b", "in_proj_a")]
# How ranks share a weight, by the end of its path.
_BY_OUTPUT = re.compile(
    r"(?:\b(?:q_proj|[qk]v?_b_proj|(?:gate_)?up_proj|gate_proj|w[13]|fc1|fc_in|c_fc|lin1|Wi|dense_h_to_4h)"
    r"|in_proj_(?:qkvz?|ba?)|input_linear|intermediate\.dense)$"
)
_BY_INPUT = re.compile(
    r"(?:\b(?:o_proj|o_b_proj|out_proj|down_proj|w2|fc2|fc_out|c_proj|lin2|out_lin|Wo|dense_4h_to_h)"
    r"|output_linear|(?:output|attention|attn)\.dense)$"
)
_WHOLE = re.compile(
    r"(?:gate|router(?:\.proj)?|_a_proj(?:_with_mqa)?|project_(?:in|out)|(?:transform|lm_head)\.dense)$"
)
_ROUTER, _EXPERT = re.compile(r"\b(?:gate|router)$"), re.compile(r"\bexperts\.(?:expert_)?\d+\b")
# These do not run on a step's tokens.
_ASIDE = re.compile(r"\b(?:pooler|cross_?attention|cross_attn|encoder_attn)\b")
# A few multimodal models, such as Phi-4's, keep their towers inside the language model.
_TOWER = re.compile(r"\b(?:image|audio|vision|visual)_")
_NO_MATRIX = re.compile(r"bias|embed|token|norm|sinks|A_log|^D$", re.IGNORECASE)
_MOST_NAMED = 8
# Their modules say that they are not causal, and are then called with a causal mask.
_CAUSAL_WHEN_CALLED = ("clip", "clipseg", "git", "groupvit", "metaclip_2", "owlv2", "owlvit", "xclip")


def layers_of(model: Any, config: Config) -> Layers:
    return _Walk(model, config).layers


class _Walk:
    def __init__(self, model: Any, config: Config) -> None:
        self._config = config = replace(config, values=model.config.to_dict())
        self._hidden, self._head = config.optional("hidden_size"), model.get_output_embeddings()
        self._unread: dict[str, dict[str, None]] = {"gemm": {}, "fmha": {}, "split": {}}
        self._causal: set[bool] = set()
        self.layers = layers = Layers()
        for path, module in model.named_modules(remove_duplicate=False):
            if config.towers and _TOWER.search(path):
                continue
            if not _ASIDE.search(path):
                self._visit(path, module)
            elif attention.is_attention(module):
                self._leave_out(path, "gemm", "fmha")
        layers.causal = any(self._causal) if self._causal else model.can_generate()
        layers.causal |= config.model_type in _CAUSAL_WHEN_CALLED
        if any(projection.experts for projection in layers.projections):
            layers.experts_per_token = config.optional("num_experts_per_tok")
        if self._head is None and any(self._causal) and config.optional("vocab_size"):
            self._add_head(Projection(config.size("vocab_size"), self._hidden))
        positions = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
        if model.main_input_name == "pixel_values" and getattr(positions, "ndim", 0) == 3:
            layers.image_tokens = positions.shape[1]  # type: ignore[union-attr]
        for kind, names in self._unread.items():
            if named := ", ".join(list(names)[:_MOST_NAMED]):
                if kind == "split":
                    layers.note(f"listed whole, as it is not known how --tp splits them: {named}", "gemm")
                else:
                    layers.note(f"left out what is not understood: {named}", kind)

    def _visit(self, path: str, module: Any) -> None:
        weights = {}
        for name, child in module.named_children():
            if (weight := _weight(child)) and child is self._head:
                self._add_head(weight)
            elif weight:
                weights[name] = weight
        if attention.is_attention(module) and weights:
            self._add_attention(path, module, weights)
        for first, second in _FUSED:
            if first in weights and second in weights and weights[first].k == weights[second].k:
                weights[first] = weights[first]._replace(n=weights[first].n + weights.pop(second).n)
        experts = self._config.experts() if _EXPERT.search(path) else 0
        # One expert stands for all.
        if not experts or re.search(r"\bexperts\.(?:expert_)?0\b", path):
            for name, weight in weights.items():
                self._add(f"{path}.{name}", weight._replace(experts=experts))
        if not _weight(module) and "Embedding" not in {kind.__name__ for kind in type(module).__mro__}:
            for name, weight in self._bare_weights(path, module):
                self._add(name, weight)

    def _add_attention(self, path: str, module: Any, weights: dict[str, Projection]) -> None:
        """Record an attention module, and take Q, K and V out of `weights`, as they are split by head."""
        config = self._config
        whole = attention.heads_of(module, weights, config.optional("num_attention_heads"))
        if whole is None:
            self._leave_out(path, "fmha")
            return
        heads = config.share("num_attention_heads", whole.heads)
        own = Heads(heads, config.share_or_copy(whole.kv_heads), whole.head_dim, whole.v_dim)
        self.layers.attention[own] += 1
        if isinstance(causal := getattr(module, "is_causal", None), bool):
            self._causal.add(causal)
        for name in ("indexer", "compressor"):
            if getattr(module, name, None) is not None:
                self._leave_out(f"{path}.{name}", "fmha")
        kinds = (attention.PACKED, attention.QUERY, attention.KEY, attention.VALUE)
        packed, query, key, value = (attention.among(names, weights) for names in kinds)
        if packed:
            width, k = heads * own.head_dim, weights.pop(packed).k
        elif query and key and weights[query].k == weights[key].k:
            width, k = weights.pop(query).n // config.tp, weights.pop(key).k
            # Where K serves as V too, it is loaded into both places.
            weights.pop(value or "", None)
        else:
            return
        self.layers.projections[Projection(width + own.kv_heads * (own.head_dim + own.v_dim), k)] += 1

    def _bare_weights(self, path: str, module: Any) -> Iterator[tuple[str, Projection]]:
        """Yield the routers and stacked experts, which are parameters and not linear modules."""
        for name, parameter in module.named_parameters(recurse=False):
            shape, where = tuple(parameter.shape), path if name == "weight" else f"{path}.{name}"
            if len(shape) == 2 and name == "weight" and _ROUTER.search(path):
                yield path, Projection(*shape)
            elif len(shape) == 3 and path.endswith(".experts") and name.endswith("_proj"):
                experts, n, k = shape
                inputs_first = k == self._hidden if name == "down_proj" else n == self._hidden
                if getattr(module, "is_transposed", inputs_first):
                    n, k = k, n
                yield where, Projection(n, k, experts=experts)
            elif len(shape) > 1 and not _NO_MATRIX.search(name):
                self._leave_out(where, "gemm")

    def _add(self, path: str, weight: Projection) -> None:
        share = self._config.share
        if weight.batch > 1:
            weight = weight._replace(batch=share(f"the groups of {_short(path)}", weight.batch))
        elif _BY_OUTPUT.search(path):
            weight = weight._replace(n=share(f"the width of {_short(path)}", weight.n))
        elif _BY_INPUT.search(path):
            weight = weight._replace(k=share(f"the width of {_short(path)}", weight.k))
        elif self._config.tp > 1 and not _WHOLE.search(path):
            self._leave_out(path, "split")
        if weight.n and weight.k and not path.endswith("pooler"):
            self.layers.projections[weight] += 1

    def _add_head(self, weight: Projection) -> None:
        self.layers.projections[weight._replace(n=-(-weight.n // self._config.tp))] += 1

    def _leave_out(self, path: str, *kinds: str) -> None:
        for kind in kinds:
            self._unread[kind][_short(path)] = None


def _weight(module: Any) -> Projection | None:
    kinds = {kind.__name__ for kind in type(module).__mro__}
    if "Conv1D" in kinds:  # GPT-2's linear layer, stored transposed
        return Projection(*reversed(module.weight.shape))
    if "Linear" not in kinds:
        return None
    (n, k), groups = module.weight.shape, getattr(module, "n_groups", 1)
    return Projection(n // groups, k, groups)


def _short(path: str) -> str:
    """Return the part of a module's path that follows the layer's number."""
    return re.sub(r"^.*?\.\d+\.(?=.)", "", path).lstrip(".")
