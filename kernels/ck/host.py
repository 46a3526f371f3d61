"""Opens CK's kernels on this machine's GPUs."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from tilepick.devices.description import Device
from tilepick.devices.discovery import host_gpu
from tilepick.errors import DeviceError, InputError
from tilepick.kernels.ck.dispatcher.route import Dispatcher
from tilepick.kernels.ck.options import CkOptions
from tilepick.kernels.ck.rocm import hip_gpus
from tilepick.kernels.ck.route import Route
from tilepick.kernels.ck.runner import CkRunner
from tilepick.kernels.ck.tile_engine import TileEngine
from tilepick.kernels.ck.tree import BuildTree
from tilepick.kernels.workers.child import Child
from tilepick.kernels.workers.drift_monitor import MonitoredRunner
from tilepick.kernels.workers.fleet import Fleet, Member
from tilepick.kernels.workers.gpu_processes import process_counter
from tilepick.kernels.workers.gpus import Gpu, chosen_gpus
from tilepick.ops.op import Op

_DISCOVERY_SECONDS = 60.0


def open_runner(op: Op, options: CkOptions | None = None) -> CkRunner:
    """Open CK on the first visible GPU, which need not be there until a kernel is run."""
    options = options or CkOptions()
    device = _target(options)
    return CkRunner(op, device, options, _route(op, device, options))


def open_fleet(
    op: Op, options: CkOptions, chosen: Sequence[str] | None = None, most: int | None = None
) -> Fleet:
    """Open CK on several GPUs.

    `chosen` numbers GPUs among those that are visible. By default, the first `most` or all are used.
    """
    usual = _target(options)
    visible = hip_gpus(BuildTree(options.build_dir).hip_folder() if options.build_dir else None)
    gpus = dict(list(chosen_gpus(visible, chosen).items())[:most])
    devices = {name: _device_of(gpu, usual) for name, gpu in gpus.items()}
    routes = {d: _route(op, d, options, unproven=not visible) for d in dict.fromkeys(devices.values())}

    def member(name: str, gpu: Gpu | None) -> Member:
        runner = CkRunner(op, devices[name], options, routes[devices[name]], gpu.environment if gpu else None)
        return Member(name, MonitoredRunner(runner, _processes(gpu, options)))

    return Fleet({name: partial(member, name, gpu) for name, gpu in gpus.items()})


def _target(options: CkOptions) -> Device:
    device = options.device or host_gpu()
    if device is None:
        raise DeviceError("no AMD GPU was found; name the one that runs CK, as in --device mi300x")
    if device.vendor != "amd":
        raise DeviceError(f"CK runs on AMD GPUs, not {device}; name one, as in --device mi300x")
    return device


def _device_of(gpu: Gpu | None, usual: Device) -> Device:
    """Describe a GPU.

    `usual` describes the first visible GPU and those like it. A machine may hold others too.
    """
    if gpu is None or not gpu.environment or (first := host_gpu()) is None:
        return usual
    with closing(Child(gpu.environment)) as child:
        found = child.call(_DISCOVERY_SECONDS, host_gpu)
    return usual if found is None or found == first else found


def _route(op: Op, device: Device, options: CkOptions, unproven: bool = False) -> Route:
    if options.ck_dir:
        return Dispatcher(op, device, options.ck_dir, options)
    assert options.build_dir
    if op.problem is not TileEngine.problem:
        raise InputError(f"CK's executables are for gemm; for {op.name}, give --ck-dir, a CK checkout")
    return TileEngine(BuildTree(options.build_dir.resolve()), options, unproven)


def _processes(gpu: Gpu | None, options: CkOptions) -> Callable[[], int] | None:
    count = process_counter(gpu) if gpu else None
    # The monitor takes one process to be ours, and no executable is running when it looks.
    return (lambda: count() + 1) if count and options.build_dir else count
