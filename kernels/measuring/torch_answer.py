"""The verifier's rule on PyTorch tensors: every element is compared, on the device."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from tilepick.kernels.measuring.verifier import errors, usual_bound

Tensor = Any

_DTYPES = {torch.float64: "fp64", torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
# Masks fill with -1e4 or more, which is far beyond every value that was computed.
_LEAST_FILL, _FILL_GAP = 2**13, 2**6
# Comparing so many elements at a time bounds the memory that it takes.
_CHUNK = 1 << 24
_INTEGER_POISON = 0x5A


def bound_for(inputs: Iterable[Tensor], outputs: Iterable[Tensor]) -> float:
    """The bound of the coarsest dtype in use. An 8-bit input is exact as it stands, so it does not count."""
    dtypes = [_DTYPES.get(tensor.dtype, "fp8") for tensor in outputs if tensor.is_floating_point()]
    dtypes += [_DTYPES[tensor.dtype] for tensor in inputs if tensor.dtype in _DTYPES]
    return max(map(usual_bound, dtypes or ["fp32"]))


def poison(tensor: Tensor) -> None:
    """Fills a tensor with what no kernel would write, so that an element that is left unwritten shows."""
    tensor.fill_(torch.nan if tensor.is_floating_point() else _INTEGER_POISON)


def bits_of(tensor: Tensor) -> Tensor:
    """NaN differs from itself, but its bits do not."""
    real = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return real.detach().view(
        {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[real.element_size()]
    )


class Answer:
    """Keeps a copy of some outputs. A typical value is an output's RMS, and integers must be equal."""

    def __init__(self, outputs: Sequence[Tensor]) -> None:
        self.shapes = [tuple(output.shape) for output in outputs]
        self._values = [output.detach().clone(memory_format=torch.contiguous_format) for output in outputs]
        self._typical: dict[int, float | None] = {}

    @property
    def has_numbers(self) -> bool:
        """Whether any element is finite."""
        return any(
            _is_exact(chunk) or bool(chunk.isfinite().any()) for x in self._values for chunk in _chunks(x)
        )

    def error(self, outputs: Sequence[Tensor]) -> float:
        """The largest error of any element. NaN and infinity are right only where the answer has them."""
        if [tuple(output.shape) for output in outputs] != self.shapes:
            return math.inf
        worst = []
        for place, (output, values) in enumerate(zip(outputs, self._values, strict=True)):
            # Most of a kernel's configurations give the very same bits, which is quick to see.
            is_alike = (output.dtype, output.device) == (values.dtype, values.device)
            if is_alike and torch.equal(bits_of(output), bits_of(values)):
                continue
            if place not in self._typical:
                self._typical[place] = None if _is_exact(values) else _typical(values)
            for result, wanted in zip(_chunks(output), _chunks(values), strict=True):
                worst.append(_largest_error(result.to(wanted.device), wanted, self._typical[place]))
        return max((math.inf if math.isnan(error) else error for error in map(float, worst)), default=0.0)


def _largest_error(result: Tensor, wanted: Tensor, typical: float | None) -> Tensor:
    if typical is None:
        return torch.where((result != wanted).any(), math.inf, 0.0)
    same = (result == wanted) | (result.isnan() & wanted.isnan())
    return errors(result, wanted, typical).masked_fill_(same, 0).max()


def _typical(values: Tensor) -> float:
    """The RMS leaves out a mask's fill, such as -1e9, beside which any other error would be none."""

    def sizes(most: float) -> Iterator[Tensor]:
        for chunk in _chunks(values):
            size = chunk.abs().nan_to_num_(nan=0, posinf=0)
            yield size.masked_fill_(size > most, 0)

    def largest(most: float) -> float:
        return max((float(size.max()) for size in sizes(most)), default=0.0)

    top = largest(math.inf)
    while top >= _LEAST_FILL and 0 < (rest := largest(top / 2)) < top / _FILL_GAP:
        top = rest
    squares = sum(float(size.div_(top).square_().sum()) for size in sizes(top)) if top else 0.0
    return max(top * math.sqrt(squares / max(values.numel(), 1)), 1e-30)


def _chunks(tensor: Tensor) -> Iterator[Tensor]:
    """Its elements in order, with narrow floats widened to fp32."""
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    for chunk in tensor.detach().reshape(-1).split(_CHUNK) if tensor.numel() else ():
        yield chunk.float() if narrow else chunk


def _is_exact(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())
