"""PyTorch's clock for the race: it times Python functions that launch kernels on the current stream."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from tilepick.errors import CaptureError
from tilepick.kernels.measuring.race import Clock
from tilepick.kernels.measuring.stopwatch import Sample, Stopwatch, Stream
from tilepick.kernels.runner import Measurement

Work = Callable[[], Any]

# Reading this much lasts long enough for the host to queue a graph's replay behind it.
_LEAST_FLUSH_BYTES = 192 << 20
_SPACER_ELEMENTS = 1024
# Some 150 µs, which is several times what the host takes to launch a Triton kernel.
_LEAD_CYCLES = 300_000


class TorchTimer:
    """With `graphs`, a GPU's launches are captured, so that no host time counts.

    Without, each is queued behind a pause of the device, which hides the host's time unless a launch waits
    for the device. That way disturbs no other thread, so it is the one for a process that is not our own.
    """

    def __init__(self, device: Any, cache_bytes: int, graphs: bool = True) -> None:
        self._device, on_gpu = torch.device(device), torch.device(device).type != "cpu"
        self.captures = on_gpu and graphs
        self._flush_bytes = max(4 * cache_bytes, _LEAST_FLUSH_BYTES) if on_gpu else 2 * cache_bytes
        self._flush_buffer: Any = None
        self._stream: Stream = (_GraphStream if self.captures else _EventStream if on_gpu else _HostStream)()
        self._pause: list[Work] = [partial(torch.cuda._sleep, _LEAD_CYCLES)] * (on_gpu and not graphs)
        if self.captures:
            spacer = partial(torch.zeros(_SPACER_ELEMENTS, dtype=torch.float32, device=device).add_, 1)
            spacer()  # a kernel cannot be loaded during a capture
            self._stopwatch = Stopwatch(self._stream, [self._flush()], spacer, spacer)
        else:
            idle = partial(torch.cuda._sleep, 0) if on_gpu else lambda: None
            self._stopwatch = Stopwatch(self._stream, self._pause, idle)

    def clock(
        self, launches: Mapping[str, Sequence[Work]], restore: Work | None = None, warm_ups: int = 0
    ) -> Clock:
        """A sample of a kernel is all of its `launches`, each of which should have operands of its own.

        Before it, `restore` runs and the caches are flushed. With `warm_ups`, the launches then run so many
        times untimed. A launch must have run before it is captured, and raises CaptureError if it cannot be.
        """
        before = [*filter(None, [restore]), *self._pause]
        if self.captures or not warm_ups:
            before.append(self._flush())
        prepared: dict[str, Sample] = {}

        def sample(names: Mapping[str, float]) -> list[Measurement]:
            for name in names:
                if name not in prepared:
                    ready = self._stopwatch.prepare(launches[name], before)
                    warm_up = partial(self._stream.replay, ready.graph)
                    prepared[name] = ready._replace(before=[*before, *[warm_up] * warm_ups])
            times = self._stopwatch.time([prepared[name] for name in names])
            return [Measurement(name, samples_us=(us,)) for name, us in zip(names, times, strict=True)]

        return sample

    def release_memory(self) -> None:
        """Frees the L2 flush buffer, and graphs' memory if that is much. Call it between clocks."""
        self._flush_buffer = None
        total = torch.cuda.get_device_properties(self._device).total_memory if self.captures else 0
        if isinstance(self._stream, _GraphStream) and torch.cuda.memory_reserved(self._device) > total / 3:
            self._stream.renew_pool()
            torch.cuda.empty_cache()

    def _flush(self) -> Work:
        """Reading leaves clean lines behind. Writing would make the timed kernel pay for the write-backs."""
        if self._flush_buffer is None:
            self._flush_buffer = torch.ones(self._flush_bytes // 4, dtype=torch.float32, device=self._device)
        return self._flush_buffer.sum


class _HostStream:
    """A launch is a function, and a graph is a list of them."""

    def launch(self, call: Work) -> None:
        call()

    def capture(self, calls: Sequence[Work]) -> Any:
        return calls

    def replay(self, graph: Any) -> None:
        for call in graph:
            call()

    def discard(self, graph: Any) -> None:
        """A graph goes when its last reference does."""

    def event(self) -> Any:
        return [0.0]

    def record(self, event: Any) -> None:
        event[0] = time.perf_counter()

    def elapsed_us(self, start: Any, end: Any) -> float:
        return (end[0] - start[0]) * 1e6

    def synchronize(self) -> None:
        """A function has ended by the time that it returns."""


class _EventStream(_HostStream):
    def event(self) -> Any:
        return torch.cuda.Event(enable_timing=True)

    def record(self, event: Any) -> None:
        event.record()

    def elapsed_us(self, start: Any, end: Any) -> float:
        return start.elapsed_time(end) * 1e3

    def synchronize(self) -> None:
        torch.cuda.current_stream().synchronize()


class _GraphStream(_EventStream):
    """Graphs share their memory, so one must not be replayed while another's results are needed."""

    def __init__(self) -> None:
        self._capturing = torch.cuda.Stream()
        self.renew_pool()

    def renew_pool(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        # A pool lasts as long as one of its graphs does.
        self._kept = torch.zeros(1, device="cuda").zero_()
        self._keeper = self.capture([self._kept.zero_])
        self._keeper.holds_no_weights = True  # or `patch` would join none while it lives

    def capture(self, calls: Sequence[Work]) -> Any:
        graph = torch.cuda.CUDAGraph()
        # torch.cuda.graph would collect garbage and empty the allocator's cache for each one.
        with torch.cuda.stream(self._capturing):
            try:
                graph.capture_begin(self._pool)
                try:
                    super().replay(calls)
                finally:
                    graph.capture_end()
            except RuntimeError as error:
                if "out of memory" in str(error):
                    raise
                raise CaptureError(str(error.__context__ or error).partition("\n")[0]) from None
        graph.replay()  # the first replay also uploads it
        return graph

    def replay(self, graph: Any) -> None:
        graph.replay()
