"""What the dispatcher's route needs of each op. CK has a Python module for each, which it calls a bridge."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from tilepick.devices.description import Device
from tilepick.kernel import Kernel
from tilepick.kernels.ck.dispatcher.checkout import Checkout
from tilepick.kernels.harness.encoding import Array, decode, encode
from tilepick.kernels.measuring.verifier import Tolerance, errors
from tilepick.ops.problem import Variant

# The host computes this much of the right answer, which takes it a few seconds.
REFERENCE_FLOPS = 1e11
# A prime, so that no two rows of an operand are alike.
_DISTINCT_VALUES = 1_000_003


class Case(NamedTuple):
    """A problem's operands, and the right answer for some rows of its output. A row is the last axis."""

    inputs: Sequence[Array]
    rows: Array
    expected: Array
    tolerance: Tolerance

    def error(self, output: Array) -> float:
        if not np.isfinite(output).all():
            return float("inf")
        return float(errors(output[..., self.rows, :], self.expected, self.tolerance.typical).max())


class Launch(NamedTuple):
    output: Array | None
    time_ms: float = 0.0
    status: str = "ok"
    reason: str | None = None


class Bridge(Protocol):
    """A bridge adapts one op to CK's dispatcher.

    `configs`, `build` and `launch` run CK's code, in a child process.
    """

    dtypes: Sequence[str]
    defaults: Mapping[str, str]  # variant fields whose usual value under CK is not the op's

    def configs(self, ck: Checkout, arch: str, variant: Variant, sweep: dict[str, Any] | None) -> list[Any]:
        """Return cK's own objects, which have a `name`. A name does not hold all that a build needs."""

    def pool(self, kernels: list[Kernel]) -> list[Kernel]:
        """Return the kernels with any further rules that say which pairs are worth measuring."""

    def build(self, ck: Checkout, config: Any, scratch: Path) -> Path | str:
        """Build a configuration, and return its library or why there is none."""

    def case(self, problem: Any, device: Device, rng: np.random.Generator) -> Case: ...

    def launch(self, ck: Checkout, library: Path, arch: str, problem: Any, case: Case) -> Launch: ...


def normal_values(shape: Sequence[int], dtype: str, device: Device, rng: np.random.Generator) -> Array:
    """Draw float32 values that are exact in `dtype`, so that it does not matter how CK rounds them."""
    count = min(_DISTINCT_VALUES, int(np.prod(shape)))
    values = decode(encode(rng.standard_normal(count), dtype, device), dtype, device)
    return np.resize(values.astype(np.float32), shape)


def rows_to_check(count: int, flops: float, rng: np.random.Generator) -> Array:
    """Choose all rows if the host can afford it, or else the ends and one from each of many stretches."""
    affordable = max(int(count * REFERENCE_FLOPS / flops), 1)
    if affordable >= count:
        return np.arange(count)
    edges = np.arange(affordable + 1) * count // affordable
    return np.unique([0, *rng.integers(edges[:-1], edges[1:]), count - 1])
