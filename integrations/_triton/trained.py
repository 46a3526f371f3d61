"""One version of an autotuned kernel as an op: its timings, its model, and that model's picks."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tilepick.devices.discovery import local_device
from tilepick.errors import ModelError, NoKernelError, TilepickError, TilepickWarning
from tilepick.home import is_file
from tilepick.integrations._triton.identity import digest, settings_of
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem
from tilepick.selection.locate import ModelLike, last_trained, named_model
from tilepick.selection.model_folder import MANIFEST, ModelFolder
from tilepick.selection.recordings import Recording
from tilepick.selection.select import generation, selector_for
from tilepick.selection.selector import Selector

_WARM_UP_PICKS = 100


class TunedOp:
    """`version` is the hash of the kernel's code and configurations. Rows and models carry it as `source`."""

    def __init__(self, op: Op, version: str, model: ModelLike | None) -> None:
        self.op, self._version, self._named = op, version, model
        fields = op.problem.size_fields, op.problem.variant_fields
        self._recording = Recording.named(f"{op.name}-{digest([version, *fields])}")
        self._model: ModelFolder | None = None
        self._generation: object = None
        self._recorder: Any = None
        self._warned: set[str] = set()

    def name_of(self, config: Any) -> str:
        return self.op.kernel(settings_of(config)).name

    def knows(self, problem: Problem) -> bool:
        """Whether there is a model, and it has seen the variant."""
        if self._model is None or self._generation != generation():
            self._generation, self._model = generation(), self._find_model()
        if self._model and problem.variant not in self._model.variants:
            self.warn(f"its model has not seen {' '.join(problem.variant)}, so that is tuned; train again")
            return False
        return self._model is not None

    def ranking(self, problem: Problem, allowed: Mapping[str, Any]) -> Iterator[Any]:
        """For a problem that it `knows`, the allowed configurations, best first. They are given by name.

        The order depends on the model and the problem alone, so every process gets the same.
        """
        model = self._model
        assert model
        selector, tried = selector_for(model.op, problem.variant, None, model.path), set()
        if not selector.picks:
            _warm_up(selector)
        with suppress(NoKernelError):
            tried.add(first := selector.pick(problem.sizes).name)
            if first in allowed:
                yield allowed[first]
        for name in (selector.names[index] for index in selector.candidates(problem.sizes)):
            if name in allowed and name not in tried:
                tried.add(name)
                yield allowed[name]
        # Where no result was ever wrong, the model's rules only say what was seen to run.
        if not model.manifest["provenance"].get("faulty_rows"):
            tried |= {selector.names[index] for index in selector.denied}
            rest = dict.fromkeys([*selector.names, *allowed])
            yield from (allowed[name] for name in rest if name in allowed and name not in tried)

    def record(self, problem: Problem, outcomes: Sequence[tuple[Any, Mapping[str, Any]]]) -> None:
        """A folder that cannot be written must not cost the caller its launch."""
        from tilepick.integrations._triton.recorder import Recorder

        self._recorder = self._recorder or Recorder(self._recording.data, self._version, local_device())
        kernels = {self.op.kernel(settings_of(config)): outcome for config, outcome in outcomes}
        try:
            self._recorder.add(self.op, problem, list(kernels.items()))
        except (TilepickError, OSError) as error:
            self.warn(f"its timings are not being recorded: {error}")

    def warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(f"{self.op.name}: {message}", TilepickWarning, stacklevel=2)

    def _find_model(self) -> ModelFolder | None:
        stale = None
        for model in self._models():
            if model.manifest.get("provenance", {}).get("source") != [self._version]:
                stale = stale or model
            elif model.op.problem is self.op.problem:
                return model
        if stale:
            self.warn(
                f"its source or its configurations are not those of the model in {stale.path}, "
                "so it is tuned again; then run `tilepick train`"
            )
        return None

    def _models(self) -> Iterator[ModelFolder]:
        """The one that was named, then the one trained last, which may be for another kernel of this name."""
        device = local_device()
        paths: list[Path | None] = [last_trained(self.op.name, device), self._recording.model(device.name)]
        for place in (self._named, *(path for path in paths if path and is_file(path / MANIFEST))):
            try:
                if model := named_model(self.op.name, place):
                    yield model
            except ModelError as error:
                self.warn(f"a model is passed over: {error}")


def _warm_up(selector: Selector) -> None:
    """A selector compiles each of its parts when first reached, which would slow a later launch tenfold."""
    measured = list(selector.measured)
    for sizes in measured[:: len(measured) // _WARM_UP_PICKS + 1]:
        with suppress(NoKernelError):
            # Beside each measured problem, and through the class, since this is no traffic to log.
            Selector.pick(selector, (sizes[0] + 1, *sizes[1:]))
