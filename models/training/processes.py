"""Shares out fits that do not depend on each other. Much of one holds the interpreter's lock."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed

from tilepick.models.dataset import Dataset

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
# Fewer rows are fitted in the time that it takes to start a process.
_MANY_ROWS = 20_000
# Each may take two gigabytes.
_MOST_PROCESSES = 4


def each_of(function: Callable[[_Item], _Result], items: Sequence[_Item], data: Dataset) -> Iterator[_Result]:
    """Map a function over work on parts of `data`, in processes where that pays.

    A declared op stays in this process, since another may be unable to import it.
    """
    processes = min(len(items), cpu_count(), _MOST_PROCESSES)
    if processes < 2 or len(data) < _MANY_ROWS or data.op.is_declared:
        return map(function, items)
    parallel = Parallel(processes, return_as="generator", batch_size=1, max_nbytes=None)
    return parallel(map(delayed(function), items))
