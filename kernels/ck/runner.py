"""CK's kernels on one GPU as a Runner, by either route."""

import math
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from tilepick.devices.description import Device
from tilepick.errors import DeviceError, InputError
from tilepick.features.names import describe
from tilepick.features.split_k import without_split_k
from tilepick.kernel import Kernel
from tilepick.kernels.ck.code_objects import CodeObjects
from tilepick.kernels.ck.options import CkOptions
from tilepick.kernels.ck.rocm import rocm_version
from tilepick.kernels.ck.route import Route
from tilepick.kernels.measuring.race import COSTLY_CHECKS, race
from tilepick.kernels.runner import CHAIN, Build, Measurement, Progress, Runner, Timing
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant

# One of CK's runs averages many launches, so one round is enough.
_ROUNDS = (math.inf,)


class CkRunner(Runner):
    """This runs CK's kernels on one GPU. One thread may build while another measures."""

    builds_on_demand = True

    def __init__(
        self,
        op: Op,
        device: Device,
        options: CkOptions,
        route: Route,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.op, self.device = op, device
        self.toolchain, self.driver_version = route.toolchain, rocm_version()
        self.timing_method: str | None = CHAIN
        self._options, self._route = options, route
        self._timer = route.timer(environment or {})
        self._code_objects = CodeObjects(device.arch, route.compiler)
        self._closed = False
        self._building, self._measuring = threading.Lock(), threading.Lock()

    def pool(self, variant: Variant) -> list[Kernel]:
        if "epilogue" in self.op.problem.stated(variant):
            raise InputError("CK's kernels are measured without an epilogue; leave out --epilogue")
        kernels = self._route.kernels(variant)
        if self._options.skip_build:
            # Left out rather than failed, so that a later run can still build and measure them.
            kernels = [kernel for kernel in kernels if self._route.binary(kernel.name)]
            if not kernels:
                raise InputError(
                    f"no {self.op.problem.label(variant)} kernel of CK is built; leave out --skip-build"
                )
        if self._options.only is not None:
            listed = {kernel.name for kernel in kernels}
            kernels = [describe(name) for name in self._options.only if without_split_k(name)[0] in listed]
        return [k for k in kernels if k.traits.get("shared_bytes", 0) <= self.device.shared_bytes]

    def source_version(self, kernel: Kernel) -> str:
        return self._route.source

    def build(self, kernels: Sequence[Kernel], jobs: int, progress: Progress | None = None) -> list[Build]:
        own_names = [without_split_k(kernel.name)[0] for kernel in kernels]
        distinct, reported = list(dict.fromkeys(own_names)), 0

        def report(share: float) -> None:
            nonlocal reported
            if self._closed:
                raise DeviceError("the build was stopped")
            # The caller stops a build by raising from `progress`, so past the deadline it is always called.
            done = max(int(share * len(kernels)), reported + _has_passed(self._options.deadline))
            while progress and reported < done:
                reported += 1
                progress()

        with self._building:
            failures = {} if self._options.skip_build else self._route.build(distinct, jobs, report)
            report(1)
        binaries = {n: path for n in distinct if n not in failures and (path := self._route.binary(n))}
        # Threads suffice, since the work is done by a disassembler's process.
        with ThreadPoolExecutor(jobs) as threads:
            used = dict(
                zip(binaries, threads.map(self._code_objects.resources, binaries.values()), strict=True)
            )
        return [
            Build(kernel, resources=used[name], source=self._route.source)
            if name in used
            else Build(
                kernel, "build_failed", failures.get(name, "it is not built"), source=self._route.source
            )
            for kernel, name in zip(kernels, own_names, strict=True)
        ]

    def measure(
        self, problem: Problem, kernels: Sequence[Kernel], timing: Timing, deadline: float | None = None
    ) -> list[Measurement]:
        refusals = {kernel.name: kernel.refusal(problem) for kernel in kernels}
        refused = [Measurement(name, "unsupported", why) for name, why in refusals.items() if why]
        entrants = [Measurement(name) for name, why in refusals.items() if not why]

        def clock(names: Iterable[str]) -> list[Measurement]:
            return self._timer.measure(
                problem, list(names), timing, lambda: self._closed or _has_passed(deadline)
            )

        with self._measuring:
            results = race(entrants, clock, _ROUNDS, verify=clock, seed=timing.seed, checks=COSTLY_CHECKS)
        if self._closed:
            raise DeviceError("the worker was stopped")
        return refused + results

    def close(self) -> None:
        """Waits until other threads have ended the processes that they started."""
        self._closed = True
        self._timer.close()
        with self._building, self._measuring:
            self._timer.close()


def _has_passed(deadline: float | None) -> bool:
    return time.monotonic() > (math.inf if deadline is None else deadline)
