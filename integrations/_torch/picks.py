"""From a problem to a kernel, or to the reason why it is left to PyTorch."""

import warnings
from collections.abc import Hashable
from dataclasses import replace

from tilepick.errors import NoKernelError, TilepickWarning
from tilepick.features.names import parse_name
from tilepick.integrations._torch.never_lose import FIXED_RULES, Fallback, SpeedCheck
from tilepick.integrations._torch.repertoires import Request, layer_of
from tilepick.kernel import Kernel, Pick
from tilepick.kernels.drivers import Driver
from tilepick.ops.lookup import get_op
from tilepick.ops.problem import Variant
from tilepick.selection.select import generation, selector_for
from tilepick.selection.selector import Selector

_NO_KERNEL, _NOT_BUILT = "no kernel for the problem", "none of the kernels that `patch` built can run it"


class Picks:
    """The runtime's answers for one device, as they stand until a pin, a reset or another model."""

    def __init__(self, driver: Driver, backend: str) -> None:
        self.generation = generation()
        self._device, self._backend = driver.device, backend
        self._selectors: dict[tuple[str, Variant], Selector | None] = {}
        self._checks: dict[tuple[Selector, Fallback], SpeedCheck] = {}
        self._own: dict[tuple[str, Variant], Kernel | None] = {}
        # By layer, the names of the kernels that its calls keep to.
        self.repertoires: dict[Hashable, set[str]] = {}

    def kernel(
        self, request: Request, fallback: Fallback = Fallback.USUAL, logged: bool = True
    ) -> Kernel | str:
        """Return a request's kernel. One that is only foreseen is not `logged` as traffic."""
        op, sizes, variant, _ = request
        if (selector := self._selector(op, variant)) is None:
            return _NO_KERNEL
        try:
            # $TILEPICK_LOG wraps the instance's method.
            pick = selector.pick(sizes) if logged else type(selector).pick(selector, sizes)
        except NoKernelError as error:
            if sizes in selector.pinned:
                warn_of_fallback(error)
            return _NO_KERNEL
        if sizes not in selector.pinned:
            if isinstance(served := self._served(request, fallback, selector, pick), str):
                return served
            pick = served
        name = pick.name
        if (name, variant) not in self._own:
            # Traits are read from the name, since those in a model may have come from an imported table.
            source = get_op(op).source_of(name.partition(f"_{op}_")[0])
            kernel = parse_name(name) if source and source.backend == self._backend else None
            fields = zip(get_op(op).problem.variant_fields, variant, strict=True)
            suits = kernel and all(kernel.traits.get(field, value) == value for field, value in fields)
            self._own[name, variant] = kernel if suits else None
        return self._own[name, variant] or "the pick is not one of tilepick's kernels"

    def pinned(self, request: Request) -> list[Request]:
        """Return the requests of a request's layer and variant that have a pin."""
        op, _, variant, options = request
        selector = self._selector(op, variant)
        pins = [(op, sizes, variant, options) for sizes in (selector.pinned if selector else ())]
        return [pin for pin in pins if layer_of(pin) == layer_of(request)]

    def _served(self, request: Request, fallback: Fallback, selector: Selector, pick: Pick) -> Pick | str:
        """Return the pick, or the best that was built in its place, or why PyTorch gets the call."""
        if why := self._why_slower(request, fallback, selector, pick):
            return why
        repertoire = self.repertoires.get(layer_of(request))
        if repertoire is None or pick.name in repertoire:
            return pick
        built = (index for index in selector.candidates(request[1]) if selector.names[index] in repertoire)
        if (index := next(built, None)) is None:
            return _NOT_BUILT
        kernel = selector.kernel(index)
        pick = replace(
            pick, name=kernel.name, traits=kernel.traits, rules=kernel.rules, source=selector.source
        )
        return self._why_slower(request, fallback, selector, pick) or pick

    def _why_slower(self, request: Request, fallback: Fallback, selector: Selector, pick: Pick) -> str | None:
        op, sizes, variant, options = request
        if rule := FIXED_RULES.get(op):
            return rule(self._device, selector.op.make(sizes, variant), *options, pick)
        if (key := (selector, fallback)) not in self._checks:
            self._checks[key] = SpeedCheck(selector, self._device, fallback)
        return self._checks[key].why_pytorch(sizes, pick)

    def _selector(self, op: str, variant: Variant) -> Selector | None:
        if (key := (op, variant)) not in self._selectors:
            try:
                self._selectors[key] = selector_for(op, variant, self._device, None)
            except NoKernelError as error:
                warn_of_fallback(error)
                self._selectors[key] = None
        return self._selectors[key]


def warn_of_fallback(why: object) -> None:
    warnings.warn(f"PyTorch's kernels are used instead: {why}", TilepickWarning, stacklevel=2)
