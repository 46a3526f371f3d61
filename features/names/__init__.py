"""One module a naming grammar. Each exposes `parse(name) -> Kernel | None`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

from tilepick.devices.description import Device
from tilepick.kernel import Kernel, Rule, Trait
from tilepick.plugins import modules


@cache
def _parsers() -> list[Callable[[str], Kernel | None]]:
    return [module.parse for module in modules(__name__)]


def parse_name(name: str) -> Kernel | None:
    """Return the traits and validity rules that a name spells out; None if no grammar knows it."""
    return next((kernel for parse in _parsers() if (kernel := parse(name))), None)


def describe(name: str, stated: Mapping[str, Trait] | None = None, device: Device | None = None) -> Kernel:
    """Return a kernel with the traits in its name, and any others that were stated beside it.

    If the name shows that it needs more shared memory than `device` has, it gets a rule that never holds.
    """
    parsed = parse_name(name) or Kernel(name)
    rules, needed = parsed.rules, parsed.traits.get("shared_bytes", 0)
    if device and needed > device.shared_bytes:
        rules = (Rule(f"{needed} <= {device.shared_bytes}", "its tiles must fit in shared memory"), *rules)
    return replace(parsed, rules=rules).with_stated(stated or {})


def has_exact_rules(kernel: Kernel) -> bool:
    """Say whether a kernel's name states where it is valid, so that nothing need be inferred."""
    return bool((parsed := parse_name(kernel.name)) and parsed.rules)
