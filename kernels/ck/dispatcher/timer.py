"""Runs the dispatcher's libraries in a worker process, which is replaced whenever a kernel harms it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tilepick.devices.description import Device
from tilepick.errors import DeviceError
from tilepick.kernels.ck.dispatcher.bridge import Bridge, Case
from tilepick.kernels.ck.dispatcher.checkout import Checkout
from tilepick.kernels.measuring.verifier import verdict
from tilepick.kernels.runner import Measurement, Timing
from tilepick.kernels.workers.child import Child, ChildLostError
from tilepick.ops.problem import Problem

_SETUP_SECONDS = 600.0


class Libraries:
    """This times CK's libraries in a child process.

    CK waits for each launch, so a fault belongs to the kernel that was being run.
    """

    def __init__(
        self,
        bridge: Bridge,
        ck: Checkout,
        device: Device,
        library: Callable[[str], Path],
        seconds: float,
        environment: Mapping[str, str],
    ) -> None:
        self._worker = _Worker(bridge, ck, device)
        self._library, self._seconds, self._environment = library, seconds, environment
        self._child: Child | None = None

    def measure(
        self, problem: Problem, names: Sequence[str], timing: Timing, stopped: Callable[[], bool]
    ) -> list[Measurement]:
        results: list[Measurement] = []
        child = None
        for name in names:
            if stopped():
                break
            child = child or self._prepared(problem, timing)
            try:
                result = child.call(self._seconds, _run, name, self._library(name))
            except ChildLostError as lost:
                if self._child is None:  # another thread has closed it
                    break
                result = Measurement(name, "timeout" if lost.hung else "crashed", f"it {lost}", fatal=True)
            # After an error, a GPU context stays broken until its process ends.
            if result.status in ("timeout", "crashed"):
                self.close()
                child = None
            results.append(result)
        return results

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()

    def _prepared(self, problem: Problem, timing: Timing) -> Child:
        child = self._child = self._child or Child(self._environment)
        try:
            child.call(_SETUP_SECONDS, _prepare, self._worker, problem, timing)
        except ChildLostError as lost:
            self.close()
            if lost.killed:
                raise MemoryError(f"the worker {lost}") from None
            raise DeviceError(f"the worker {lost} on the reference for {problem}") from None
        return child


class _Worker:
    """The worker lives in the child, and holds one problem's operands and reference for all its kernels."""

    def __init__(self, bridge: Bridge, ck: Checkout, device: Device) -> None:
        self._bridge, self._ck, self._device = bridge, ck, device
        self._problem: Problem
        self._case: Case

    def prepare(self, problem: Problem, timing: Timing) -> None:
        # GEMM's libraries read these at each run. Attention's always take 10 and 50.
        counts = {"WARMUP": timing.warmup, "REPEAT": timing.repeat, "FLUSH": 0, "ROTATING": 1}
        os.environ.update({f"CK_TILE_BENCH_{name}": str(count) for name, count in counts.items()})
        self._problem = problem
        self._case = self._bridge.case(problem, self._device, np.random.default_rng(timing.seed))

    def run(self, name: str, library: Path) -> Measurement:
        with self._ck.blamed_for("run a kernel"):
            try:
                launch = self._bridge.launch(self._ck, library, self._device.arch, self._problem, self._case)
            except (OSError, RuntimeError) as error:
                if "libamdhip64" in str(error):
                    raise DeviceError(
                        f"CK cannot load HIP ({error}); add ROCm's lib to LD_LIBRARY_PATH"
                    ) from None
                return Measurement(name, "crashed", f"its library does not start: {error}"[:500])
        if launch.output is None:
            return Measurement(name, launch.status, launch.reason)
        result = verdict(name, self._case.error(launch.output), self._case.tolerance.bound)
        return replace(result, samples_us=(launch.time_ms * 1e3,)) if result.status == "ok" else result


_worker: _Worker


def _prepare(worker: _Worker, problem: Problem, timing: Timing) -> None:
    global _worker
    _worker = worker  # which frees the last problem's operands first
    worker.prepare(problem, timing)


def _run(name: str, library: Path) -> Measurement:
    return _worker.run(name, library)
