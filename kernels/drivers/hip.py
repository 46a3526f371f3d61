"""The Driver on AMD's hip-python."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tilepick.devices.description import Device
from tilepick.devices.discovery import host_gpu
from tilepick.devices.presets import identify_amd
from tilepick.errors import DeviceError
from tilepick.kernels.drivers import Call, Handle, Placement, Tiling
from tilepick.kernels.drivers.hip_runtime import open_bindings
from tilepick.kernels.toolchains.binary import Binary

_STREAM_NON_BLOCKING = 1
# An ordinary event writes the caches back and empties them, which would be timed and would undo a warm-up.
_EVENT_WITHOUT_SYSTEM_FENCE = 0x20000000
# HIP counts the threads of a whole grid in 32 bits.
_MOST_THREADS = 2**32 - 1


class HipDriver:
    def __init__(self, ordinal: int = 0) -> None:
        self._hip, self._ordinal = open_bindings(), ordinal
        try:
            self._call("hipGetDeviceCount")
            self._call("hipSetDevice", ordinal)
        except DeviceError as error:
            raise DeviceError(
                f"no AMD GPU is usable ({error}); check `rocminfo`, HIP_VISIBLE_DEVICES and "
                "ROCR_VISIBLE_DEVICES, and that you may open /dev/kfd (the render group)"
            ) from None
        version = self._call("hipRuntimeGetVersion")
        self.version = f"HIP {version // 10**7}.{version // 10**5 % 100}"
        self.device = _device(self._call("hipGetDeviceProperties", ordinal), ordinal)
        self.stream = self._call("hipStreamCreateWithFlags", _STREAM_NON_BLOCKING)
        # HIP may read an image as late as the first launch, so each is kept with its module.
        self._modules: list[tuple[Handle, bytes]] = []
        self._events: list[Handle] = []

    def _call(self, name: str, *arguments: Any) -> Any:
        try:
            status, *values = getattr(self._hip, name)(*arguments)
        except (RuntimeError, ValueError) as error:
            # A runtime of another release may lack the function, or have a status that the bindings lack.
            raise DeviceError(f"{name} failed: {error}") from None
        if int(status):
            # HIP keeps an error until it is read, and PyTorch would take it for its own.
            self._hip.hipGetLastError()
            kind = MemoryError if status == self._hip.hipError_t.hipErrorOutOfMemory else DeviceError
            raise kind(f"{name} failed with {status.name}")
        return values[0] if values else None

    def allocate(self, size: int) -> int:
        return int(self._call("hipMalloc", size))

    def free(self, address: int) -> None:
        self._call("hipFree", address)

    def upload(self, address: int, content: bytes) -> None:
        self._call("hipMemcpyHtoDAsync", address, content, len(content), self.stream)
        self.synchronize()

    def download(self, address: int, size: int) -> bytes:
        content = bytearray(size)
        self._call("hipMemcpyDtoHAsync", content, address, size, self.stream)
        self.synchronize()
        return bytes(content)

    def copy(self, destination: int, source: int, size: int) -> None:
        self._call("hipMemcpyDtoDAsync", destination, source, size, self.stream)

    def fill(self, address: int, byte: int, size: int) -> None:
        self._call("hipMemsetD8Async", address, byte, size, self.stream)

    def load(self, binary: Binary) -> Handle:
        module = self._call("hipModuleLoadData", binary.image)
        self._modules.append((module, binary.image))
        return self._call("hipModuleGetFunction", module, binary.entry.encode())

    def launch(self, call: Call) -> None:
        self.launch_on(call, self.stream)

    def launch_on(self, call: Call, stream: int) -> None:
        if call.blocks * call.threads > _MOST_THREADS:
            raise DeviceError(f"HIP cannot launch {call.blocks} blocks of {call.threads} threads")
        shape = (call.blocks, 1, 1, call.threads, 1, 1, call.shared_bytes)
        self._call("hipModuleLaunchKernel", call.function, *shape, stream, call.arguments, None)

    def make_current(self) -> bool:
        self._call("hipSetDevice", self._ordinal)
        return True

    def capture(self, calls: Sequence[Call]) -> Handle:
        mode = self._hip.hipStreamCaptureMode.hipStreamCaptureModeThreadLocal
        self._call("hipStreamBeginCapture", self.stream, mode)
        try:
            for call in calls:
                self.launch(call)
        except BaseException:
            # Ending a capture that went wrong fails too, which would hide the cause.
            with suppress(DeviceError):
                self._call("hipGraphDestroy", self._call("hipStreamEndCapture", self.stream))
            raise
        graph = self._call("hipStreamEndCapture", self.stream)
        try:
            return self._call("hipGraphInstantiateWithFlags", graph, 0)
        finally:
            self._call("hipGraphDestroy", graph)

    def replay(self, graph: Handle) -> None:
        self._call("hipGraphLaunch", graph, self.stream)

    def discard(self, graph: Handle) -> None:
        # Unlike CUDA, HIP does not promise that a graph in flight outlives this.
        self.synchronize()
        self._call("hipGraphExecDestroy", graph)

    def event(self) -> Handle:
        self._events.append(self._call("hipEventCreateWithFlags", _EVENT_WITHOUT_SYSTEM_FENCE))
        return self._events[-1]

    def record(self, event: Handle) -> None:
        self._call("hipEventRecord", event, self.stream)

    def elapsed_us(self, start: Handle, end: Handle) -> float:
        return self._call("hipEventElapsedTime", start, end) * 1e3

    def synchronize(self) -> None:
        self._call("hipStreamSynchronize", self.stream)

    def tensor_map(self, tensor: Placement, tiling: Tiling) -> bytes:
        raise DeviceError(f"{self.device} has no TMA; choose a kernel from its own pool")

    def close(self) -> None:
        # Statuses are ignored: after a fault every call fails, and the fault has been reported already.
        self._hip.hipStreamSynchronize(self.stream)
        for event in self._events:
            self._hip.hipEventDestroy(event)
        for module, _ in self._modules:
            self._hip.hipModuleUnload(module)
        self._hip.hipStreamDestroy(self.stream)


def _device(properties: Any, ordinal: int) -> Device:
    reported = identify_amd(
        card=properties.name,
        arch=properties.gcnArchName.partition(":")[0],  # features follow, as in gfx942:sramecc+:xnack-
        compute_units=properties.multiProcessorCount,
        warp_size=properties.warpSize,
        shared_bytes=properties.sharedMemPerBlock,
        cache_bytes=properties.l2CacheSize,
    )
    # Selection names the device from the topology, and must find the model that is trained under this name.
    # HIP's product name cannot be relied on for that: it is often empty or "AMD Radeon Graphics".
    discovered = host_gpu(ordinal)
    return discovered if discovered and discovered.same_chip(reported) else reported
