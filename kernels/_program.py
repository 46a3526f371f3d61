"""A loaded kernel. Every launch, measured or served, has its arguments packed here."""

import ctypes
import struct
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

from tilepick._estimate import blocks_per_unit
from tilepick.kernels._binary import Binary
from tilepick.kernels._drivers import Call, Driver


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
        self._tensor_maps = [tuple((k, _frozen(v)) for k, v in m.items()) for m in binary.tensor_maps]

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

    def descriptor(
        self, index: int, address: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> tuple[Any, ...]:
        """The arguments that stand for the kernel's `index`th tensor descriptor."""
        return _descriptor(self.driver.tensor_map, address, shape, strides, self._tensor_maps[index])


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


@lru_cache(maxsize=4096)
def _descriptor(
    encode: Any, address: int, shape: tuple[int, ...], strides: tuple[int, ...], layout: Any
) -> tuple[Any, ...]:
    return (encode(address, shape, strides, dict(layout)), *shape, *strides)
