"""The Driver for the CPU: memory is the process's own, and a launch is a function call."""

import ctypes
import mmap
import os
import platform
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress

from tilepick.devices.discovery import host_cpu
from tilepick.errors import DeviceError
from tilepick.home import writable_home
from tilepick.kernels.drivers import Call, Handle, Placement, Tiling
from tilepick.kernels.toolchains.binary import Binary


class HostDriver:
    def __init__(self) -> None:
        self.device = host_cpu()
        self.version = f"{platform.system()} {platform.release()}"
        self._blocks: dict[int, mmap.mmap] = {}

    def allocate(self, size: int) -> int:
        # Linux would grant more than it has, and kill the process when the pages are touched.
        if size + sum(map(len, self._blocks.values())) > 0.75 * os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE:
            raise MemoryError(f"{size} more bytes do not fit in this machine's memory")
        block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        with suppress(OSError, AttributeError):  # large pages steady the timings, where they are offered
            block.madvise(mmap.MADV_HUGEPAGE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(block))
        self._blocks[address] = block
        return address

    def free(self, address: int) -> None:
        self._blocks.pop(address).close()

    def upload(self, address: int, content: bytes) -> None:
        ctypes.memmove(address, content, len(content))

    def download(self, address: int, size: int) -> bytes:
        return bytes((ctypes.c_char * size).from_address(address))

    def copy(self, destination: int, source: int, size: int) -> None:
        ctypes.memmove(destination, source, size)

    def fill(self, address: int, byte: int, size: int) -> None:
        ctypes.memset(address, byte, size)

    def load(self, binary: Binary) -> Handle:
        # Not in the system's temporary folder, which is often mounted without execute permission.
        with tempfile.NamedTemporaryFile(suffix=".so", dir=writable_home()) as file:
            file.write(binary.image)
            file.flush()
            try:
                function = getattr(ctypes.CDLL(file.name), binary.entry)
            except (OSError, AttributeError) as error:
                raise DeviceError(f"cannot load {binary.entry}: {error}") from error
        function.argtypes, function.restype = [ctypes.c_void_p], None
        return function

    def launch(self, call: Call) -> None:
        call.function(call.arguments)

    def launch_on(self, call: Call, stream: int) -> None:
        self.launch(call)

    def make_current(self) -> bool:
        """Any thread may call a function."""
        return True

    def capture(self, calls: Sequence[Call]) -> Handle:
        return list(calls)

    def replay(self, graph: Handle) -> None:
        for call in graph:
            self.launch(call)

    def discard(self, graph: Handle) -> None:
        graph.clear()

    def event(self) -> Handle:
        return [0]

    def record(self, event: Handle) -> None:
        # The thread's own clock stops while another process has the core.
        event[0] = time.thread_time_ns()

    def elapsed_us(self, start: Handle, end: Handle) -> float:
        return (end[0] - start[0]) / 1e3

    def synchronize(self) -> None:
        """Every call has finished when it returns."""

    def tensor_map(self, tensor: Placement, tiling: Tiling) -> bytes:
        raise DeviceError("a CPU has no TMA")

    def close(self) -> None:
        for address in list(self._blocks):
            self.free(address)
