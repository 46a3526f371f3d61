"""A kernel under tilepick's tuner that launches nothing, and takes its times from a table."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import triton
from triton.runtime.errors import OutOfResources

from tilepick.integrations.triton import autotune

_OPTIONS = ("num_warps", "num_stages")


def _body() -> None:
    """The tuner identifies a kernel by its function."""


class TableKernel:
    """Its key is all of its sizes. `tried` gathers the configurations that were timed, or that failed."""

    fn = staticmethod(_body)

    def __init__(self, settings: Mapping[str, Mapping[str, Any]], sizes: Sequence[str]) -> None:
        configs = {name: _config(each) for name, each in settings.items()}
        self.arg_names = [*sizes, *sorted({name for config in configs.values() for name in config.kwargs})]
        self._names = {frozenset(config.all_kwargs().items()): name for name, config in configs.items()}
        assert len(self._names) == len(configs), "two configurations have the same settings"
        self._tuned = autotune(list(configs.values()), sizes, do_bench=self._do_bench)(self)
        self._times: Mapping[str, float] = {}
        self._launched = ""
        self.tried: set[str] = set()

    def call(self, sizes: Mapping[str, int], times: Mapping[str, float]) -> float:
        """Returns the time of what the tuner launches. A configuration that `times` lacks fails."""
        self._times, self.tried = times, set()
        self._tuned.run(*sizes.values(), grid=(1,), warmup=False)
        return times[self._launched]

    def run(self, *sizes: int, grid: Any, warmup: bool, **settings: Any) -> None:
        self._launched = self._names[frozenset(settings.items())]
        if self._times.get(self._launched, math.inf) == math.inf:
            self.tried.add(self._launched)
            raise OutOfResources(1, 0, "a time in the table")

    def _do_bench(self, launch: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
        launch()
        self.tried.add(self._launched)
        return [self._times[self._launched] / 1e3] * len(quantiles)


def _config(settings: Mapping[str, Any]) -> Any:
    options = {name: value for name, value in settings.items() if name in _OPTIONS}
    return triton.Config({name: value for name, value in settings.items() if name not in options}, **options)
