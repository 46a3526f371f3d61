"""A kernel as the rest of tilepick sees it: a name, traits, and exact rules for what it can run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

from tilepick.formula import function
from tilepick.ops.problem import Problem

Trait = int | float | bool | str
# Triton kernels multiply a stride by up to 512 rows in 32 bits, and add that to a 64-bit tile address.
LARGEST_ROW_STRIDE = 2**22 - 1


class Traits(dict[str, Any]):
    """Traits are read-only: picks are cached and shared, so one caller must not change what another gets."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a kernel's traits are read-only; copy them with dict(traits)")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return Traits, (dict(self),)


class Rule(NamedTuple):
    """A rule is a formula over the problem's sizes that must hold, such as `k % 8 == 0`, and why."""

    test: str
    why: str


def multiple_of(size: str, step: int, why: str) -> list[Rule]:
    """Return the rule that `size` divides by `step`, or none when every size does."""
    return [Rule(f"{size} % {step} == 0", why)] if step > 1 else []


@dataclass(frozen=True)
class Kernel:
    """A kernel is one configuration.

    A trait named like a variant field, such as `dtype`, must match the problem.
    """

    name: str
    traits: Mapping[str, Any] = field(default_factory=Traits, hash=False)
    rules: tuple[Rule, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "traits", Traits(self.traits))

    def with_stated(self, stated: Mapping[str, Trait]) -> Kernel:
        """Return the kernel with further traits.

        Its own prevail, except that a name gives only a floor on shared memory.
        """
        traits = {**stated, **self.traits}
        if isinstance(used := stated.get("shared_bytes"), int):
            traits["shared_bytes"] = max(used, traits["shared_bytes"])
        return replace(self, traits=traits)

    def refusal(self, problem: Problem) -> str | None:
        """Return why this kernel cannot run the problem; None when it can."""
        for name, value in problem.built_for(self.traits).items():
            if value != getattr(problem, name):
                return f"it is built for {name} {value}"
        sizes = problem.sizes
        for rule in self.rules:
            if not function(rule.test, problem.size_fields)(*sizes):
                return f"it needs {rule.test} ({rule.why})"
        return None

    def supports(self, problem: Problem) -> bool:
        return self.refusal(problem) is None


@dataclass(frozen=True)
class Pick(Kernel):
    """A pick is the kernel chosen for a problem.

    `source` is "measured" (the winner when this very problem was timed), "model", "other_device" (a model
    trained on another device), "other_variant" (one trained on a twin, such as fp16 for bf16), "analytical"
    (an estimate, for want of a model) or "pinned".
    `extrapolated` is true when the problem lies outside the sizes that the model was trained on.
    `config` has its settings as the op spells them, without what was learned of its binary.
    """

    source: str = "model"
    extrapolated: bool = False
    config: Mapping[str, Any] = field(default_factory=Traits, compare=False, repr=False)
