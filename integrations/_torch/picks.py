"""From a problem to a kernel, or to the reason why it is left to PyTorch."""

import warnings

from tilepick.errors import NoKernelError, TilepickWarning
from tilepick.features.names import parse_name
from tilepick.integrations._torch.never_lose import FIXED_RULES, Fallback, SpeedCheck
from tilepick.kernel import Kernel, Pick
from tilepick.kernels.drivers import Driver
from tilepick.ops.lookup import get_op
from tilepick.ops.problem import Sizes, Variant
from tilepick.selection.select import generation, selector_for
from tilepick.selection.selector import Selector

# The op's name, the sizes, the variant, and what else the recipe takes: whether attention has key ranges.
Request = tuple[str, Sizes, Variant, tuple[bool, ...]]
_NO_KERNEL = "no kernel for the problem"


class Picks:
    """The runtime's answers for one device, as they stand until a pin, a reset or another model."""

    def __init__(self, driver: Driver, backend: str) -> None:
        self.generation = generation()
        self._device, self._backend = driver.device, backend
        self._selectors: dict[tuple[str, Variant], Selector | None] = {}
        self._checks: dict[tuple[Selector, Fallback], SpeedCheck] = {}
        self._own: dict[tuple[str, Variant], Kernel | None] = {}

    def kernel(self, request: Request, fallback: Fallback = Fallback.USUAL) -> Kernel | str:
        op, sizes, variant, _ = request
        if (op, variant) not in self._selectors:
            self._selectors[op, variant] = self._selector(op, variant)
        if (selector := self._selectors[op, variant]) is None:
            return _NO_KERNEL
        try:
            name = (pick := selector.pick(sizes)).name
        except NoKernelError as error:
            if sizes in selector.pinned:
                warn_of_fallback(error)
            return _NO_KERNEL
        # After the pick, which is what logs a problem for tuning.
        if sizes not in selector.pinned and (why := self._why_slower(request, fallback, selector, pick)):
            return why
        if (name, variant) not in self._own:
            # Traits are read from the name, since those in a model may have come from an imported table.
            source = get_op(op).source_of(name.partition(f"_{op}_")[0])
            kernel = parse_name(name) if source and source.backend == self._backend else None
            fields = zip(get_op(op).problem.variant_fields, variant, strict=True)
            suits = kernel and all(kernel.traits.get(field, value) == value for field, value in fields)
            self._own[name, variant] = kernel if suits else None
        return self._own[name, variant] or "the pick is not one of tilepick's kernels"

    def _why_slower(self, request: Request, fallback: Fallback, selector: Selector, pick: Pick) -> str | None:
        op, sizes, variant, options = request
        if rule := FIXED_RULES.get(op):
            return rule(self._device, selector.op.make(sizes, variant), *options, pick)
        if (key := (selector, fallback)) not in self._checks:
            self._checks[key] = SpeedCheck(selector, self._device, fallback)
        return self._checks[key].why_pytorch(sizes, pick)

    def _selector(self, op: str, variant: Variant) -> Selector | None:
        try:
            return selector_for(op, variant, self._device, None)
        except NoKernelError as error:
            warn_of_fallback(error)
            return None


def warn_of_fallback(why: object) -> None:
    warnings.warn(f"PyTorch's kernels are used instead: {why}", TilepickWarning, stacklevel=2)
