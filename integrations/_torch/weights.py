"""Moves weights to where the kernels can take them, unless something else relies on where they are."""

import gc
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from tilepick.integrations._torch import gemm
from tilepick.integrations._torch.eligibility import is_plain
from tilepick.kernels.harness.launcher import POINTER_ALIGNMENT


class Mover:
    """Moves weights for the length of one call, such as `patch`."""

    def align(self, weight: nn.Parameter) -> None:
        """Copy a weight whose address the kernels cannot take.

        The C kernels take any whole element's address, so a mapped checkpoint mostly stays mapped.
        """
        misaligned = weight.data_ptr() % (POINTER_ALIGNMENT if weight.is_cuda else weight.itemsize)
        if misaligned and not self._refusal(weight):
            _copy(weight)

    def join(self, first: nn.Module, second: nn.Module) -> str | None:
        """Make two layers' weights the halves of one tensor, or return why they stay apart."""
        one, other = first.weight, second.weight
        if gemm.joined(one, other) is None:
            if why := self._refusal(one) or self._refusal(other):
                return why
            with torch.inference_mode(one.is_inference()):
                one.data, other.data = torch.cat([one.data, other.data]).chunk(2)
        for layer in (first, second):
            if _hook_key(layer) is None:
                layer.register_state_dict_post_hook(_show_as_whole)
        return None

    def separate(self, layer: nn.Module) -> None:
        """Give a layer whose weight was joined to another its own memory again."""
        if (key := _hook_key(layer)) is None:
            return
        for weight in filter(_is_half, layer.parameters()):
            if self._graph_is_live or _is_shared_between_processes(weight):
                return
            _copy(weight)
        del layer._state_dict_hooks[key]

    def _refusal(self, weight: Tensor) -> str | None:
        storage = weight.untyped_storage()
        # An optimizer that updates a flat buffer would miss a copy. A mapped checkpoint is not resizable.
        in_flat_buffer = storage.resizable() and storage.nbytes() > weight.nbytes
        if in_flat_buffer or _is_shared_between_processes(weight):
            return "its weights are part of a flat buffer, or are in shared memory"
        return "a CUDA graph may hold its weights' addresses" if self._graph_is_live else None

    @cached_property
    def _graph_is_live(self) -> bool:
        """Whether a CUDA graph exists, whose replay would read a moved weight's freed memory."""
        if not (torch.cuda.is_initialized() and _has_graphs()):
            return False
        gc.collect()
        return _has_graphs()


def _has_graphs() -> bool:
    """Say whether a graph may hold a weight's address. Inductor records its own anew when one moves."""
    graphs, inductors = set(), set()
    for each in gc.get_objects():
        if issubclass(kind := type(each), torch.cuda.CUDAGraph) and not hasattr(each, "holds_no_weights"):
            graphs.add(id(each))
        elif getattr(kind, "__module__", None) == "torch._inductor.cudagraph_trees":
            inductors.add(id(getattr(each, "graph", None)))
    return bool(graphs - inductors)


def _is_shared_between_processes(weight: Any) -> bool:
    return bool(weight.is_cpu and weight.is_shared())


def _copy(weight: Any) -> None:
    with torch.inference_mode(weight.is_inference()):
        weight.data = weight.data.clone()


def _is_half(weight: Any) -> bool:
    dense = is_plain(weight) and not weight.is_meta and weight.is_contiguous()
    return dense and weight.untyped_storage().nbytes() == 2 * weight.nbytes > 0


def _hook_key(layer: nn.Module) -> int | None:
    return next((key for key, hook in layer._state_dict_hooks.items() if hook is _show_as_whole), None)


def _show_as_whole(layer: nn.Module, state: dict[str, Any], prefix: str, metadata: object) -> None:
    """Give a joined weight's entry in a state dict a storage that spans it alone, over the same memory.

    Savers take tensors that share a storage for tied weights, and refuse them or keep only one.
    """
    # Pruning and parametrizations rename the weight.
    for name, _ in layer.named_parameters():
        weight: Any = state.get(prefix + name)
        if type(weight) is Tensor and _is_half(weight):
            start = weight.storage_offset() * weight.itemsize
            own = weight.untyped_storage()[start : start + weight.nbytes]
            state[prefix + name] = weight.new_empty(0).set_(own, 0, weight.shape)
