"""Opens this machine's devices, each in a supervised worker."""

from collections.abc import Sequence
from functools import partial
from typing import cast

from tilepick.errors import InputError
from tilepick.kernels.backends import default_backend, open_runner
from tilepick.kernels.harness.driver_runner import DriverRunner
from tilepick.kernels.runner import Runner
from tilepick.kernels.workers.drift_monitor import MonitoredRunner
from tilepick.kernels.workers.fleet import Fleet, Member
from tilepick.kernels.workers.gpu_processes import process_counter
from tilepick.kernels.workers.gpus import Gpu, chosen_gpus, visible_gpus
from tilepick.kernels.workers.supervised import Limits, SupervisedRunner
from tilepick.ops.op import Op
from tilepick.plugins import loaded


def open_supervised(op: Op, backend: str | None, limits: Limits, gpu: Gpu | None = None) -> Runner:
    """Open an op's runner on `gpu`, or else on the first that is visible."""
    if op.runner is None:
        return SupervisedRunner(partial(_open, op, backend), limits, gpu.environment if gpu else None)
    if backend not in (None, "cpu", "triton"):
        raise InputError(
            f"{op.file} runs its own kernels; leave out --backend, or give cpu to ignore the GPU"
        )
    return loaded(op.runner)(op, backend == "cpu", limits, gpu)


def open_monitored(op: Op, backend: str | None, limits: Limits, gpu: Gpu | None) -> MonitoredRunner:
    return MonitoredRunner(open_supervised(op, backend, limits, gpu), process_counter(gpu) if gpu else None)


def gpus_for(backend: str | None) -> list[Gpu]:
    return (
        visible_gpus() if (default_backend() if backend in (None, "torch") else backend) == "triton" else []
    )


def open_host(op: Op, backend: str | None, limits: Limits, chosen: Sequence[str] | None = None) -> Fleet:
    """Open a fleet of this machine's GPUs.

    `chosen` numbers GPUs among those that are visible. By default, all are used.
    """
    backend = backend or ("cpu" if op.on_cpu else None)

    def member(name: str, gpu: Gpu | None) -> Member:
        return Member(name, open_monitored(op, backend, limits, gpu))

    gpus = chosen_gpus(gpus_for(backend), chosen)
    return Fleet({name: partial(member, name, gpu) for name, gpu in gpus.items()})


def _open(op: Op, backend: str | None) -> DriverRunner:
    # CK, the one other kind of runner, refuses to open without its options, and runs its own processes.
    return cast(DriverRunner, open_runner(op, backend))
