"""The tensors that a kernel reads and writes, each known by name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tilepick.kernels.harness.encoding import Array, item_bytes
from tilepick.kernels.measuring.verifier import Tolerance


@dataclass(frozen=True)
class Normal:
    """Random values from a standard normal distribution."""

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return rng.standard_normal(count)


@dataclass(frozen=True)
class Scales:
    """Random positive factors, far enough apart that a kernel which applies the wrong one fails."""

    low: float = 0.5
    high: float = 2.0

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return np.exp(rng.uniform(math.log(self.low), math.log(self.high), count))


@dataclass(frozen=True, eq=False)
class Table:
    """Exactly these values, such as each sequence's length or a table of pages."""

    values: Array


RandomFill = Normal | Scales


@dataclass(frozen=True)
class Operand:
    """A dense tensor. Its shape lists the axes as they lie in memory, with the contiguous one last."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.elements * item_bytes(self.dtype)


@dataclass(frozen=True)
class Input(Operand):
    fill: RandomFill | Table = field(default_factory=Normal)
    # In a network the previous kernel has just written it, so it is in the cache. Weights are not.
    activation: bool = False


@dataclass(frozen=True)
class Output(Operand):
    """Floating-point, and written in full."""

    tolerance: Tolerance


@dataclass(frozen=True, slots=True)
class Buffers:
    """Device addresses for one launch. `buffers["a"]` is that of the operand called a."""

    operands: Mapping[str, int]
    scratch: int  # SCRATCH_BYTES, with any content
    counters: int  # COUNTER_BYTES of zeros, which a kernel must leave as zeros

    def __getitem__(self, name: str) -> int:
        return self.operands[name]

    def of(self, *names: str) -> list[int]:
        return [self.operands[name] for name in names]
