"""The Driver seam: the few calls that differ between CUDA, HIP and the host."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from tilepick.devices.description import Device
from tilepick.kernels.toolchains.binary import Binary

# A driver's own handle for a function, an event or a graph.
Handle = Any


class Call(NamedTuple):
    """A launch with its arguments packed."""

    function: Handle
    blocks: int = 1
    threads: int = 1
    shared_bytes: int = 0
    arguments: int = 0  # the address of a table with one pointer to each argument
    storage: object = None  # keeps that table and the arguments alive


class Tiling(NamedTuple):
    """How TMA moves a tensor. The fields have Triton's names."""

    elem_size: int
    block_size: tuple[int, ...]
    swizzle: int  # a CUtensorMapSwizzle


class Placement(NamedTuple):
    """Where a tensor lies. Strides are in elements, and the last is 1."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Driver(Protocol):
    """Work runs in order on one stream. Addresses are ints. A failed call raises DeviceError."""

    device: Device
    version: str

    def allocate(self, size: int) -> int:
        """Memory aligned to 256 bytes. Raises MemoryError when the device has too little."""

    def free(self, address: int) -> None: ...

    def upload(self, address: int, content: bytes) -> None: ...

    def download(self, address: int, size: int) -> bytes:
        """Waits for earlier work."""

    def copy(self, destination: int, source: int, size: int) -> None: ...

    def fill(self, address: int, byte: int, size: int) -> None: ...

    def load(self, binary: Binary) -> Handle: ...

    def launch(self, call: Call) -> None: ...

    def launch_on(self, call: Call, stream: int) -> None:
        """Launches on another library's stream, given by its address."""

    def make_current(self) -> bool:
        """Lets the calling thread use a driver that another thread opened.

        False, with nothing changed, if the thread is in a context of its own on the device.
        """

    def capture(self, calls: Sequence[Call]) -> Handle:
        """A graph of launches. Nothing runs until it is replayed."""

    def replay(self, graph: Handle) -> None: ...

    def discard(self, graph: Handle) -> None: ...

    def event(self) -> Handle: ...

    def record(self, event: Handle) -> None: ...

    def elapsed_us(self, start: Handle, end: Handle) -> float:
        """The time between two recorded events; call `synchronize` first."""

    def synchronize(self) -> None: ...

    def tensor_map(self, tensor: Placement, tiling: Tiling) -> bytes:
        """A TMA descriptor."""

    def close(self) -> None: ...
