"""Counts the calls that tilepick's kernels ran, and those left to PyTorch."""

from collections import defaultdict
from typing import Any, TypeAlias

from torch import Tensor

# A kernel's result, or the reason why the call is left to PyTorch.
Outcome: TypeAlias = Tensor | str

_run: dict[str, int] = defaultdict(int)
_left: dict[tuple[str, str], int] = defaultdict(int)


def counted(function: str, outcome: Outcome) -> Tensor | None:
    """Count a call, and return its result, or None if it is left to PyTorch."""
    if isinstance(outcome, str):
        _left[function, outcome] += 1
        return None
    _run[function] += 1
    return outcome


def stats(*, reset: bool = False) -> dict[str, Any]:
    """Count this process's calls, by function and by who ran them.

    The result is `{"run": {function: calls}, "left_to_pytorch": {function: {reason: calls}}}`.

    `reset` starts the counts again afterwards.
    """
    left: dict[str, dict[str, int]] = {}
    for (function, reason), calls in sorted(_left.copy().items()):
        left.setdefault(function, {})[reason] = calls
    result = {"run": dict(_run), "left_to_pytorch": left}
    if reset:
        _run.clear()
        _left.clear()
    return result
