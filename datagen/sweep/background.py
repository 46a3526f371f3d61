"""A call that runs in another process while the sweep goes on."""

from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any, Generic, TypeVar

from tilepick.kernels.workers.child import Child

T = TypeVar("T")


class BackgroundCall(Generic[T]):
    """A thread would take the GIL from those that feed the GPUs, and would hold up the exit."""

    def __init__(self, function: Callable[..., T], *arguments: Any) -> None:
        # OpenMP's threads spin for each other, which is very slow while compilers hold the cores.
        self._child: Any = Child({"OMP_NUM_THREADS": "1"})
        self._child.send(function, *arguments)

    def done(self) -> bool:
        return bool(wait([self._child], 0))

    def result(self) -> T:
        try:
            return self._child.receive()
        finally:
            self._child.kill()
