"""What the suites that call `tilepick.integrations` share."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks._environment import variable_set
from tilepick.devices.discovery import host_gpu, local_device
from tilepick.errors import DeviceError
from tilepick.kernels.ops.gemm.torch import torch_version
from tilepick.selection.locate import MODEL_VARIABLE

_GRAPH_MS = 50


class Place(NamedTuple):
    device: str
    dtype: Any

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    def facts(self) -> dict[str, str]:
        return {"device": local_device().card, "dtype": str(self.dtype), "versions": torch_version()}

    def synchronize(self) -> None:
        import torch

        if self.on_gpu:
            torch.cuda.synchronize()


def place() -> Place:
    """The GPU if there is one. On a CPU these suites only show that they work."""
    torch_version()
    import torch

    if host_gpu() is None:
        return Place("cpu", torch.float32)
    if not torch.cuda.is_available():
        raise DeviceError("this build of PyTorch cannot use the GPU; install one that can")
    return Place("cuda", torch.float16)


def serving_from(model: Path | None) -> AbstractContextManager[None]:
    """A model answers for its own op. The other op keeps the one that it had."""
    earlier = os.environ.get(MODEL_VARIABLE, "")
    return variable_set(MODEL_VARIABLE, os.pathsep.join([str(model or ""), earlier]))


def eager_us(work: Callable[[], object], where: Place, launches: int = 1, samples: int = 15) -> float:
    """Wall time, the host's part included."""
    laps = []
    for _ in range(samples):
        where.synchronize()
        start = time.perf_counter()
        for _ in range(launches):
            work()
        where.synchronize()
        laps.append((time.perf_counter() - start) * 1e6 / launches)
    return median(laps)


def device_us(work: Callable[[], object], where: Place) -> float:
    """On a GPU, the replay of a graph from a cold cache."""
    if not where.on_gpu:
        return eager_us(work, where)
    import torch
    from triton.testing import do_bench

    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return 1e3 * do_bench(graph.replay, warmup=_GRAPH_MS // 5, rep=_GRAPH_MS, return_mode="median")
