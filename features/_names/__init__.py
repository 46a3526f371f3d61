"""One module a naming grammar. Each exposes `parse(name) -> Kernel | None`."""

from collections.abc import Callable, Mapping
from functools import cache

from tilepick._kernel import Kernel, Trait
from tilepick._plugins import modules


@cache
def _parsers() -> list[Callable[[str], Kernel | None]]:
    return [module.parse for module in modules(__name__)]


def parse_name(name: str) -> Kernel | None:
    """The traits and validity rules that a name spells out; None if no grammar knows it."""
    return next((kernel for parse in _parsers() if (kernel := parse(name))), None)


def describe(name: str, stated: Mapping[str, Trait] | None = None) -> Kernel:
    """A kernel with the traits in its name, and any others that were stated beside it."""
    parsed = parse_name(name) or Kernel(name)
    return Kernel(name, {**(stated or {}), **parsed.traits}, parsed.rules)
