"""Copies of the tensors that a call writes, so that trying a configuration leaves the user's alone."""

import copy
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from tilepick.integrations.tuner.trouble import NeedsTritonError
from tilepick.kernels.measuring.torch_answer import Tensor, bits_of, poison

# Lies before and after each copy, so that a configuration which strays a little harms nothing. It is also the
# modulus to which a copy keeps its original's alignment.
_MARGIN_BYTES = 4096
# The first contents, the copy that is written, and the answer that it is compared with.
_COPIES = 3
_SHARE_OF_FREE_MEMORY = 0.5


def operands_in(value: Any) -> Iterator[Any]:
    """Yields whatever gives a kernel a pointer: tensors, their wrappers and their descriptors."""
    if isinstance(value, tuple):
        for item in value:
            yield from operands_in(item)
    elif hasattr(value, "data_ptr") or hasattr(getattr(value, "base", None), "data_ptr"):
        yield value


def tensor_of(operand: Any) -> Tensor:
    return operand if isinstance(operand, torch.Tensor) else getattr(operand, "base", operand)


@dataclass
class _Region:
    """Storages that overlap, which are copied together so that tensors stay aliases of each other."""

    start: int
    end: int
    tensors: list[Tensor] = field(default_factory=list)


class Copies:
    """Whole storages are copied, since a kernel is given a pointer and may go beyond the view.

    Tensors that are `written` and not `read` start as NaN, unless the caller filled them with one value. So a
    configuration that skips some elements cannot pass by finding an earlier call's result there.
    """

    def __init__(self, arguments: Sequence[Any], written: Collection[Any], read: Collection[Any]) -> None:
        written_ids, read_ids = ({id(tensor_of(x)) for x in operands} for operands in (written, read))
        tensors = {id(tensor): tensor for tensor in map(tensor_of, operands_in(tuple(arguments)))}
        if not all(isinstance(tensors[each], torch.Tensor) for each in written_ids):
            raise NeedsTritonError("it writes memory that is not PyTorch's")
        self.inputs = [tensor for tensor in tensors.values() if isinstance(tensor, torch.Tensor)]
        regions = [x for x in _regions(self.inputs) if any(id(tensor) in written_ids for tensor in x.tensors)]
        _require_room(regions)
        self._views: dict[int, Tensor] = {}
        # Each region's memory and its first contents; and the same as typed tensors, in which it is compared.
        self._memories: list[tuple[Tensor, Tensor]] = []
        self._typed: list[tuple[Tensor, Tensor]] = []
        self.are_read = False  # whether a launch reads any of what it writes
        for region in regions:
            is_read = any(id(tensor) in read_ids for tensor in region.tensors)
            self._copy(region, poisoned=not is_read)
            self.are_read |= is_read

    def of(self, value: Any) -> Any:
        """Returns an argument with its copy in place of each tensor that has one."""
        if isinstance(value, tuple) and any(True for _ in operands_in(value)):
            items = [self.of(item) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
        if isinstance(value, torch.Tensor) or not hasattr(getattr(value, "base", None), "data_ptr"):
            return self._views.get(id(value), value)
        # A hook may also change a descriptor's block.
        wrapper = copy.copy(value)
        vars(wrapper).update({name: list(x) for name, x in vars(value).items() if type(x) is list})
        wrapper.base = self.of(value.base)
        return wrapper

    def restore(self) -> None:
        for memory, first in self._memories:
            memory.copy_(first)

    @property
    def outputs(self) -> list[Tensor]:
        return [now for now, _ in self._typed]

    def changed(self) -> list[Tensor]:
        """Returns the outputs that have been written since they were restored."""
        return [now for now, first in self._typed if not torch.equal(bits_of(now), bits_of(first))]

    def inputs_beside(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Returns the arguments that share no memory with some outputs."""
        spans = {_span(output) for output in outputs}
        return [tensor for tensor in map(self.of, self.inputs) if _span(tensor) not in spans]

    def _copy(self, region: _Region, poisoned: bool) -> None:
        lead, size = _MARGIN_BYTES + region.start % _MARGIN_BYTES, region.end - region.start
        total = (lead + size) // _MARGIN_BYTES * _MARGIN_BYTES + 2 * _MARGIN_BYTES
        first = torch.zeros(total, dtype=torch.uint8, device=region.tensors[0].device)
        memory = torch.empty_like(first)
        for storage in {_span(tensor): tensor.untyped_storage() for tensor in region.tensors}.values():
            place = lead + storage.data_ptr() - region.start
            first[place : place + storage.nbytes()].copy_(first.new_empty(0).set_(storage))

        def view(of: Tensor, like: Tensor) -> Tensor:
            offset = (lead + like.data_ptr() - region.start) // like.element_size()
            return of.view(like.dtype).as_strided(like.shape, like.stride(), offset)

        filled = [tensor for tensor in region.tensors if tensor.numel()]
        self._views |= {id(tensor): view(memory, tensor) for tensor in filled}
        self._memories.append((memory, first))
        if len({tensor.dtype for tensor in filled}) == 1:
            whole, dtype = slice(lead, lead + size - size % filled[0].element_size()), filled[0].dtype
            pairs = [(memory[whole].view(dtype), first[whole].view(dtype))]
        else:
            pairs = [(view(memory, tensor), view(first, tensor)) for tensor in filled]
        for now, before in pairs:
            if (
                poisoned
                and before.is_floating_point()
                and (bits_of(before) != bits_of(before).flatten()[0]).any()
            ):
                with suppress(NotImplementedError):  # packed 4-bit floats have no NaN
                    poison(before)
            is_packed = "float4" in str(now.dtype)
            self._typed.append((bits_of(now), bits_of(before)) if is_packed else (now, before))


def _regions(tensors: Sequence[Tensor]) -> list[_Region]:
    regions: list[_Region] = []
    for tensor in sorted(tensors, key=_span):
        start, end = _span(tensor)
        if not regions or start >= regions[-1].end or tensor.device != regions[-1].tensors[0].device:
            regions.append(_Region(start, end))
        regions[-1].end = max(regions[-1].end, end)
        regions[-1].tensors.append(tensor)
    return [region for region in regions if region.end > region.start]


def _span(tensor: Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _require_room(regions: Sequence[_Region]) -> None:
    if any(tensor.is_pinned() for x in regions for tensor in x.tensors[:1] if tensor.device.type == "cpu"):
        raise NeedsTritonError("it writes pinned host memory")
    needs = Counter[Any]()
    for region in regions:
        needs[region.tensors[0].device] += _COPIES * (region.end - region.start)
    for device, need in needs.items():
        if device.type == "cuda":
            cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            if need > cached and need > _SHARE_OF_FREE_MEMORY * (torch.cuda.mem_get_info(device)[0] + cached):
                raise NeedsTritonError("there is no room for copies of what it writes")
