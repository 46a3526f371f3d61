"""The promotion gate: whether a candidate model may replace the current one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilepick.ops.problem import Variant


class Criterion(NamedTuple):
    """One score of both models on the same problems, of which more is better."""

    gain: float  # the candidate's score less the current model's
    margin: float  # the loss that is put down to noise, or is tolerated
    description: str


class Evidence(NamedTuple):
    """How a candidate and the current model did on problems that both were tried on."""

    criteria: Sequence[Criterion] = ()  # the most important first
    failures: int = 0  # the candidate's picks that do not work
    current_failures: int = 0
    current_answers: bool = True  # whether the current model has a pick for any of the problems


class Decision(NamedTuple):
    passed: bool
    reason: str


@dataclass(frozen=True)
class Gate:
    """Passes a candidate that loses no variant, fails no more often, and is no worse on any criterion.

    `tolerance` widens each criterion's margin. With `must_gain`, the candidate must also be the better on
    the first criterion on which the two differ.
    """

    tolerance: float = 0.0
    must_gain: bool = False

    def judge(self, evidence: Evidence, lost: Collection[Variant] = ()) -> Decision:
        """Decides on the evidence. `lost` are the variants that only the current model serves."""
        criteria, failures, current_failures, current_answers = evidence
        if lost:
            return Decision(False, f"the candidate has no {', '.join(map(' '.join, sorted(lost)))} kernels")
        if not current_answers:
            return Decision(True, "the current model has no answer to any held-out problem")
        if failures > current_failures:
            return Decision(
                False,
                f"{failures} of the candidate's picks fail, and {current_failures} of the current model's",
            )
        if not criteria:
            return Decision(
                False, "none of the current model's kernels was measured; measure more of the pool"
            )
        no_worse = all(each.gain >= -each.margin - self.tolerance for each in criteria)
        gains = next((each.gain > 0 for each in criteria if each.gain), False)
        reason = ". Also ".join(each.description for each in criteria)
        return Decision(no_worse and (gains or not self.must_gain), reason)
