"""One problem of a Python op file: its inputs, its answer, and each configuration's verdict and time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from tilepick.errors import CaptureError, last_words
from tilepick.kernels.measuring.race import CHECKS, THRIFTY_ROUNDS, race
from tilepick.kernels.measuring.stopwatch import launches_in_a_sample
from tilepick.kernels.measuring.torch_answer import Answer, Tensor, bound_for
from tilepick.kernels.measuring.torch_timer import TorchTimer
from tilepick.kernels.measuring.verifier import verdict
from tilepick.kernels.op_files.tensors import Inputs, tensors_in
from tilepick.kernels.runner import Measurement, Timing
from tilepick.ops.torch_op import TorchOp

Launch = Callable[..., Any]

_PROBES = 3
_MOST_COPIED_BYTES = 1 << 30
_QUORUM, _MOST_ANSWERS = 3, 8
_LONGEST_REASON = 300
# How launches and Triton say that a configuration does not suit a problem or a device.
_REFUSALS = ("AssertionError", "ValueError", "NotImplementedError", "OutOfResources", "OutOfMemoryError")
_COMPILER_ERRORS = ("CompilationError", "CompileTimeAssertionFailure", "PTXASError")
# When every configuration raises one of these, it is the file that is wrong.
_MISTAKES = (TypeError, NameError, AttributeError, LookupError, ImportError)


@dataclass
class _Tally:
    answer: Answer
    votes: int = 1


class Trial:
    def __init__(self, op: TorchOp, inputs: Inputs) -> None:
        self._op, self.inputs = op, inputs
        self._watched = False  # whether a launch has been seen to leave the inputs alone
        self._mistakes: dict[str, Exception] = {}
        self.answer: Answer | None = None
        if op.reference:
            try:
                outputs = tensors_in(inputs.call(op.reference))
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                raise op.raised("reference", error) from error
            self.answer = Answer(outputs)
            if not self.answer.has_numbers:
                raise op.mistake("reference", "it returned no finite value; return what launch should")
            if inputs.overran():
                raise op.mistake("reference", "it wrote past the end of a tensor; mask its stores")
            inputs.poison(outputs)
            inputs.found_changed()

    def run(self, name: str, launch: Launch) -> list[Tensor] | Measurement:
        """Gives the launch's outputs, or its failure. It raises if the launch has broken the device."""
        try:
            outputs = tensors_in(self.inputs.call(launch))
        except Exception as error:
            if self.inputs.tensors[0].is_cuda:
                torch.cuda.synchronize()
            self.inputs.overran()  # so that the next launch is not blamed
            return self._failure(name, error)
        if self.inputs.overran():
            self.inputs.poison(outputs)
            return Measurement(name, "wrong", "it wrote past the end of a tensor")
        if not outputs:
            raise self._op.mistake("launch", "it returned no tensor; return the output, even if in place")
        if not self._watched:
            self._watched = True
            if self.inputs.found_changed():
                return self.run(name, launch)
        return outputs

    def vote(self, launches: Iterable[tuple[str, Launch]], quorum: float = _QUORUM) -> int:
        """Takes for the answer what most configurations agree on. Returns how many do; 0 for a tie.

        The count ends as soon as `quorum` of them agree.
        """
        self.answer = None
        tallies: list[_Tally] = []
        for name, launch in launches:
            self._watched = False
            if isinstance(outputs := self.run(name, launch), Measurement):
                continue
            bound = self._tolerance(outputs)
            if tally := next((f for f in tallies if f.answer.error(outputs) <= bound), None):
                tally.votes += 1
            elif len(tallies) < _MOST_ANSWERS and (answer := Answer(outputs)).has_numbers:
                tallies.append(_Tally(answer))
            self.inputs.poison(outputs)
            if tally and tally.votes >= quorum:
                break
        votes = sorted((tally.votes for tally in tallies), reverse=True)
        if not votes or votes[1:2] == votes[:1]:
            return 0
        self.answer = max(tallies, key=lambda tally: tally.votes).answer
        return votes[0]

    def verify(self, name: str, launch: Launch) -> Measurement:
        """Launches a configuration once, and compares its outputs with the answer."""
        if isinstance(outputs := self.run(name, launch), Measurement):
            return outputs
        if self.answer is None:
            return Measurement(name, "wrong", "no result has a majority; give the op a reference")
        shapes, bound = [tuple(output.shape) for output in outputs], self._tolerance(outputs)
        error = self.answer.error(outputs)
        self.inputs.poison(outputs)
        # It may be the one before that wrote to an input.
        if error > bound and self.inputs.found_changed():
            return self.verify(name, launch)
        if shapes != self.answer.shapes:
            return Measurement(
                name, "wrong", f"its outputs have the shapes {shapes}, not {self.answer.shapes}"
            )
        return verdict(name, error, bound)

    def race(
        self,
        verdicts: Sequence[Measurement],
        launches: Mapping[str, Launch],
        timer: TorchTimer,
        timing: Timing,
    ) -> list[Measurement]:
        """Times those that passed. In a cold sample each launch has its own copy of the inputs."""
        inputs, warm = self.inputs, timing.cache == "warm"
        passed = {result.kernel: launches[result.kernel] for result in verdicts if result.status == "ok"}
        if not passed:
            return list(verdicts)
        inputs.found_changed()
        # Verifying ran them under a mode, so torch.compile has yet to compile them as they are timed.
        for launch in passed.values():
            inputs.restore(inputs.tensors)
            launch(*inputs.arguments)
        rough_us = min(self._probe(launch, timer) for launch in list(passed.values())[:_PROBES])
        count = launches_in_a_sample(rough_us, timing.repeat)
        if not warm:
            count = min(count, 1 + _MOST_COPIED_BYTES // max(inputs.size, 1))
        slots = [inputs.copy() if index and not warm else inputs.arguments for index in range(count)]
        tensors = [tensors_in(slot) for slot in slots]

        def restore() -> None:
            for slot in tensors:
                inputs.restore(slot)

        clock = timer.clock(
            {name: [partial(launch, *slot) for slot in slots] for name, launch in passed.items()},
            restore,
            warm_ups=max(timing.warmup, 1) * warm,
        )

        def verify(names: Sequence[str]) -> list[Measurement]:
            return [self.verify(name, launches[name]) for name in names]

        results = race(verdicts, clock, THRIFTY_ROUNDS, verify=verify, seed=timing.seed)
        if timer.captures and (times := {x.kernel: x.time_us for x in results if x.time_us}):
            # A configuration that leaves work out of its graph is likely to have won.
            self._probe(passed[min(times, key=times.__getitem__)], timer)
        return results

    def _probe(self, launch: Launch, timer: TorchTimer) -> float:
        """Times one launch. A kernel on another stream is left out of a graph, which then seems very fast."""
        outputs: list[Tensor] = []

        def work() -> None:
            outputs[:] = tensors_in(launch(*self.inputs.arguments))

        def restore() -> None:
            self.inputs.poison(outputs)
            self.inputs.restore(self.inputs.tensors)

        (sample,) = timer.clock({"probe": [work]}, restore)({"probe": 0.0})
        differs = timer.captures and not (
            self.answer and self.answer.error(outputs) <= self._tolerance(outputs)
        )
        # The graph is not to blame for a launch that also goes wrong outside it.
        if differs and all(self.verify("probe", launch).status == "ok" for _ in range(CHECKS)):
            raise CaptureError(
                "replaying it gives another result, as when a kernel ignores the current stream"
            )
        return sample.samples_us[0]

    def raise_common_mistake(self, names: list[str]) -> None:
        if names and all(name in self._mistakes for name in names):
            raise self._op.raised("launch", self._mistakes[names[0]])

    def _tolerance(self, outputs: list[Tensor]) -> float:
        given = self._op.tolerance
        return bound_for(self.inputs.tensors, outputs) if given is None else given

    def _failure(self, name: str, error: Exception) -> Measurement:
        kind = type(error).__name__
        if isinstance(error, _MISTAKES):
            self._mistakes[name] = error
        status = (
            "unsupported" if kind in _REFUSALS else "build_failed" if kind in _COMPILER_ERRORS else "crashed"
        )
        return Measurement(name, status, f"{kind}: {last_words(str(error), _LONGEST_REASON)}")
