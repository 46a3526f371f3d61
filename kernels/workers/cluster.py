"""A fleet of dask.distributed workers, each of which supervises one GPU.

Tasks are pinned to a worker, and the fleet decides where a lost worker's problem goes. So dask never moves a
task, and a result reaches the store only through the client.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from tilepick.errors import DeviceError, InputError, TilepickError
from tilepick.kernel import Kernel
from tilepick.kernels.harness.launcher_lookup import launcher_for, source_version
from tilepick.kernels.runner import Build, Measurement, Progress, Runner, Timing
from tilepick.kernels.workers.fleet import Fleet, Member
from tilepick.kernels.workers.session import Facts, Session
from tilepick.kernels.workers.supervised import Limits
from tilepick.ops.op import Op
from tilepick.ops.problem import Problem, Variant

_CONNECT_SECONDS, _FIRST_WORKER_SECONDS, _POLL_SECONDS = 30.0, 60.0, 2.0


@contextmanager
def open_cluster(
    address: str, op: Op, backend: str | None, limits: Limits, jobs: int | None
) -> Iterator[Fleet]:
    """Open a fleet of the workers that the scheduler has now.

    `jobs` is for each host, and by default one a core.
    """
    with closing(_connect(address)) as client:
        with suppress(TimeoutError):
            client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
        workers = sorted(client.nthreads())
        if not workers:
            raise DeviceError(
                f"the scheduler at {address} has no workers; start a `dask worker` for each GPU"
            )
        claims: dict[str, str] = {}

        def member(worker: str) -> Member:
            runner = RemoteRunner(client, worker, op, partial(Session, op, backend, limits, jobs))
            identity = runner.facts.nvidia_identity
            if identity and claims.setdefault(identity, worker) != worker:
                runner.close()
                raise DeviceError(f"{claims[identity]} has its GPU; give each its own CUDA_VISIBLE_DEVICES")
            return Member(worker, runner, runner.facts.host)

        with closing(Fleet({worker: partial(member, worker) for worker in workers})) as fleet:
            yield fleet


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--scheduler needs dask; run `pip install ".[cluster]"` in the checkout') from None
    # Given no address, dask would start a cluster of its own.
    if not address.strip():
        raise InputError("--scheduler is empty; give an address such as tcp://10.0.0.1:8786")
    # Its tracebacks would say at length what the fleet says in a line.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    # In two steps, so that a client that fails can be closed. Left open, it holds up the exit for a minute.
    client = Client.__new__(Client)
    try:
        client.__init__(address, timeout=_CONNECT_SECONDS, set_as_default=False, name="tilepick")
        return client
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        with suppress(Exception):
            client.close()
        raise InputError(
            f"no dask scheduler answers at {address} ({error}); give an address such as tcp://10.0.0.1:8786, "
            "and for tls:// set dask's certificates"
        ) from None


class RemoteRunner(Runner):
    def __init__(self, client: Any, worker: str, op: Op, opener: Callable[[], Session]) -> None:
        self.op, self._client, self._worker = op, client, worker
        self._session = self._submit(opener)
        self.facts: Facts = self._call(Session.facts)
        self.device = self.facts.device
        self.toolchain, self.driver_version = self.facts.toolchain, self.facts.driver_version
        self.timing_method, self.builds_on_demand = self.facts.timing_method, self.facts.builds_on_demand
        self._launcher = launcher_for(op, self.facts.backend) if op.sources else None

    def pool(self, variant: Variant) -> list[Kernel]:
        return self.op.pool(self.device, variant)

    def source_version(self, kernel: Kernel) -> str:
        return self.facts.op_version or source_version(self._launcher, kernel, self.device)

    def build(self, kernels: Sequence[Kernel], jobs: int, progress: Progress | None = None) -> list[Build]:
        """Build on the worker.

        It chooses how many jobs to use, since the client's cores say nothing of its own.
        """
        builds = self._call(partial(Session.build, kernels=kernels))
        for _ in builds:
            if progress:
                progress()
        return builds

    def measure(
        self, problem: Problem, kernels: Sequence[Kernel], timing: Timing, deadline: float | None = None
    ) -> list[Measurement]:
        seconds = None if deadline is None else deadline - time.monotonic()
        return self._call(
            partial(Session.measure, problem=problem, kernels=kernels, timing=timing, seconds=seconds)
        )

    def close(self) -> None:
        # A worker that is lost or busy does not answer, and drops the session by itself.
        with suppress(Exception):
            self._submit(Session.close, self._session).result(_POLL_SECONDS)
        self._session.release()

    def _submit(self, function: Callable[..., Any], *futures: Any) -> Any:
        """Submit a task to this worker.

        Other arguments are bound to the function, where dask does not search them for its own keys.
        """
        return self._client.submit(function, *futures, workers=[self._worker], pure=False)

    def _call(self, method: Callable[[Session], Any]) -> Any:
        try:
            future = self._submit(method, self._session)
            while True:
                with suppress(TimeoutError):
                    return future.result(_POLL_SECONDS)
                # Dask would wait for ever for a pinned task's worker to come back.
                state = self._client.scheduler_info(n_workers=-1)["workers"].get(self._worker)
                if not state or state["status"] not in ("running", "paused"):
                    raise DeviceError(f"the worker at {self._worker} has left the cluster")
        except (TilepickError, MemoryError):
            raise
        except Exception as error:  # dask's own errors, and whatever a worker's installation lacks
            cause = f"{type(error).__name__}: {error}"
            raise DeviceError(f"the worker at {self._worker} cannot be used ({cause})") from error
