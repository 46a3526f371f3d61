"""From one layer to its file: asks the engine, searches, and writes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from tilepick.datagen.store.folder import Writer
from tilepick.datagen.store.journal import Journal
from tilepick.datagen.store.load import stored_timings
from tilepick.datagen.workloads.experts import ExpertLayer
from tilepick.integrations.moe.baselines import Baselines, ask_baselines
from tilepick.integrations.moe.declaration import LAYER
from tilepick.integrations.moe.engines import TOKEN_COUNTS, Config, Engine
from tilepick.integrations.moe.files import TunedFile
from tilepick.integrations.moe.search import Entry, LayerSearch
from tilepick.integrations.moe.server import Checkpoint
from tilepick.kernels.op_files.torch_runner import TorchRunner
from tilepick.kernels.runner import Timing
from tilepick.kernels.workers.local import open_supervised
from tilepick.kernels.workers.supervised import Limits
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem

BUDGET_SECONDS = 170


@dataclass(frozen=True)
class Tuning:
    engine: Engine
    model: Checkpoint
    jobs: int
    tokens: Sequence[int] = TOKEN_COUNTS  # those to measure
    data: Path | None = None
    backend: str | None = None
    seed: int = 0

    def problems(self, search: LayerSearch) -> list[Problem]:
        return layer_problems(self.engine.op(), search.baselines.layer, self.tokens)

    @contextmanager
    def open(self, report: Callable[[str], None] = lambda text: None) -> Iterator[LayerSearch]:
        op = self.engine.op()
        with ExitStack() as stack:
            # Every process has to import the engine, so they all do it at once.
            threads = stack.enter_context(ThreadPoolExecutor())
            asked = threads.submit(
                ask_baselines, self.engine, self.model, sorted({*TOKEN_COUNTS, *self.tokens})
            )
            runner = stack.enter_context(self.open_runner())
            search = LayerSearch(runner, asked.result(), self.seed, report=report)
            if self.data:
                journal = stack.enter_context(closing(Journal(Writer(self.data, op, runner.device).write)))
                known = stored_timings(self.data, op, runner.device, "cold")
                search = replace(search, known=known, store=journal.add)
            yield search

    @contextmanager
    def open_runner(self) -> Iterator[TorchRunner]:
        """Opens a runner with the engine imported in its worker and in its compilers."""
        op = self.engine.op()
        first = layer_problems(op, self.model.layer, self.tokens)[0]
        with ThreadPoolExecutor() as threads, closing(open_supervised(op, self.backend, Limits())) as runner:
            compilers = threads.submit(runner.build, runner.pool(first.variant)[: self.jobs], self.jobs)
            # The search says what does not fit.
            with suppress(MemoryError):
                runner.measure(first, [], Timing())
            compilers.result()
            yield cast(TorchRunner, runner)

    def file(self, search: LayerSearch, out: Path) -> TunedFile:
        own = search.baselines
        return TunedFile(self.engine, own.layer, out, own.file_name, search.runner.toolchain)


def file_entries(own: Baselines, entries: Sequence[Entry]) -> dict[int, Config]:
    """Add to the entries what each other usual count runs today, or it would get its neighbour's."""
    return (own.tuned or own.default) | {entry.tokens: entry.config for entry in entries}


def layer_problems(op: Op, layer: ExpertLayer, tokens: Sequence[int]) -> list[Problem]:
    sizes = [getattr(layer, name) for name in LAYER]
    return [op.make([count, *sizes], (layer.dtype,)) for count in sorted(set(tokens))]
