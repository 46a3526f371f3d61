"""What the parts that decide a launch share: a route, and the kernel that it is for."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

from tilepick.integrations.tuner.calls import KernelCall
from tilepick.integrations.tuner.identity import identify, name_of
from tilepick.integrations.tuner.knowledge import Knowledge
from tilepick.integrations.tuner.picking import Picker
from tilepick.integrations.tuner.problems import TunedProblem
from tilepick.integrations.tuner.progress import ProgressLine
from tilepick.integrations.tuner.trial import Trial
from tilepick.integrations.tuner.usage import UsageLog


@dataclass(slots=True)
class Route:
    """What the calls of one signature launch. It holds for as long as the autotuner's cache has `kept`."""

    key: tuple[Any, ...]  # Triton's
    problem: TunedProblem
    kept: Any = None
    config: Any = None  # None leaves the call to Triton
    reason: str | None = None  # for that
    resets: bool = False  # whether `reset_to_zero` is due before the launch
    fallbacks: list[Any] = field(default_factory=list)  # for a configuration that turns out not to launch
    # An open route launches `kept`, and a better configuration is still to be looked for.
    is_open: bool = False
    launches: int = 0
    next_look: float = 0.0
    looks: int = 0
    launch_seconds: float = 0.0  # an estimate
    race_seconds: float = 0.0  # an estimate, once a race is known to be needed


class TunedKernel:
    """An autotuner with one list of configurations, and the options that the changed import gave it."""

    def __init__(self, autotuner: Any) -> None:
        self.autotuner = autotuner
        self.reference: Callable[..., Any] | None = getattr(autotuner, "tilepick_reference", None)
        self.check: bool = getattr(autotuner, "tilepick_check", True)
        self.model = getattr(autotuner, "tilepick_model", None)
        self.names = list(dict.fromkeys(map(name_of, autotuner.configs)))
        self.identity = identify(autotuner, self.reference)
        self.knowledge = Knowledge(self.identity, self.names)
        self.usage = UsageLog(self.identity, self.knowledge.journal)

    def needs_a_check(self, name: str, problem: TunedProblem, order: Sequence[str]) -> bool:
        """Returns whether a prediction must be tried on copies before it is launched."""
        knowledge = self.knowledge
        is_doubted = self.check and (not knowledge.is_compared or knowledge.witnesses(name, problem, order))
        return bool(self.reference or is_doubted)

    @contextmanager
    def picker(
        self,
        call: KernelCall,
        problem: TunedProblem,
        configs: Mapping[str, Any],
        order: Sequence[str],
        pruned: Sequence[str] = (),
        may_compile: bool = True,
    ) -> Iterator[Picker]:
        shown_at = 0.0

        def report(done: int, total: int) -> None:
            nonlocal shown_at
            if time.monotonic() - shown_at > 0.1:
                shown_at = time.monotonic()
                line.show(done, total)
                self.knowledge.journal.show_life()

        with (
            closing(ProgressLine(self.identity.name)) as line,
            Trial(call, configs, report, may_compile) as trial,
        ):
            yield Picker(trial, self.knowledge, problem, order, pruned, self.reference, self.check)
