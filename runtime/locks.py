"""A lock and a cached attribute that a forked child can go on using."""

import os
from collections.abc import Callable
from contextlib import suppress
from threading import RLock
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")
_FORK_WAITS_SECONDS = 2


class ForkSafeLock:
    """This lock is reentrant, and free in a child, where the thread that held it does not exist.

    It is never collected.

    A fork first waits a while for the holder, since a child would also inherit the locks of the modules that
    the holder is importing.
    """

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._wait, after_in_parent=self._resume, after_in_child=self._renew)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._resume()

    def _wait(self) -> None:
        self._lock.acquire(timeout=_FORK_WAITS_SECONDS)

    def _resume(self) -> None:
        # Not held after a wait that timed out, nor by a child that was forked inside the block.
        with suppress(RuntimeError):
            self._lock.release()

    def _renew(self) -> None:
        self._lock = RLock()


class cached_property(Generic[_Value]):
    """This takes no lock, unlike functools' own before Python 3.12, so threads may each compute the value."""

    def __init__(self, compute: Callable[[Any], _Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
