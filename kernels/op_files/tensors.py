"""A problem's inputs as a user's function makes them, and launches that cannot lean on an earlier one."""

import copy
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import torch

from tilepick.kernels.measuring.torch_answer import poison
from tilepick.kernels.op_files.allocations import Allocations, Tensor, storage_bytes
from tilepick.ops.problem import Problem
from tilepick.ops.torch_op import TorchOp

_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64", "int8": "int8"}
_EIGHT_BIT = {"fp8": ("float8_e4m3fn", "float8_e4m3fnuz"), "bf8": ("float8_e5m2", "float8_e5m2fnuz")}


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return [tensor for item in items for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


class Inputs:
    """A launch may write to its inputs. Those that one is seen to change are restored from then on."""

    def __init__(self, op: TorchOp, problem: Problem, device: Any, arch: str, seed: int) -> None:
        fields = problem.as_dict() | op.variant_values(problem.variant)
        dtypes = _DTYPES | {name: both[arch == "gfx942"] for name, both in _EIGHT_BIT.items()}
        for name, value in fields.items():
            dtype = getattr(torch, dtypes.get(value, str(value).removeprefix("torch.")), None)
            if isinstance(dtype, torch.dtype) and ("dtype" in name.lower() or value == str(dtype)):
                fields[name] = dtype
        self._op, self._seed, self._p = op, seed, SimpleNamespace(**fields, device=device)
        self._written: dict[int, Tensor] = {}  # by place among the tensors, the original content
        self._allocated = Allocations()
        self._make()

    @property
    def size(self) -> int:
        return sum(tensor.untyped_storage().nbytes() for tensor in self.tensors)

    def call(self, function: Callable[..., Any]) -> Any:
        """On the original inputs, and with NaN in all memory that it takes as empty."""
        self.restore(self.tensors)
        self._allocated = Allocations()
        with self._allocated:
            return function(*self.arguments)

    def overran(self) -> bool:
        """Whether the last call wrote past the end of a tensor that it, or `inputs`, allocated."""
        allocated, self._allocated = self._allocated, Allocations()
        return self._made.were_overrun() | allocated.were_overrun()

    def restore(self, tensors: list[Tensor]) -> None:
        for place, original in self._written.items():
            tensors[place].copy_(original)

    def found_changed(self) -> bool:
        """Whether a further input has been written to. It reads them all, so is not for every launch."""
        changed = [
            place
            for place, tensor in enumerate(self.tensors)
            if place not in self._written and _checksum(tensor) != self._checksums[place]
        ]
        if changed:
            self._make()
            self._written = {place: self.tensors[place].clone() for place in (*self._written, *changed)}
        return bool(changed)

    def poison(self, outputs: list[Tensor]) -> None:
        """The allocator will give the next launch this memory, which must not hold the right answer."""
        shared = {tensor.untyped_storage().data_ptr() for tensor in self.tensors}
        for output in outputs:
            if output.untyped_storage().data_ptr() not in shared and output.is_contiguous():
                poison(output)

    def copy(self) -> tuple[Any, ...]:
        """With the same strides and aliasing. What is not a tensor is shared."""
        memo: dict[int, Any] = {}

        def copied(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(copied, value))
            if type(value) is dict:
                return {key: copied(item) for key, item in value.items()}
            return copy.deepcopy(value, memo) if isinstance(value, torch.Tensor) else value

        return copied(self.arguments)

    def _make(self) -> None:
        self.arguments: tuple[Any, ...] = ()
        self.tensors: list[Tensor] = []
        self._made = Allocations()
        torch.manual_seed(self._seed)
        try:
            with self._p.device, self._made:
                made = self._op.inputs(self._p)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise self._op.raised("inputs", error) from error
        self.arguments = made if isinstance(made, tuple) else (made,)
        self.tensors = tensors_in(made)
        if not self.tensors:
            raise self._op.mistake("inputs", "it returned no tensor; return a tuple of launch's arguments")
        self._checksums = [_checksum(tensor) for tensor in self.tensors]


def _checksum(tensor: Tensor) -> tuple[int, int]:
    """Of its whole storage, as bits, so that NaN equals itself."""
    content = storage_bytes(tensor)
    whole = len(content) // 8 * 8
    return int(content[:whole].view(torch.int64).sum()), int(content[whole:].sum())
