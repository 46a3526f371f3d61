"""Several devices of one type as one Runner, which several threads may measure on at once."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, NamedTuple, TypeVar

from tilepick.errors import DeviceError, TilepickWarning
from tilepick.kernel import Kernel
from tilepick.kernels.runner import Build, Measurement, Progress, Runner, Timing
from tilepick.ops.problem import Problem, Variant

T = TypeVar("T")


class Member(NamedTuple):
    name: str
    runner: Runner
    host: str = ""  # members on one host share its cores and its cache of binaries


class Fleet(Runner):
    """A fleet measures on several devices of one kind.

    A problem goes whole to one member. If that member is lost, it goes whole to another.
    """

    def __init__(self, openers: Mapping[str, Callable[[], Member]]) -> None:
        """Takes the most numerous kind of member; of equals, the first. Raises if none can be opened."""
        self.measured: Counter[str] = Counter()  # problems, by member
        self.left_out: dict[str, str] = {}  # member: why
        self._changed, self._closed = threading.Condition(), False
        self._unbuilt: dict[tuple[str, str], Build] = {}  # by member and kernel
        self._doubts: set[tuple[str, str]] = set()
        opened = dict(zip(openers, _at_once(openers.values()), strict=True))
        self._members = [future.result() for future in opened.values() if not future.exception()]
        self._idle = list(self._members)
        if not self._members:
            next(iter(opened.values())).result()
        for name, future in opened.items():
            if error := future.exception():
                self._report(name, str(error))
        ((kind, _),) = Counter(_kind(member.runner) for member in self._members).most_common(1)
        for member in [member for member in self._members if _kind(member.runner) != kind]:
            self._dismiss(member, DeviceError(f"it has {_kind(member.runner)}, and the run is on {kind}"))
        self._first = first = self._members[0].runner
        self.op, self.device = first.op, first.device
        self.toolchain, self.driver_version = first.toolchain, first.driver_version
        self.timing_method, self.builds_on_demand = first.timing_method, first.builds_on_demand
        # On a CPU, the compilers would disturb the very cores that are being timed.
        self.builds_while_timing = self.device.vendor != "cpu"

    @property
    def size(self) -> int:  # type: ignore[override]
        return len(self._members)

    def pool(self, variant: Variant) -> list[Kernel]:
        return self._first.pool(variant)

    def source_version(self, kernel: Kernel) -> str:
        return self._first.source_version(kernel)

    def build(self, kernels: Sequence[Kernel], jobs: int, progress: Progress | None = None) -> list[Build]:
        """Build on every host. A kernel that failed on some is a failure only of the pairs that go there."""
        hosts: dict[str, list[Member]] = {}
        for member in list(self._members):
            hosts.setdefault(member.host, []).append(member)
        futures = _at_once(
            partial(self._build_on, members, kernels, jobs, None if index else progress)
            for index, members in enumerate(hosts.values())
        )
        outcomes = [builds for future in futures if (builds := future.result()) is not None]
        if not outcomes:
            raise DeviceError("no worker is left to build on")
        return [min(builds, key=lambda build: build.status != "ok") for builds in zip(*outcomes, strict=True)]

    def measure(
        self, problem: Problem, kernels: Sequence[Kernel], timing: Timing, deadline: float | None = None
    ) -> list[Measurement]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._idle or self._closed)
                if self._closed:
                    raise DeviceError("the workers were stopped")
                member = self._idle.pop(0)
            try:
                failed = {k.name: b for k in kernels if (b := self._unbuilt.get((member.name, k.name)))}
                built = [kernel for kernel in kernels if kernel.name not in failed]
                results = member.runner.measure(problem, built, timing, deadline)
                results += [Measurement(name, build.status, build.reason) for name, build in failed.items()]
                self._note(member, results)
                return results
            except DeviceError as error:
                self._dismiss(member, error)
            finally:
                with self._changed:
                    if member in self._members:
                        self._idle.append(member)
                    self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for future in _at_once(member.runner.close for member in list(self._members)):
            future.result()

    def _build_on(
        self, members: Sequence[Member], kernels: Sequence[Kernel], jobs: int, progress: Progress | None
    ) -> list[Build] | None:
        """Build on one host, where the first member compiles and the others load from the cache."""
        outcome: list[Build] | None = None
        for member in members:
            # A compiler that has hung once is not waited for again.
            wanted = kernels if outcome is None else [b.kernel for b in outcome if b.status == "ok"]
            try:
                builds = member.runner.build(wanted, jobs, progress if outcome is None else None)
                if any(build.source != self.source_version(build.kernel) for build in builds):
                    raise DeviceError("its kernels' source differs; install the same tilepick everywhere")
            except DeviceError as error:
                self._dismiss(member, error)
                continue
            outcome = builds if outcome is None else outcome
            self._unbuilt |= {(member.name, b.kernel.name): b for b in outcome + builds if b.status != "ok"}
        return outcome

    def _note(self, member: Member, results: Sequence[Measurement]) -> None:
        self.measured[member.name] += 1
        for doubt in {result.suspect for result in results if result.suspect}:
            if (member.name, doubt) not in self._doubts:
                self._doubts.add((member.name, doubt))
                _warn(f"timings on {member.name} are marked as suspect: {doubt}")

    def _dismiss(self, member: Member, error: DeviceError) -> None:
        """Go on without a member, or raise its error if it is the last."""
        with self._changed:
            if self._closed or self._members == [member]:
                raise error
            if member not in self._members:
                return
            self._members.remove(member)
            self._idle = [other for other in self._idle if other != member]
            self._report(member.name, str(error))
        member.runner.close()

    def _report(self, name: str, why: str) -> None:
        self.left_out[name] = why
        _warn(f"going on without {name}: {why}")


def _kind(runner: Runner) -> str:
    """Describe all that must be the same for two runners' times to be comparable."""
    device = runner.device
    model = f" {device.card}" if device.vendor == "cpu" else ""  # every CPU's name is "cpu"
    return f"{device}{model} with {runner.driver_version} and {runner.toolchain}"


def _at_once(functions: Iterable[Callable[[], T]]) -> list[Future[T]]:
    """Calls them all and waits. Unlike an executor's threads, these do not hold up an interrupted exit."""

    def run(function: Callable[[], Any], future: Future[Any]) -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    futures: list[Future[T]] = []
    for function in functions:
        futures.append(Future())
        threading.Thread(target=run, args=(function, futures[-1]), daemon=True).start()
    wait(futures)
    return futures


def _warn(message: str) -> None:
    warnings.warn(message, TilepickWarning, stacklevel=3)
