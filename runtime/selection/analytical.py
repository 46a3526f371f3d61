"""Picks by the unfitted estimate, where no model answers."""

from collections.abc import Callable, Iterable, Sequence

from tilepick.devices.description import Device
from tilepick.errors import NoKernelError
from tilepick.formula import Formula, compiled
from tilepick.locks import cached_property
from tilepick.ops.estimate import (
    LAUNCH_US,
    assumed_traits,
    estimate,
    estimated_us,
    restriction_factor,
    working_traits,
)
from tilepick.ops.op import Op, own_dtypes
from tilepick.ops.problem import Variant
from tilepick.selection import core
from tilepick.selection.catalog import catalog_of
from tilepick.selection.overrides import Overrides
from tilepick.selection.selector import Selector
from tilepick.selection.sharing import shared_sources

# Compiling the estimates takes about as long as this many picks without.
_PICKS_BEFORE_COMPILING = 30


class AnalyticalSelector(Selector):
    source = "analytical"

    def __init__(self, op: Op, device: Device, variant: Variant, overrides: Overrides) -> None:
        self.device, self._kernels, self._asked = device, op.pool(device, variant), 0
        if not self._kernels:
            raise NoKernelError(
                f"tilepick has no {op.name} kernels for {op.problem.label(variant)} on {device}; "
                f"{_offered(op, device, variant)}pass another device or a model"
            )
        super().__init__(op, variant, catalog_of(self._kernels), overrides)
        self._rankings = self._short_rankings = (self._by_estimate,)

    def _by_estimate(self, *sizes: int) -> Iterable[int]:
        times = self._core_estimates(*sizes) or self._python_estimates(*sizes)
        return sorted(range(len(times)), key=times.__getitem__)

    def _python_estimates(self, *sizes: int) -> Sequence[float]:
        self._asked += 1
        if self._asked > _PICKS_BEFORE_COMPILING:
            return self._estimates(*sizes)
        problem = self.op.make(sizes, self.variant)
        return [estimated_us(self.op, self.device, problem, kernel) for kernel in self._kernels]

    @cached_property
    def _core_estimates(self) -> Callable[..., Sequence[float] | None]:
        """Compile all estimates as one program with the traits among its inputs, which is quick to make."""
        op = self.op
        # A declared op's hints may use its traits in ways that no formula can express.
        if op.is_declared or not core.extension:
            return lambda *sizes: None
        traits = {name: Formula(f"_{name}") for name in assumed_traits(op)}
        limits = estimate(op, self.device, op.symbolic(self.variant), traits).limits
        rows = ([*working_traits(op, k).values(), LAUNCH_US, restriction_factor(k)] for k in self._kernels)
        inputs = (*op.problem.size_fields, *map(str, traits.values()))
        return core.compiled_estimates(map(str, limits), inputs, rows)

    @cached_property
    def _estimates(self) -> Callable[..., Sequence[float]]:
        """Compile `estimated_us` of every kernel as one function."""
        op, p, names = self.op, self.op.symbolic(self.variant), self.op.problem.size_fields
        limits = [estimate(op, self.device, p, working_traits(op, kernel)).limits for kernel in self._kernels]
        sources = iter(shared_sources([str(limit) for each in limits for limit in each], names))
        times = (
            f"({LAUNCH_US} + ({' + '.join(f'{next(sources)} ** 3' for _ in each)}) ** (1 / 3))"
            f" * {restriction_factor(kernel)}"
            for kernel, each in zip(self._kernels, limits, strict=True)
        )
        return compiled(f"[{', '.join(times)}]", names, {})

    def trained_range(self) -> str:
        return "False"


def _offered(op: Op, device: Device, variant: Variant) -> str:
    """Name the dtypes that the op has kernels in, which are fewer than those of the device."""
    dtypes, fields = own_dtypes(op, device), op.problem.stated(variant)
    if (dtype := fields.pop("dtype", None)) in dtypes:
        return f"it has {dtype} kernels for another {' or '.join(fields)}, or "
    return f"it has them in {', '.join(dtypes)}, or " if dtypes else ""
