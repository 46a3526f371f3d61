"""Turns the options that say how to read --shapes into settings."""

import re

from tilepick._errors import InputError
from tilepick._problem import checked_size
from tilepick.datagen._workloads import WorkloadSettings


def workload_settings(
    tp: int | None,
    tokens: str | None,
    context: str | None,
    *,
    requested_only: bool = False,
    **variant: str | None,
) -> WorkloadSettings:
    chosen = frozenset(name for name, value in variant.items() if value)
    return WorkloadSettings(
        tp, _sizes("--tokens", tokens), _sizes("--context", context), chosen, requested_only
    )


def _sizes(option: str, text: str | None) -> tuple[int, ...]:
    if text is None:
        return ()
    items = [item.strip() for item in text.split(",")]
    # No leading zeros: 4,096 is a thousands mark, not the counts 4 and 96.
    if not all(re.fullmatch("[1-9][0-9]{0,19}", item) for item in items):
        raise InputError(f"{option} is {text!r}; give positive whole numbers, as in 1,16,4096")
    return tuple(checked_size(option, int(item)) for item in items)
