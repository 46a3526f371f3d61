"""One call of a tuned kernel, and what Triton's autotuner would do with it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tilepick.integrations.tuner.compiling import Compilation, needed_by
from tilepick.integrations.tuner.identity import jit_function, name_of


@dataclass(frozen=True)
class KernelCall:
    autotuner: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def named(self) -> dict[str, Any]:
        return dict(zip(self.autotuner.arg_names, self.args, strict=False)) | self.kwargs

    def mapped(self, change: Callable[[Any], Any]) -> "KernelCall":
        kwargs = {name: change(value) for name, value in self.kwargs.items()}
        return KernelCall(self.autotuner, tuple(map(change, self.args)), kwargs)

    def private_autotuner(self) -> Any:
        """Triton keeps a call's arguments on the autotuner, where another thread would replace them."""
        private = copy.copy(self.autotuner)
        private.nargs = dict(zip(private.arg_names, self.args, strict=False))
        return private

    def allowed(self, by_perf_model: bool = True, as_triton: bool = False) -> dict[str, Any]:
        """Returns, by name, the configurations that the author's pruning leaves.

        A pruner may edit them in place. So it is given copies, but for the one time that Triton would ask it.
        """
        private = self.private_autotuner()
        if private.early_config_prune and not as_triton:
            private.configs = [copy.copy(config) for config in private.configs]
            for config in private.configs:
                config.kwargs = dict(config.kwargs)
        private.perf_model = private.perf_model if by_perf_model else None
        found: dict[str, Any] = {}
        for config in private.prune_configs(self.kwargs):
            found.setdefault(name_of(config), config)
        return found

    def launch(self, config: Any) -> Any:
        self.autotuner.best_config = config
        if config.pre_hook is not None:
            config.pre_hook(self.named | config.all_kwargs())
        return self.autotuner.fn.run(*self.args, **self.kwargs, **config.all_kwargs())

    def compiled(self, config: Any) -> Any:
        """Returns the configuration's binary for these arguments, and launches nothing."""
        if config.pre_hook is not None:
            config.pre_hook(self.named | config.all_kwargs())
        return self.autotuner.fn.run(*self.args, **self.kwargs | {"warmup": True}, **config.all_kwargs())

    def compilation(self, config: Any) -> Compilation | None:
        """Returns what a launch would have to compile first, if anything."""
        jitted = jit_function(self.autotuner)
        return needed_by(lambda: self.compiled(config), jitted.__name__) if jitted else None
