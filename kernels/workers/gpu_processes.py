"""Counts the processes on a GPU, without opening it.

Drivers report the host's process ids, which mean nothing inside a container. So none is matched against the
worker's own: one process is taken to be the worker, and any more are neighbours.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from tilepick.devices.kfd import read_properties
from tilepick.kernels.workers.gpus import Gpu

_KFD = Path("/sys/class/kfd/kfd")


def process_counter(gpu: Gpu, kfd: Path = _KFD) -> Callable[[], int] | None:
    """Return a function that counts a GPU's processes, or None where the driver cannot tell.

    The count is 0 when it fails to.
    """
    return _nvml_counter(gpu.identity) if gpu.vendor == "nvidia" else _kfd_counter(gpu.identity, kfd)


def _nvml_counter(identity: str) -> Callable[[], int] | None:
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
        handle = pynvml.nvmlDeviceGetHandleByUUID(identity)
    except pynvml.NVMLError:
        return None

    def count() -> int:
        try:
            return len({process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)})
        except pynvml.NVMLError:
            return 0

    return count


def _kfd_counter(identity: str, kfd: Path) -> Callable[[], int] | None:
    nodes = [node for node in kfd.glob("topology/nodes/*") if _pci_address(node) == identity]
    # Partitions share an address, and a process on another partition is no neighbour.
    gpu_id = _text(nodes[0] / "gpu_id") if len(nodes) == 1 else ""
    return partial(_count_with_queues, kfd, gpu_id) if gpu_id else None


def _pci_address(node: Path) -> str | None:
    found = read_properties(node)
    if not found.get("simd_count"):
        return None
    domain, location = found.get("domain", 0), found.get("location_id", 0)
    return f"{domain:04x}:{location >> 8:02x}:{location >> 3 & 0x1F:02x}"


def _count_with_queues(kfd: Path, gpu_id: str) -> int:
    """Count the processes that have queues on a GPU.

    Every ROCm process opens every GPU, but has queues only on those that it uses.
    """
    with suppress(OSError):  # a process may end while it is read
        queues = kfd.glob("proc/*/queues/*/gpuid")
        return len({queue.parents[2] for queue in queues if _text(queue) == gpu_id})
    return 0


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
