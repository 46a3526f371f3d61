"""A loaded kernel. Every launch, measured or served, has its arguments packed here."""

import ctypes
import struct
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

from tilepick.kernels.drivers import Call, Driver, Placement, Tiling
from tilepick.kernels.toolchains.binary import Binary
from tilepick.ops.estimate import blocks_per_unit

# Enough for the weights of a large model, which come again at every step.
_MOST_TENSOR_MAPS = 1024


class Program:
    def __init__(self, driver: Driver, binary: Binary) -> None:
        self.driver = driver
        self.binary = binary
        self._function = driver.load(binary)
        self._hidden = (0,) * binary.hidden_parameters
        codes = [*binary.parameters, *"Q" * binary.hidden_parameters]
        # One buffer holds the table of pointers and then the arguments, each padded to 8 bytes.
        slots = [code + "x" * (-struct.calcsize(code) % 8) for code in codes]
        self._layout = struct.Struct(f"={len(codes)}Q{''.join(slots)}")
        sizes = [struct.calcsize(f"={slot}") for slot in slots]
        self._offsets = list(accumulate(sizes, initial=8 * len(codes)))[:-1]
        self._storage = ctypes.c_uint64 * (self._layout.size // 8)
        self._tilings = [
            Tiling(m["elem_size"], tuple(m["block_size"]), m["swizzle"]) for m in binary.tensor_maps
        ]
        self._encode = lru_cache(_MOST_TENSOR_MAPS)(driver.tensor_map)

    @cached_property
    def resident_blocks(self) -> int:
        """How many blocks the whole device holds at a time: the grid of a persistent kernel."""
        device, binary = self.driver.device, self.binary
        registers = binary.resources.get("registers", 1)
        return device.compute_units * blocks_per_unit(device, binary.threads, registers, binary.shared_bytes)

    def bind(self, blocks: int, *arguments: Any) -> Call:
        storage = self._storage()
        base = ctypes.addressof(storage)
        table = [base + offset for offset in self._offsets]
        self._layout.pack_into(storage, 0, *table, *arguments, *self._hidden)
        return Call(self._function, blocks, self.binary.threads, self.binary.shared_bytes, base, storage)

    def tensor_map(self, index: int, tensor: Placement, clipped: bool = False) -> bytes:
        """The kernel's `index`th TMA descriptor. If `clipped`, its box has no more lines than the tensor."""
        tiling = self._tilings[index]
        if clipped and tensor.shape[1] < tiling.block_size[1]:
            batch, _, *rest = tiling.block_size
            tiling = tiling._replace(block_size=(batch, tensor.shape[1], *rest))
        return self._encode(tensor, tiling)

    def descriptor(self, index: int, tensor: Placement) -> tuple[Any, ...]:
        """The arguments that stand for it in a Triton kernel."""
        return (self.tensor_map(index, tensor), *tensor.shape, *tensor.strides)
