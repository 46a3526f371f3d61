"""Looks for a better configuration at other sizes of a key.

Triton would not, so all of this is on a budget.
"""

import time
from collections.abc import Mapping
from typing import Any

from tilepick.integrations.tuner.budget import Budget
from tilepick.integrations.tuner.calls import KernelCall
from tilepick.integrations.tuner.compiling import Compilation, ForkedCompilers
from tilepick.integrations.tuner.first_calls import KeyPick
from tilepick.integrations.tuner.records import BY_TRITON, PREDICTED, RECALLED, Record
from tilepick.integrations.tuner.routes import Route, TunedKernel
from tilepick.integrations.tuner.trial import NotCompiledError, is_capturing
from tilepick.integrations.tuner.trouble import NeedsTritonError

_MOST_CANDIDATES = 24
# What a race is taken to cost before it has run: so many timings, of so many launches each.
_TIMINGS, _LAUNCHES = 8, 3
# Even a look that finds no credit takes the host a while, so each waits longer for the next.
_RETRY_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 1.0

_budget = Budget()
_compilers: ForkedCompilers | None = None


class Exploration:
    """One look at an open route. It closes the route, or says when to look again."""

    def __init__(self, kernel: TunedKernel, call: KernelCall, route: Route, pick: KeyPick) -> None:
        self._kernel, self._knowledge = kernel, kernel.knowledge
        self._call, self._route, self._pick, self._problem = call, route, pick, route.problem

    def recall(self, may_stall: bool = False) -> bool:
        """Switches to what an earlier race found, and returns whether there was one.

        It costs next to nothing.
        """
        record = next(filter(self._settles, self._knowledge.recall(self._problem)), None)
        if record is None:
            return False
        if record.pick == self._pick.name or self._pick.name in record.disagreed:
            self._route.is_open = False
        elif record.pick in (allowed := self._candidates()):
            self._switch(allowed[record.pick], may_stall)
        else:
            return False
        if not self._route.is_open:
            self._kernel.usage.note(self._problem, RECALLED, 0.0, is_extra=True)
        return True

    def look(self) -> None:
        route, started = self._route, time.monotonic()
        if not route.looks:
            route.launch_seconds = self._knowledge.estimate(self._problem)[0]
        route.looks += 1
        pause = min(route.looks * _RETRY_SECONDS, _LONGEST_PAUSE_SECONDS)
        route.next_look = started + pause
        if is_capturing() or _is_compiling() or not self._is_affordable():
            return
        how = None
        with _budget.spending():
            try:
                self._knowledge.refresh()
                how = None if self.recall() else self._decide()
            except NotCompiledError as error:
                _compile_in_the_background(error.compilations)
            except NeedsTritonError:
                route.is_open = False
        self._kernel.usage.note(self._problem, how, time.monotonic() - started, is_extra=True)

    def _is_affordable(self) -> bool:
        route = self._route
        return _budget.allows(id(route), route.race_seconds, route.launches * route.launch_seconds)

    def _decide(self) -> str | None:
        """Returns how the pick was made, if it was."""
        kernel, route, baseline = self._kernel, self._route, self._pick.name
        candidates = self._candidates()
        if candidates.keys() <= {baseline}:
            route.is_open = False
            return None
        order, near = self._knowledge.predict(self._problem, candidates)
        near = near and not self._knowledge.is_disputed
        # Any other prediction is first compared with the key's pick, which Triton would launch.
        if near and order[0] == baseline:
            route.is_open = False
            return PREDICTED
        route.launch_seconds, timing_seconds = self._knowledge.estimate(self._problem)
        timings = 1 if near else min(len(order), _TIMINGS)
        route.race_seconds = max(
            route.race_seconds, timings * (timing_seconds + _LAUNCHES * route.launch_seconds)
        )
        if not self._is_affordable():
            return None
        configs = {**candidates, baseline: route.kept}
        with self._knowledge.journal.turn(wait=False) as is_our_turn:
            if not is_our_turn:
                return None
            with kernel.picker(self._call, self._problem, configs, order, may_compile=False) as picker:
                record = picker.confirm(order[0], baseline) if near else None
                entrants = order[:_MOST_CANDIDATES]
                record = record or picker.switch(
                    self._knowledge.strategy(self._problem, entrants), entrants, baseline
                )
            if record is None:
                route.race_seconds *= 2
                return None
            self._knowledge.add(record)
        self._switch(configs[record.pick])
        return record.how

    def _candidates(self) -> Mapping[str, Any]:
        allowed, record = self._call.allowed(), self._pick.record
        if not self._knowledge.is_disputed:
            return allowed
        return {name: config for name, config in allowed.items() if record and name in record.agreed}

    def _settles(self, record: Record) -> bool:
        """Where configurations disagree, the record must have compared this very pick."""
        is_compared = self._pick.name in (record.pick, *record.agreed, *record.disagreed)
        return is_compared or not (self._knowledge.is_disputed or record.how == BY_TRITON)

    def _switch(self, config: Any, may_stall: bool = False) -> None:
        """A launch waits for the compiler only if the key's pick would have had to."""
        route, call = self._route, self._call
        if config != route.kept:
            may_stall = may_stall or config.pre_hook or route.kept.pre_hook
            if not may_stall and (needed := call.compilation(config)) and not call.compilation(route.kept):
                route.is_open = not needed.complaint
                if route.is_open and not _is_compiling():
                    _compile_in_the_background({"": needed})
                return
            route.config, route.fallbacks = config, [route.kept]
        route.is_open = False


def _is_compiling() -> bool:
    if _compilers and _compilers.running:
        _compilers.finished(0)
        if not _compilers.running:
            # Left to this process, one that was lost would stall a launch, or crash the program.
            for lost in _compilers.pending.values():
                lost.refuse("it did not compile in the background")
    return bool(_compilers and _compilers.running)


def _compile_in_the_background(compilations: Mapping[str, Compilation]) -> None:
    global _compilers
    _compilers = ForkedCompilers(compilations, background=True)
