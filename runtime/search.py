"""The search loop: a strategy proposes candidates, and is told what measuring them gave.

A strategy is a generator. It yields a batch, is sent that batch's results, and returns when it has seen
enough. A candidate is anything hashable, and a result is whatever `measure` gives, such as a time.

>>> def climb(size):
...     times = yield [size, 2 * size]
...     while times[2 * size] < times[size]:
...         size *= 2
...         times = yield [size, 2 * size]
>>> search(climb(16), lambda sizes: {size: 10 + abs(size - 64) for size in sizes})
{16: 58, 32: 42, 64: 10, 128: 74}
"""

from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from contextlib import closing
from typing import TypeVar

Candidate = TypeVar("Candidate", bound=Hashable)
Result = TypeVar("Result")

Strategy = Generator[Sequence[Candidate], Mapping[Candidate, Result], None]


def search(
    strategy: Strategy[Candidate, Result],
    measure: Callable[[list[Candidate]], Mapping[Candidate, Result]],
    has_time: Callable[[], bool] = lambda: True,
) -> dict[Candidate, Result]:
    """Runs a strategy until it ends or `has_time` refuses a batch, and returns every result.

    No candidate is measured twice. One that `measure` leaves out is missing from what the strategy is sent.
    """
    results: dict[Candidate, Result] = {}
    asked: set[Candidate] = set()
    with closing(strategy):
        batch = next(strategy, None)
        while batch is not None and has_time():
            if new := [candidate for candidate in dict.fromkeys(batch) if candidate not in asked]:
                asked.update(new)
                results.update(measure(new))
            try:
                batch = strategy.send({each: results[each] for each in batch if each in results})
            except StopIteration:
                break
    return results


def exhaustive(candidates: Sequence[Candidate]) -> Strategy[Candidate, Result]:
    """The strategy that measures every candidate, in one batch."""
    yield candidates
