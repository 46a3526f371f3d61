"""What runs on a dask worker: one run's use of that worker's GPU."""

import socket
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

import joblib

from tilepick.devices.description import Device
from tilepick.kernel import Kernel
from tilepick.kernels.backends import default_backend
from tilepick.kernels.runner import Build, Measurement, Timing
from tilepick.kernels.workers.local import gpus_for, open_monitored
from tilepick.kernels.workers.supervised import Limits
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem

# Two runs may share a worker that has several threads.
_ONE_TASK_A_GPU = threading.Lock()


class Facts(NamedTuple):
    device: Device
    backend: str
    toolchain: str
    driver_version: str
    timing_method: str | None
    builds_on_demand: bool
    op_version: str  # the source version that all kernels share, if the op launches them itself
    host: str
    nvidia_identity: str | None


class Session:
    """A session lives in a dask worker's memory as a task's result.

    Dask drops it when the client goes, however it goes, and that ends the timing worker.
    """

    def __init__(self, op: Op, backend: str | None, limits: Limits, jobs: int | None) -> None:
        self._backend, self._jobs = backend or default_backend(), jobs or joblib.cpu_count()
        self._gpu = next(iter(gpus_for(backend)), None)
        self._runner = open_monitored(op, backend, limits, self._gpu)

    def facts(self) -> Facts:
        runner, gpu = self._runner, self._gpu
        identity = gpu.identity if gpu and gpu.vendor == "nvidia" else None
        versions = runner.toolchain, runner.driver_version, runner.timing_method
        op_version = runner.source_version(Kernel("")) if runner.op.runner else ""
        return Facts(
            runner.device,
            self._backend,
            *versions,
            runner.builds_on_demand,
            op_version,
            socket.gethostname(),
            identity,
        )

    def build(self, kernels: Sequence[Kernel]) -> list[Build]:
        return self._runner.build(kernels, self._jobs)

    def measure(
        self, problem: Problem, kernels: Sequence[Kernel], timing: Timing, seconds: float | None
    ) -> list[Measurement]:
        """Measure a problem.

        Hosts do not share a clock, so the deadline comes as the seconds that are left.
        """
        deadline = None if seconds is None else time.monotonic() + seconds
        with _ONE_TASK_A_GPU:
            return self._runner.measure(problem, kernels, timing, deadline)

    def close(self) -> None:
        self._runner.close()
