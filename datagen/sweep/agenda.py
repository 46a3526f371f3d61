"""Hands out a run's problems, in order, as their kernels get built."""

import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence

from tilepick.datagen.shapes import in_useful_order, time_shares
from tilepick.kernels.runner import Runner
from tilepick.ops.problem import Problem, Variant

# Problems that would each take more than this share of the budget wait until the others are done.
_LARGE_SHARE = 0.02


def measuring_order(
    runner: Runner,
    costs: Mapping[Problem, float],
    calls: Mapping[Problem, int],
    outdated: Collection[Problem],
    seconds: float,
) -> list[Problem]:
    """Puts first the problems that cover the most of the user's time for each second of measuring."""
    # A list that names each problem once says nothing of where the time goes.
    shares = time_shares(runner.op, runner.device, calls) if max(calls.values(), default=0) > 1 else {}
    large = _LARGE_SHARE * seconds
    return sorted(
        in_useful_order(costs),
        key=lambda p: (-shares.get(p, 0) / costs[p], max(costs[p], large), p not in outdated),
    )


class Agenda:
    """A queue of problems for any thread. A variant that is built late catches up, as its turn has come."""

    def __init__(self, order: Sequence[Problem], deadline: float | None) -> None:
        self._queues: dict[Variant, deque[tuple[int, Problem]]] = {}
        for place, problem in enumerate(order):
            self._queues.setdefault(problem.variant, deque()).append((place, problem))
        self.variants = list(self._queues)
        self.error: BaseException | None = None  # the first that stopped the run
        self.stopped = False
        self._ready: set[Variant] = set()
        self._deadline, self._changed = deadline, threading.Condition()

    def __len__(self) -> int:
        with self._changed:
            return sum(map(len, self._queues.values()))

    def release(self, variants: Iterable[Variant]) -> None:
        with self._changed:
            self._ready.update(variants)
            self._changed.notify_all()

    def stop(self, error: BaseException | None = None) -> None:
        with self._changed:
            if not self.stopped:
                self.stopped, self.error = True, error
            self._changed.notify_all()

    def take(self) -> Problem | None:
        """Returns the next problem once its kernels are built, or None if no problem or no time is left."""
        with self._changed:
            while not self.stopped and any(self._queues.values()):
                if ready := [self._queues[variant] for variant in self._ready if self._queues[variant]]:
                    return min(ready, key=lambda queue: queue[0][0]).popleft()[1]
                left = threading.TIMEOUT_MAX if self._deadline is None else self._deadline - time.monotonic()
                if not self._changed.wait(min(left, threading.TIMEOUT_MAX)):
                    break
            return None
